#pragma once

#include "call.h"
#include "runtime.h"

namespace convkit {

// Runs a checked call, below the dispatcher. Errors begin with `name`.
at::Tensor run_convolution(const char* name, const Call& call,
                           const Preference* preference = nullptr);

// The steps of run_convolution().
bool has_sums(const Call& call);
void require_own_storages(const char* name, const Call& call);

// A real call that has_sums(), on the current device, with its result allocated and its plan made.
struct ReadyCall {
  at::Tensor result;
  at::Tensor bias;
  Problem problem;
  std::shared_ptr<const Plan> plan;

  ReadyCall(const Call& call, const Preference* preference);

  at::Tensor run() const;
};

// Of a tensor of one of the four real dtypes.
DType dtype_of(const at::Tensor& tensor);

}  // namespace convkit
