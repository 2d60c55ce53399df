// What all spectral kernels need to find a tile's samples and its bias.
#pragma once

#include "gpu/platform.h"

namespace convkit::gpu {

// A build without the checks lets NaNs spread. It serves only to measure what they cost.
#if defined(CONVKIT_WITHOUT_NAN_CHECKS)
constexpr bool kChecksForNans = false;
#else
constexpr bool kChecksForNans = true;
#endif

// Which sample lies `distance` after the first, if they are `step` apart; negative if none does.
CONVKIT_DEVICE int sample_index(int distance, int step) {
  if (step == 1) return distance;
  return distance % step == 0 ? distance / step : -1;
}

template <class Real>
CONVKIT_DEVICE Complex<Real> finite_parts(const Complex<Real>& z) {
  return {is_finite(z.re) ? z.re : 0, is_finite(z.im) ? z.im : 0};
}

// With `flag`, sets non-finite values to zero and the flag to one. Clean values pay one
// multiply-add a pair. A product that overflows sets the flag too, which costs time and changes no
// result.
template <class Real, int kCount>
CONVKIT_DEVICE void zero_non_finite(Complex<Real> (&z)[kCount], int* flag) {
  constexpr int kChains = 4;  // as many as a multiply-add takes cycles
  Real sums[kChains] = {};
  static_for<kCount>([&](int i) CONVKIT_FLATTENED { sums[i % kChains] += z[i].re * z[i].im; });
  Real probe = sums[0];
  static_for<kChains - 1>([&](int i) CONVKIT_FLATTENED { probe += sums[i + 1]; });
  if (!kChecksForNans || flag == nullptr || is_finite(probe)) return;
  atomicOr(flag, 1);
  static_for<kCount>([&](int i) CONVKIT_FLATTENED { z[i] = finite_parts(z[i]); });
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
