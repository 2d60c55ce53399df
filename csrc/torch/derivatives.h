// What the operators' Autograd kernels share.
#pragma once

#include <vector>

#include "operators.h"

namespace convkit {

using Tensors = std::vector<at::Tensor>;

// What a backward formula gets, beside the gradients of the results.
struct Saved {
  std::vector<bool> needed;  // for each of the operator's tensors
  at::IntArrayRef numbers;
  c10::SymIntArrayRef sizes;  // numbers that a compiler may keep symbolic
  Tensors tensors;
};

using Formula = Tensors (*)(const Tensors& gradients, const Saved& saved);

// Whether a call on these tensors has to be recorded. Undefined ones are passed over.
bool requires_history(at::TensorList inputs);

// Gives `results` a backward node, set up as PyTorch's generated code does it. Unlike a custom
// Function, that also serves torch.func, forward mode and compiled autograd.
void record_history(const char* name, Formula formula, at::TensorList inputs,
                    at::TensorList results, at::IntArrayRef numbers = {},
                    c10::SymIntArrayRef sizes = {}, at::TensorList tensors_to_save = {});

// Assigning to a tensor's `data` escapes the version count by which autograd notices changes.
inline void require_same_size(const char* formula, const char* name, const at::Tensor& operand,
                              c10::SymIntArrayRef size) {
  TORCH_CHECK(has_size(operand, size), formula, ": ", name, " had size ", size,
              " in the forward pass, but now has size ", operand.sym_sizes());
}

// Forward mode has this one level.
constexpr uint64_t kForwardLevel = 0;

// Undefined if there is none.
inline at::Tensor tangent(const at::Tensor& tensor) {
  return tensor.defined() ? tensor._fw_grad(kForwardLevel) : at::Tensor();
}

inline at::Tensor primal(const at::Tensor& tensor) {
  return tangent(tensor).defined() ? tensor._fw_primal(kForwardLevel) : tensor;
}

inline void set_tangent(const at::Tensor& result, const at::Tensor& value) {
  result._set_fw_grad(value, kForwardLevel, /*is_inplace_op=*/false);
}

}  // namespace convkit
