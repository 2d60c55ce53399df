// What all spectral kernels need to find a tile's samples and its bias.
#pragma once

#include "gpu/platform.h"

namespace convkit::gpu {

// Which sample lies `distance` after the first, if they are `step` apart; negative if none does.
CONVKIT_DEVICE int sample_index(int distance, int step) {
  if (step == 1) return distance;
  return distance % step == 0 ? distance / step : -1;
}

template <class Real>
CONVKIT_DEVICE Complex<Real> finite_or_zero(const Complex<Real>& pair) {
  return {is_finite(pair.re) ? pair.re : 0, is_finite(pair.im) ? pair.im : 0};
}

template <class Real>
CONVKIT_DEVICE Real bias_of(const Correlation& correlation, int64_t group, int64_t column) {
  Real bias = 0;
  if (correlation.bias == nullptr) return bias;
  with_element<Real>(correlation.left.dtype, [&](auto element) CONVKIT_FLATTENED {
    const auto* biases = static_cast<const decltype(element)*>(correlation.bias);
    bias = widen(biases[group * correlation.extents.columns + column]);
  });
  return bias;
}

}  // namespace convkit::gpu
