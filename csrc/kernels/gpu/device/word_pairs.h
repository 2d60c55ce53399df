// Two 16-bit values in a word.
#pragma once

#include "gpu/device/platform.h"

namespace convkit::gpu {

constexpr int kHalfBits = 16;

template <class Element>
CONVKIT_DEVICE uint32_t pair_of(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t word;
  if constexpr (std::is_same_v<Element, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  // Packed at once, or AMD's compiler keeps the halves apart until they spill.
  return unhoisted(static_cast<int>(narrowed<Element>(low).bits |
                                    uint32_t{narrowed<Element>(high).bits} << kHalfBits));
#endif
}

// The halves `first` (0 or 1) of `a` and `second` of `b`.
CONVKIT_DEVICE uint32_t joined(uint32_t a, int first, uint32_t b, int second) {
#if defined(__CUDACC__)
  constexpr int kLowOfBoth = 0x5410;
  constexpr int kFirstHigh = 0x0022;
  constexpr int kSecondHigh = 0x2200;
  return __byte_perm(a, b, kLowOfBoth + first * kFirstHigh + second * kSecondHigh);
#else
  return static_cast<uint16_t>(a >> first * kHalfBits) | b >> second * kHalfBits << kHalfBits;
#endif
}

template <class Element>
CONVKIT_DEVICE float half_of(uint32_t word, int half) {
  constexpr uint32_t kHighHalf = 0xffff0000;
  if constexpr (std::is_same_v<Element, BFloat16>) {
    return same_bits<float>(half == 0 ? word << kHalfBits : word & kHighHalf);
  } else {
    return widen(Element{static_cast<uint16_t>(word >> half * kHalfBits)});
  }
}

// Whether two calls of larger_magnitudes() become one instruction.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
constexpr bool kComparesThreePairs = true;
#else
constexpr bool kComparesThreePairs = false;
#endif

// These take both halves for float16. Of two magnitudes, larger_magnitudes() gives the larger; if
// either is a NaN, some NaN.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

CONVKIT_DEVICE uint32_t times_plus(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}
CONVKIT_DEVICE uint32_t negated(uint32_t word) {
  asm("neg.f16x2 %0, %0;" : "+r"(word));
  return word;
}
CONVKIT_DEVICE uint32_t larger_magnitudes(uint32_t a, uint32_t b) {
  asm("{.reg .b32 size; abs.f16x2 size, %1; max.NaN.f16x2 %0, %0, size;}" : "+r"(a) : "r"(b));
  return a;
}

#else

constexpr uint32_t kBothSigns = 0x80008000;

CONVKIT_DEVICE uint32_t times_plus(uint32_t a, uint32_t b, uint32_t c) {
  const auto part = [&](int half) CONVKIT_FLATTENED {
    return half_of<Float16>(a, half) * half_of<Float16>(b, half) + half_of<Float16>(c, half);
  };
  return pair_of<Float16>(part(0), part(1));
}
CONVKIT_DEVICE uint32_t negated(uint32_t word) { return word ^ kBothSigns; }
CONVKIT_DEVICE uint32_t larger_magnitudes(uint32_t a, uint32_t b) {
  b &= ~kBothSigns;
  return joined(larger(a << kHalfBits, b << kHalfBits), 1, larger(a, b), 1);
}

#endif

}  // namespace convkit::gpu
