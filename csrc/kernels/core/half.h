// The 16-bit formats as plain bits, and the element types of the dtypes.
#pragma once

#include "core/problem.h"

namespace convkit {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

template <class Element>
using Arithmetic = std::conditional_t<std::is_same_v<Element, double>, double, float>;

template <class To, class From>
CONVKIT_INLINE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

template <class Real>
CONVKIT_INLINE bool is_finite(Real value) {
  return __builtin_isfinite(value);
}

// The top 16 bits of a value of any dtype tell whether it is finite, and can make it a NaN.
struct TopBits {
  static constexpr uint16_t kNan = 0x7fff;

  int size;
  uint16_t exponent;

  CONVKIT_INLINE explicit TopBits(DType dtype)
      : size(element_bytes(dtype)),
        exponent(dtype == DType::kFloat16   ? 0x7c00
                 : dtype == DType::kFloat64 ? 0x7ff0
                                            : 0x7f80) {}

  CONVKIT_INLINE uint16_t& of(void* data, int64_t index) const {
    return *reinterpret_cast<uint16_t*>(static_cast<char*>(data) + (index + 1) * size -
                                        sizeof(uint16_t));
  }
  CONVKIT_INLINE bool is_non_finite(void* data, int64_t index) const {
    return (of(data, index) & exponent) == exponent;
  }
};

constexpr uint32_t kBFloat16Nan = 0x7fc0U;

// Of a word, or of each in a vector: to nearest, ties to even.
template <class Word>
CONVKIT_INLINE Word rounded_top_half(const Word& bits) {
  constexpr uint32_t kJustUnderHalf = 0x7fffU;
  return (bits + kJustUnderHalf + ((bits >> 16) & 1U)) >> 16;
}

CONVKIT_INLINE BFloat16 round_to_bfloat16(float value) {
  const uint32_t rounded = rounded_top_half(same_bits<uint32_t>(value));
  return {static_cast<uint16_t>(__builtin_isnan(value) ? kBFloat16Nan : rounded)};
}

// Calls body(Element{}) for the element type of `dtype`, whose arithmetic type is Real.
template <class Real, class Body>
CONVKIT_INLINE void with_element(DType dtype, const Body& body) {
  if constexpr (std::is_same_v<Real, double>) {
    body(double{});
  } else if (dtype == DType::kFloat32) {
    body(float{});
  } else if (dtype == DType::kBFloat16) {
    body(BFloat16{});
  } else {
    body(Float16{});
  }
}

template <class Body>
void with_arithmetic(DType dtype, const Body& body) {
  if (dtype == DType::kFloat64) {
    body(double{});
  } else {
    body(float{});
  }
}

template <class Body>
void with_any_element(DType dtype, const Body& body) {
  with_arithmetic(dtype, [&](auto real) { with_element<decltype(real)>(dtype, body); });
}

}  // namespace convkit
