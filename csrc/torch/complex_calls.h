#pragma once

#include "call.h"

namespace convkit {

// As convolve_into() (convolution.h), for complex tensors.
void convolve_complex(const Call& call, const at::Tensor& result);

}  // namespace convkit
