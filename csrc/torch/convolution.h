#pragma once

#include "call.h"
#include "runtime.h"

namespace convkit {

// Runs a checked call, below the dispatcher. Errors begin with `name`. The result is undefined if
// the weight is wide and no algorithm takes it.
at::Tensor run_convolution(const char* name, const Call& call,
                           const Preference* preference = nullptr);

// The steps of run_convolution().
at::Tensor allocate_result(const Call& call, at::TensorOptions options);
bool has_sums(const Call& call);
// The strides of complex tensors count whole values.
Problem problem_of(const Call& call, const at::Tensor& result, const at::Tensor& bias);
void require_own_storages(const char* name, const Call& call);

// A real call that has_sums(), on the current device, with its plan made.
struct ReadyCall {
  at::Tensor result;
  at::Tensor bias;
  Problem problem;
  std::shared_ptr<const Plan> plan;

  ReadyCall(const Call& call, at::Tensor allocated, const Preference* preference);

  at::Tensor run() const;
};

// Runs or records (runtime.h) such a call. Returns whether it has a plan.
bool convolve_into(const Call& call, const at::Tensor& result,
                   const Preference* preference = nullptr);

inline int index_of(at::Device device) { return device.is_cpu() ? kCpuIndex : device.index(); }

// Of a tensor of one of the four real dtypes, or of a complex one's parts.
DType dtype_of(const at::Tensor& tensor);

}  // namespace convkit
