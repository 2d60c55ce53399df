// The layouts of half-precision complex numbers.
#pragma once

#include "core/basics.h"

namespace convkit {

// Two words of two 16-bit values each; Word may be a vector of words.
template <class Word>
struct WordPair {
  Word first;
  Word second;
};

// (1, 2), (3, 4) becomes (1, 3), (2, 4): RIRI to RRII, and back.
template <class Word>
CONVKIT_INLINE WordPair<Word> swap_middle(const Word& first, const Word& second) {
  constexpr uint32_t kLow = 0xffffU;
  return {(first & kLow) | (second << 16), (first >> 16) | (second & ~kLow)};
}

// One of the three layout changes, over contiguous 16-bit values of any alignment. Each moves
// `quads` groups of four values.
struct Repack {
  enum class Kind : int { kRepack, kPack, kUnpack };

  Kind kind;
  int64_t quads;
  const uint16_t* sources[2];  // the second only to pack
  uint16_t* targets[2];        // the second only to unpack

  // Where half `half` (two values) of a quad lies.
  CONVKIT_INLINE const uint16_t* source(int64_t quad, int64_t half) const {
    return kind == Kind::kPack ? sources[half] + 2 * quad : sources[0] + 4 * quad + 2 * half;
  }
  CONVKIT_INLINE uint16_t* target(int64_t quad, int64_t half) const {
    return kind == Kind::kUnpack ? targets[half] + 2 * quad : targets[0] + 4 * quad + 2 * half;
  }

  CONVKIT_INLINE void move_quad(int64_t quad) const {
    const uint16_t values[2][2] = {{source(quad, 0)[0], source(quad, 1)[0]},
                                   {source(quad, 0)[1], source(quad, 1)[1]}};
    target(quad, 0)[0] = values[0][0];
    target(quad, 0)[1] = values[0][1];
    target(quad, 1)[0] = values[1][0];
    target(quad, 1)[1] = values[1][1];
  }
};

}  // namespace convkit
