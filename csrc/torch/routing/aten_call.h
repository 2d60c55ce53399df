// One call of aten::_convolution or aten::convolution_backward, as either side would run it.
#pragma once

#include "convolution.h"
#include "table.h"

namespace convkit::routing {

// What our errors begin with, which end up as the reasons of decisions.
constexpr const char* kRouted = "convolution";

// All of a call but its images.
struct AtenLayer {
  const at::Tensor& weight;
  const OptionalTensor& bias;  // of a forward call
  at::IntArrayRef stride;
  at::IntArrayRef padding;
  at::IntArrayRef dilation;
  bool transposed;
  at::IntArrayRef output_padding;
  int64_t groups;
  // PyTorch's switches, which a traced model holds as constants.
  bool autotunes;
  bool is_deterministic;
  bool uses_cudnn;
  bool allows_tf32;
};

struct AtenCall : AtenLayer {
  const at::Tensor& input;
  const at::Tensor& gradient;  // of the output, in a backward call

  int device_index() const { return input.is_cpu() ? kCpuIndex : input.get_device(); }

  // With the role of the output. None for tensors that our kernels never take.
  std::optional<Signature> signature(Choose choose) const;

  // Ours, in the memory format that PyTorch would give. It throws if we refuse the call.
  Call call(Role role) const;

  at::Tensor torch_output() const;
  // `wanted` are the gradients of input, weight and bias.
  std::tuple<at::Tensor, at::Tensor, at::Tensor> torch_gradients(
      std::array<bool, 3> wanted, at::OptionalIntArrayRef bias_sizes = std::nullopt) const;
};

// For people, such as "conv1d(input=[8, 4, 99], weight=[4, 1, 5], groups=4), float32, on avx2".
std::string describe(const AtenCall& call, const Signature& signature);

}  // namespace convkit::routing
