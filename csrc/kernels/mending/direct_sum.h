// One result as a plain sum in float64, for values that are beyond a transform's range.
#pragma once

#include "core/running_sum.h"
#include "mending/mending.h"

namespace convkit {

// What one term of a region's results reads of the left or the right operand. A weight gradient's
// terms are tiles, and an output's are planes.
CONVKIT_INLINE Window term_window(const Correlation& correlation, const TileSet& set, int64_t group,
                                  int64_t major, int term) {
  if (correlation.is_weight_gradient()) return set.window(group, major, term);
  return {group * set.group_stride + major * set.major_stride + term * set.minor_stride, 0,
          all_of(set.y), all_of(set.x)};
}

// Without the bias. read(set, offset) is an element's value.
template <class Read>
CONVKIT_INLINE double direct_sum(const Correlation& correlation, const Region& region,
                                 int64_t column, const Span& terms, int y, int x,
                                 const Read& read) {
  const TileSet& left = correlation.left;
  const TileSet& right = correlation.right;
  double total = 0;
  double recent = 0;
  for (int term = terms.first; term < terms.first + terms.count; ++term) {
    const Window a = term_window(correlation, left, region.group, region.major, term);
    const Window b = term_window(correlation, right, region.group, column, term);
    const Meeting down = meet(a.y, left.y.step, b.y, right.y.step, y * correlation.result.y.step);
    const Meeting across = meet(a.x, left.x.step, b.x, right.x.step, x * correlation.result.x.step);
    const int64_t left_step = across.left_step * left.x.stride;
    const int64_t right_step = across.right_step * right.x.stride;
    for (int row = 0; row < down.count; ++row) {
      int64_t in_left = a.offset + (down.left + row * down.left_step) * left.y.stride +
                        across.left * left.x.stride;
      int64_t in_right = b.offset + (down.right + row * down.right_step) * right.y.stride +
                         across.right * right.x.stride;
      for (int rest = across.count; rest > 0; rest -= kLongestPlainSum) {
        for (int i = smaller(rest, kLongestPlainSum); i > 0; --i) {
          recent += static_cast<double>(read(left, in_left)) * read(right, in_right);
          in_left += left_step;
          in_right += right_step;
        }
        fold(total, recent);
      }
    }
  }
  return total;
}

// Whether the window holds a NaN or an Inf, among every `step`-th of its samples from `first` on.
CONVKIT_INLINE bool has_non_finite(const TileSet& set, const Window& window, int first, int step) {
  constexpr int kInFlight = 4;
  const TopBits bits(set.dtype);
  const unsigned count = window.y.count * window.x.count;
  bool found = false;
  for (unsigned next = first; next < count && !found; next += kInFlight * step) {
    static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
      // Past the end the last sample is repeated, so that the loads need no branches.
      auto y = static_cast<int>(smaller(next + i * step, count - 1));
      const int x = take_digit(y, window.x.count);
      found |= bits.is_non_finite(set.data, window.offset + y * set.y.stride + x * set.x.stride);
    });
  }
  return found;
}

// Whether an operand that was not screened is to blame for a term's non-finite results.
CONVKIT_INLINE bool has_non_finite_operand(const Correlation& correlation, const Region& region,
                                           int64_t column, int term, int first, int step) {
  for (int side = correlation.is_weight_gradient() ? 0 : 1; side < 2; ++side) {
    const TileSet& set = side == 0 ? correlation.left : correlation.right;
    const int64_t major = side == 0 ? region.major : column;
    if (has_non_finite(set, term_window(correlation, set, region.group, major, term), first, step))
      return true;
  }
  return false;
}

}  // namespace convkit
