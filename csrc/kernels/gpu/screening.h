// Keeps non-finite samples out of a transform. non_finite.h marks their results afterwards.
#pragma once

#include "gpu/platform.h"

namespace convkit::gpu {

// A build without the checks lets NaNs spread. It serves only to measure what they cost.
#if defined(CONVKIT_WITHOUT_NAN_CHECKS)
constexpr bool kChecksForNans = false;
#else
constexpr bool kChecksForNans = true;
#endif

template <class Real>
CONVKIT_DEVICE Complex<Real> finite_parts(const Complex<Real>& z) {
  return {is_finite(z.re) ? z.re : 0, is_finite(z.im) ? z.im : 0};
}

// Values [kFirst, kFirst + kCount) of a line in registers. With a type, and so a function, for each
// place in the line, a call leaves the values in the registers where they are.
template <int kFirst, int kCount>
struct LinePiece {
  Complex<float> at[kCount];
};
constexpr int kLongestLinePiece = 16;  // nvcc passes a longer one through memory

template <int kFirst, int kCount>
CONVKIT_COLD_DEVICE LinePiece<kFirst, kCount> finite_parts(LinePiece<kFirst, kCount> piece) {
  static_for<kCount>([&](int i) CONVKIT_FLATTENED { piece.at[i] = finite_parts(piece.at[i]); });
  return piece;
}

// Code that is jumped over still fills the instruction cache, so long lines call it instead. The
// kernels of short ones have no registers to spare for a call.
template <int kCount>
CONVKIT_DEVICE void zero_non_finite(Complex<float> (&z)[kCount]) {
  if constexpr (kCount <= kLongestLinePiece) {
    static_for<kCount>([&](int i) CONVKIT_FLATTENED { z[i] = finite_parts(z[i]); });
  } else {
    static_for<ceil_div(kCount, kLongestLinePiece)>([&](auto index) CONVKIT_FLATTENED {
      constexpr int kFirst = decltype(index)::value * kLongestLinePiece;
      constexpr int kLength = smaller(kLongestLinePiece, kCount - kFirst);
      LinePiece<kFirst, kLength> piece;
      static_for<kLength>([&](int i) CONVKIT_FLATTENED { piece.at[i] = z[kFirst + i]; });
      piece = finite_parts(piece);
      static_for<kLength>([&](int i) CONVKIT_FLATTENED { z[kFirst + i] = piece.at[i]; });
    });
  }
}

// With `flag`, sets non-finite values to zero and the flag to one. Clean values pay one
// multiply-add a pair. A product that overflows sets the flag too, which costs time and changes no
// result.
template <int kCount>
CONVKIT_DEVICE void screen_line(Complex<float> (&z)[kCount], int* flag) {
  constexpr int kChains = 4;  // as many as a multiply-add takes cycles
  float sums[kChains] = {};
  static_for<kCount>([&](int i) CONVKIT_FLATTENED { sums[i % kChains] += z[i].re * z[i].im; });
  float probe = sums[0];
  static_for<kChains - 1>([&](int i) CONVKIT_FLATTENED { probe += sums[i + 1]; });
  if (!kChecksForNans || flag == nullptr || is_finite(probe)) return;
  atomicOr(flag, 1);
  zero_non_finite(z);
}

}  // namespace convkit::gpu
