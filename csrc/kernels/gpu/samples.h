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
CONVKIT_DEVICE Real bias_of(const Bias& bias, int64_t group, int64_t column) {
  Real value = 0;
  if (bias.data == nullptr) return value;
  with_element<Real>(bias.dtype, [&](auto element) CONVKIT_FLATTENED {
    value = widen(static_cast<const decltype(element)*>(bias.data)[group * bias.columns + column]);
  });
  return value;
}

}  // namespace convkit::gpu
