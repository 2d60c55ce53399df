#pragma once

#include "call.h"
#include "runtime.h"

namespace convkit {

// Runs a checked call, below the dispatcher. Errors begin with `name`.
at::Tensor run_convolution(const char* name, const Call& call,
                           const Preference* preference = nullptr);

}  // namespace convkit
