// Keeps huge and non-finite samples out of a line in registers (mending/troubles.h).
#pragma once

#include "gpu/device/word_pairs.h"
#include "mending/troubles.h"

namespace convkit::gpu {

// The size of one bin, which is not finite if any sample of its line is not.
template <class Real>
CONVKIT_DEVICE Real size_of(const Complex<Real>& bin) {
  return magnitude_of(bin.re) + magnitude_of(bin.im);
}

template <class Real>
CONVKIT_DEVICE bool is_suspect(Real size) {
  return !(size < kLeastSuspect<Real>);
}

template <int kCount>
CONVKIT_DEVICE bool is_suspect(const Complex<float> (&z)[kCount]) {
  constexpr int kChains = 2;
  if constexpr (kComparesThreePairs) {
    // Read as float16, the upper halves keep their order up to kLeastHuge.
    uint32_t most[kChains] = {};
    static_for<kCount>([&](int i) CONVKIT_FLATTENED {
      uint32_t& own = most[i % kChains];
      own = larger_magnitudes(larger_magnitudes(own, same_bits<uint32_t>(z[i].re)),
                              same_bits<uint32_t>(z[i].im));
    });
    return larger_magnitudes(most[0], most[1]) >= same_bits<uint32_t>(float{kLeastHuge<float>});
  } else {
    float sums[kChains] = {};
    static_for<kCount>([&](int i) CONVKIT_FLATTENED {
      sums[i % kChains] = i < kChains ? size_of(z[i]) : sums[i % kChains] + size_of(z[i]);
    });
    return is_suspect(sums[0] + sums[1]);
  }
}

template <class Real>
CONVKIT_DEVICE int screen_parts(Complex<Real>& z) {
  return screen(z.re) | screen(z.im);
}

// Values [kFirst, kFirst + kCount) of a line in registers. With a type, and so a function, for each
// place in the line, a call leaves the values in the registers where they are.
template <int kFirst, int kCount>
struct LinePiece {
  Complex<float> at[kCount];
};
constexpr int kLongestLinePiece = 16;  // nvcc passes a longer one through memory

template <int kCount>
CONVKIT_DEVICE void screen_values(Complex<float> (&z)[kCount], int* flag) {
  int troubles = 0;
  static_for<kCount>([&](int i) CONVKIT_FLATTENED { troubles |= screen_parts(z[i]); });
  atomicOr(flag, troubles);
}

template <int kFirst, int kCount>
CONVKIT_COLD_DEVICE LinePiece<kFirst, kCount> screened(LinePiece<kFirst, kCount> piece, int* flag) {
  screen_values(piece.at, flag);
  return piece;
}

// Code that is jumped over still fills the instruction cache, so long lines call it instead. The
// kernels of short ones have no registers to spare for a call.
template <int kCount>
CONVKIT_DEVICE void screen_line(Complex<float> (&z)[kCount], int* flag) {
  if constexpr (kCount <= kLongestLinePiece) {
    screen_values(z, flag);
  } else {
    static_for<ceil_div(kCount, kLongestLinePiece)>([&](auto index) CONVKIT_FLATTENED {
      constexpr int kFirst = decltype(index)::value * kLongestLinePiece;
      constexpr int kLength = smaller(kLongestLinePiece, kCount - kFirst);
      LinePiece<kFirst, kLength> piece;
      static_for<kLength>([&](int i) CONVKIT_FLATTENED { piece.at[i] = z[kFirst + i]; });
      piece = screened(piece, flag);
      static_for<kLength>([&](int i) CONVKIT_FLATTENED { z[kFirst + i] = piece.at[i]; });
    });
  }
}

}  // namespace convkit::gpu
