// Conversions between the dtypes and the arithmetic types.
#pragma once

#include "cpu/shared/simd.h"

namespace convkit::cpu::CONVKIT_ISA {

CONVKIT_INLINE float widen(float value) { return value; }
CONVKIT_INLINE double widen(double value) { return value; }
CONVKIT_INLINE float widen(BFloat16 value) { return same_bits<float>(uint32_t{value.bits} << 16); }
CONVKIT_INLINE void narrow(float value, float& to) { to = value; }
CONVKIT_INLINE void narrow(double value, double& to) { to = value; }
CONVKIT_INLINE void narrow(float value, BFloat16& to) { to = round_to_bfloat16(value); }

#if defined(__AVX2__)
CONVKIT_INLINE float widen(Float16 value) { return _cvtsh_ss(value.bits); }
CONVKIT_INLINE void narrow(float value, Float16& to) {
  to.bits = _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
}
#else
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
  // No branch on the sign, which no processor could foresee.
  return same_bits<float>(same_bits<uint32_t>(result) | (value.bits & kHalfSign) << 16);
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
#endif

// The lanes of a vector of T, as a tensor of Element holds them.
template <class T, class Element>
using StoredLane = std::conditional_t<std::is_same_v<T, Element>, T, uint16_t>;
template <class T, class Element>
using Stored = typename SimdOf<StoredLane<T, Element>, kLanes<T> * sizeof(Element)>::Type;

#if defined(__AVX512F__)
// GCC warns of the undefined lanes that its conversions without a mask start from.
constexpr __mmask16 kAllLanes = 0xffff;
#endif

template <class T, class Element>
CONVKIT_INLINE Simd<T> widened(const Stored<T, Element>& stored) {
  if constexpr (std::is_same_v<Element, BFloat16>) {
#if defined(__AVX512F__)
    const auto words = _mm512_maskz_cvtepu16_epi32(kAllLanes, same_bits<__m256i>(stored));
#elif defined(__AVX2__)
    const auto words = _mm256_cvtepu16_epi32(same_bits<__m128i>(stored));
#else
    const auto words = __builtin_convertvector(stored, Simd<uint32_t>);
#endif
    return same_bits<Simd<T>>(same_bits<Simd<uint32_t>>(words) << 16);
  } else if constexpr (std::is_same_v<Element, Float16>) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(kAllLanes, same_bits<__m256i>(stored));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(same_bits<__m128i>(stored));
#else
    Simd<T> values{};
    for (int lane = 0; lane < kLanes<T>; ++lane) values[lane] = widen(Float16{stored[lane]});
    return values;
#endif
  } else {
    return stored;
  }
}

template <class T, class Element>
CONVKIT_INLINE Stored<T, Element> narrowed(const Simd<T>& values) {
  using Elements = Stored<T, Element>;
  if constexpr (std::is_same_v<Element, BFloat16>) {
    const Simd<uint32_t> rounded = rounded_top_half(same_bits<Simd<uint32_t>>(values));
    // NOLINTNEXTLINE(misc-redundant-expression): it finds the NaNs.
    return __builtin_convertvector(values == values ? rounded : kBFloat16Nan, Elements);
  } else if constexpr (std::is_same_v<Element, Float16>) {
#if defined(__AVX512F__)
    return same_bits<Elements>(_mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    return same_bits<Elements>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
    Elements stored{};
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      Float16 element{};
      narrow(values[lane], element);
      stored[lane] = element.bits;
    }
    return stored;
#endif
  } else {
    return values;
  }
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
