// Sums whose rounding error does not grow with their length.
//
// Adding n alike terms one by one can lose n / 2 units in the last place, as all round the same
// way. So a float32 kernel adds at most about kLongestPlainSum terms plainly. Products of 16-bit or
// TF32 operands, whose bound is far looser, run longer.
#pragma once

#include "core/basics.h"

namespace convkit {

constexpr int kLongestPlainSum = 128;

// A sum that comes in more parts than this must keep the rounding errors of adding them.
constexpr int kPartsPerFold = 32;
constexpr bool needs_folds(int64_t parts) { return parts > kPartsPerFold; }

// Moves `recent` into `total`, and leaves in it what rounding kept out. A caller adds its terms to
// `recent` and folds now and then.
template <class T>
CONVKIT_INLINE void fold(T& total, T& recent) {
  const T sum = total + recent;
  recent = recent - (sum - total);
  total = sum;
}

// Adds one chunk's part to a sum in memory. `carry`, if not null, keeps what rounding left out.
template <class T>
CONVKIT_INLINE void add_part(T& total, T* carry, T part, bool is_first) {
  if (carry == nullptr) {
    total = is_first ? part : total + part;
    return;
  }
  T sum = is_first ? T{} : total;
  if (!is_first) part = part + *carry;
  fold(sum, part);
  total = sum;
  *carry = part;
}

}  // namespace convkit
