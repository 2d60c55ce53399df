// What all spectral kernels need to find a tile's samples and its bias.
#pragma once

#include "gpu/device/platform.h"
#include "spectral/correlation.h"

namespace convkit::gpu {

// Which sample lies `distance` after the first, if they are `step` apart; negative if none does.
CONVKIT_DEVICE int sample_index(int distance, int step) {
  if (step == 1) return distance;
  return distance % step == 0 ? distance / step : -1;
}

template <class Real>
CONVKIT_DEVICE Real value_at(const void* data, DType dtype, int64_t index) {
  Real value = 0;
  with_element<Real>(dtype, [&](auto element) CONVKIT_FLATTENED {
    value = widen(static_cast<const decltype(element)*>(data)[index]);
  });
  return value;
}

// Of a line whose floats still hold the bits that load_word() gave.
template <class Element, int kCount>
CONVKIT_DEVICE void widen_all(Complex<float> (&z)[kCount]) {
  static_for<2 * kCount>([&](int i) CONVKIT_FLATTENED {
    float& value = i < kCount ? z[i].re : z[i - kCount].im;
    value = widen(Element{static_cast<uint16_t>(same_bits<uint32_t>(value))});
  });
}

template <class Real>
CONVKIT_DEVICE Real bias_of(const Bias& bias, int64_t group, int64_t column) {
  if (bias.data == nullptr) return 0;
  return value_at<Real>(bias.data, bias.dtype, group * bias.columns + column);
}

}  // namespace convkit::gpu
