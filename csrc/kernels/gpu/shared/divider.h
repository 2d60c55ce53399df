#pragma once

#include "core/basics.h"

namespace convkit::gpu {

// Divides by a fixed positive number in five instructions: the quotient from the rounded-down
// reciprocal is at most one too small.
struct Divider {
  uint32_t divisor = 1;
  uint32_t reciprocal = UINT32_MAX;

  Divider() = default;
  CONVKIT_INLINE explicit Divider(int64_t value)
      : divisor(static_cast<uint32_t>(larger(value, 1))), reciprocal(UINT32_MAX / divisor) {}

  // Removes and returns the lowest digit of `index`, which is not negative.
  CONVKIT_INLINE int take_digit(int& index) const {
    auto rest = static_cast<uint32_t>(uint64_t{static_cast<uint32_t>(index)} * reciprocal >> 32);
    uint32_t digit = static_cast<uint32_t>(index) - rest * divisor;
    if (digit >= divisor) {
      digit -= divisor;
      ++rest;
    }
    index = static_cast<int>(rest);
    return static_cast<int>(digit);
  }

  CONVKIT_INLINE int take_wide_digit(int64_t& index) const {
    if (index > INT32_MAX) return static_cast<int>(convkit::take_digit(index, divisor));
    auto narrow = static_cast<int>(index);
    const int digit = take_digit(narrow);
    index = narrow;
    return digit;
  }

  // As take_digit() in three instructions, while (index + 1) * divisor fits 32 bits.
  CONVKIT_INLINE int take_small_digit(int& index) const {
    const auto whole = static_cast<uint32_t>(index);
    index = static_cast<int>(uint64_t{whole + 1} * reciprocal >> 32);
    return static_cast<int>(whole - static_cast<uint32_t>(index) * divisor);
  }

  // How many of its multiples, from zero on, lie below `limit`.
  CONVKIT_INLINE int multiples_below(int limit) const {
    int count = larger(limit, 0) + static_cast<int>(divisor) - 1;
    take_digit(count);
    return count;
  }
};

}  // namespace convkit::gpu
