// Direct convolution in float64, and the promises that a result is held to.
#pragma once

#include <vector>

#include "convolution_case.h"

namespace convkit::emulator {

// A tensor's values in contiguous order.
using Dense = std::vector<double>;

struct Reference {
  Dense values;
  std::vector<bool> is_silent;  // the results whose windows hold only zeros
  long double norm_without_cancellation;
};

// Reads the two tensors that are not the result. `bias` may be empty.
Reference direct_convolution(const ConvolutionCase& test, ByRole<Dense> tensors, const Dense& bias);

// Throws if `result` is less accurate than promised, or non-finite in the wrong places.
void require_agreement(const ConvolutionCase& test, const Dense& result,
                       const Reference& reference);

}  // namespace convkit::emulator
