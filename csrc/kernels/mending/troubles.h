// The values that a transform gets wrong. An engine notes which of them it has met, and its
// results are mended afterwards (mending.h).
#pragma once

#include "core/half.h"

namespace convkit {

// Bits of a flag, in the order in which they are mended. A bit may be set needlessly: that costs
// time, and changes no result.
enum Trouble : int {
  // A sample near the end of the range would overflow its spectrum, or drown the rest of its tile.
  // It loads as zero, and its footprint counts as overflowed.
  kHuge = 1,
  // A result is not finite. Unless an operand is to blame, it is summed directly.
  kOverflow = 2,
  // A window of zeros would get the rounding error of its tile. Its result becomes the bias.
  kZero = 4,
  // A NaN or Inf would spread over its tile. It loads as zero, and its footprint becomes NaN.
  kNonFinite = 8,

  kFirstTrouble = kHuge,
  kLastTrouble = kNonFinite,
};

// Within 2^8 of the largest number, which is where no-data values lie.
template <class Real>
constexpr Real kLeastHuge = static_cast<Real>(sizeof(Real) == sizeof(float) ? 0x1p120 : 0x1p1016);

// One bin of a line stands for all its samples. It is searched from this magnitude on, which leaves
// room for huge samples to cancel.
template <class Real>
constexpr Real kLeastSuspect = kLeastHuge<Real> * Real{0x1p-20};

template <class Real>
CONVKIT_INLINE Real magnitude_of(Real value) {
  if constexpr (std::is_same_v<Real, float>) {
    return __builtin_fabsf(value);
  } else {
    return __builtin_fabs(value);
  }
}

// Sets a huge or non-finite sample to zero, and returns its trouble.
template <class Real>
CONVKIT_INLINE int screen(Real& sample) {
  if (magnitude_of(sample) < kLeastHuge<Real>) return 0;
  const int trouble = is_finite(sample) ? kHuge : kNonFinite;
  sample = 0;
  return trouble;
}

// A range of magnitudes, as bits without the sign.
template <class Bits>
struct Magnitudes {
  static constexpr auto kMask = static_cast<Bits>(static_cast<Bits>(~Bits{0}) >> 1);

  Bits least = 1;
  Bits span = kMask - 1;

  // The samples whose footprint matters for `trouble`. For kZero, those are all the others.
  CONVKIT_INLINE Magnitudes(Trouble trouble, DType dtype) {
    constexpr int kLowBits = 8 * (sizeof(Bits) - sizeof(uint16_t));
    const auto infinity = static_cast<Bits>(Bits{TopBits(dtype).exponent} << kLowBits);
    if (trouble == kNonFinite) {
      least = infinity;
      span = kMask - infinity;
    } else if (trouble == kHuge) {
      if constexpr (sizeof(Bits) == sizeof(double)) {
        least = same_bits<Bits>(double{kLeastHuge<double>});
      } else {
        least = same_bits<uint32_t>(float{kLeastHuge<float>}) >> 8 * (sizeof(float) - sizeof(Bits));
      }
      span = infinity - 1 - least;
    }
  }

  CONVKIT_INLINE bool holds(Bits bits) const {
    return static_cast<Bits>((bits & kMask) - least) <= span;
  }
};

// Calls body(Bits{}) for the unsigned type of the size of `dtype`, whose arithmetic type is Real.
template <class Real, class Body>
CONVKIT_INLINE void with_bits(DType dtype, const Body& body) {
  if constexpr (std::is_same_v<Real, double>) {
    body(uint64_t{});
  } else if (dtype == DType::kFloat32) {
    body(uint32_t{});
  } else {
    body(uint16_t{});
  }
}

template <class Real>
using BitsOf = std::conditional_t<std::is_same_v<Real, double>, uint64_t, uint32_t>;

}  // namespace convkit
