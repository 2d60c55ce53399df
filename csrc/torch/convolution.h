#pragma once

#include "call.h"
#include "runtime.h"

namespace convkit {

// Runs a checked call, below the dispatcher. Errors begin with `name`.
at::Tensor run_convolution(const char* name, const Call& call,
                           const Preference* preference = nullptr);

// Of a tensor of one of the four real dtypes.
DType dtype_of(const at::Tensor& tensor);

}  // namespace convkit
