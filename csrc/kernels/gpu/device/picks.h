// A choice that a thread makes once and applies often: the first of two values, the second, or
// zero.
#pragma once

#include "gpu/device/word_pairs.h"

namespace convkit::gpu {

// What load_word() takes for an element.
template <class Element>
using WordBits = std::conditional_t<sizeof(Element) == sizeof(uint16_t), uint16_t, uint32_t>;

template <class Element>
class Pick {
 public:
  Pick() = default;

#if defined(__CUDACC__)
  // A selector of bytes. That of a 16-bit value can name the zeros above it, and widen a bfloat16.
  CONVKIT_DEVICE Pick(bool exists, bool is_second) {
    constexpr uint32_t kOfFirst = std::is_same_v<Element, BFloat16> ? 0x1032 : 0x3210;
    constexpr uint32_t kOtherWord = 0x4444;
    constexpr uint32_t kUpperZeros = 0x3232;
    choice_ = !exists ? kUpperZeros : is_second ? kOfFirst + kOtherWord : kOfFirst;
    // Or the compiler keeps the conditions, and chooses again at each use.
    asm volatile("" : "+r"(choice_));
    exists_ = exists ? ~0U : 0;
    if constexpr (std::is_same_v<Element, float>) asm volatile("" : "+r"(exists_));
  }

  // Of two results of load_word().
  CONVKIT_DEVICE float of(uint32_t first, uint32_t second) const {
    uint32_t word;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(first), "r"(second), "r"(choice_));
    if constexpr (std::is_same_v<Element, Float16>) return half_of<Element>(word, 0);
    return same_bits<float>(std::is_same_v<Element, float> ? word & exists_ : word);
  }
#else
  CONVKIT_DEVICE Pick(bool exists, bool is_second) : choice_(is_second), exists_(exists) {}

  CONVKIT_DEVICE float of(uint32_t first, uint32_t second) const {
    const uint32_t word = exists_ == 0 ? 0 : choice_ == 0 ? first : second;
    return widen(same_bits<Element>(static_cast<WordBits<Element> >(word)));
  }
#endif

 private:
  uint32_t choice_;
  uint32_t exists_;
};

}  // namespace convkit::gpu
