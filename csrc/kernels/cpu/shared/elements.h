// Conversions between the dtypes and the arithmetic types.
#pragma once

#include "core/half.h"

namespace convkit::cpu::CONVKIT_ISA {

CONVKIT_INLINE float widen(float value) { return value; }
CONVKIT_INLINE double widen(double value) { return value; }
CONVKIT_INLINE float widen(BFloat16 value) { return same_bits<float>(uint32_t{value.bits} << 16); }
CONVKIT_INLINE void narrow(float value, float& to) { to = value; }
CONVKIT_INLINE void narrow(double value, double& to) { to = value; }
CONVKIT_INLINE void narrow(float value, BFloat16& to) { to = round_to_bfloat16(value); }

constexpr uint32_t kHalfSign = 0x8000;
constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr int kExtraFractionBits = 13;                     // of float over float16
constexpr uint32_t kExtraBias = uint32_t{127 - 15} << 23;  // of its exponent
constexpr float kSmallestNormalHalf = 0x1p-14F;

CONVKIT_INLINE float widen(Float16 value) {
  const uint32_t magnitude = value.bits & ~kHalfSign;
  const uint32_t moved = (magnitude << kExtraFractionBits) + kExtraBias;
  // A subnormal read as a normal number is half of itself plus half the smallest normal one.
  const float result = magnitude >= kHalfInfinity ? same_bits<float>(moved | kFloatInfinity)
                       : (magnitude & kHalfInfinity) == 0
                           ? 2 * same_bits<float>(moved) - kSmallestNormalHalf
                           : same_bits<float>(moved);
  return (value.bits & kHalfSign) != 0 ? -result : result;
}

// To nearest, ties to even.
CONVKIT_INLINE void narrow(float value, Float16& to) {
  constexpr float kRoundsToInfinity = 65520;
  constexpr float kSubnormalGrid = 0.5F;  // whose last bit is worth the smallest float16
  constexpr uint32_t kJustUnderHalf = (1U << (kExtraFractionBits - 1)) - 1;
  const float magnitude = __builtin_fabsf(value);
  const auto bits = same_bits<uint32_t>(magnitude);
  const uint32_t rounded =
      bits > kFloatInfinity            ? TopBits::kNan
      : magnitude >= kRoundsToInfinity ? kHalfInfinity
      : magnitude < kSmallestNormalHalf
          ? same_bits<uint32_t>(magnitude + kSubnormalGrid) - same_bits<uint32_t>(kSubnormalGrid)
          : (bits - kExtraBias + kJustUnderHalf + (bits >> kExtraFractionBits & 1U)) >>
                kExtraFractionBits;
  to.bits = static_cast<uint16_t>(rounded | (same_bits<uint32_t>(value) >> 16 & kHalfSign));
}

// Zero if `bias` is null.
template <class Real>
Real bias_at(const void* bias, DType dtype, int64_t index) {
  Real value = 0;
  if (bias == nullptr) return value;
  with_element<Real>(dtype, [&](auto element) {
    value = widen(static_cast<const decltype(element)*>(bias)[index]);
  });
  return value;
}

}  // namespace convkit::cpu::CONVKIT_ISA
