// One result as a plain sum in float64, for values that are beyond a transform's range.
#pragma once

#include "core/running_sum.h"
#include "mending/mending.h"

namespace convkit {

// What one term of a region's results reads of the left or the right operand. A weight gradient's
// terms are tiles, and an output's are planes.
template <class Terms>
CONVKIT_INLINE Window term_window(const Correlation& correlation, bool is_left, int64_t group,
                                  int64_t major, int term, const Terms& lying) {
  const TileSet& set = is_left ? correlation.left : correlation.right;
  if (correlation.is_weight_gradient()) return set.window(group, major, term);
  return {group * set.group_stride + major * set.major_stride +
              (is_left ? lying.in_left(set, term) : lying.in_right(set, term)),
          0, all_of(set.y), all_of(set.x)};
}

// Of one of its samples.
template <bool kIsBounded>
CONVKIT_INLINE int64_t offset_in(const TileSet& set, const Window& window, int row, int column) {
  if constexpr (!kIsBounded) return window.offset + set.offset_of<false>(row, column);
  return set.plane_of(window) + set.offset_of<true>(window.y.first + row, window.x.first + column);
}

// Of one place on the grid, which may be an echo of a result.
template <bool kIsBounded, class Read, class Terms>
CONVKIT_INLINE double sum_at_place(const Correlation& correlation, const Region& region,
                                   int64_t column, const Span& terms, int y, int x,
                                   const Read& read, const Terms& lying) {
  const TileSet& left = correlation.left;
  const TileSet& right = correlation.right;
  double total = 0;
  double recent = 0;
  for (int term = terms.first; term < terms.first + terms.count; ++term) {
    const Window a =
        term_window(correlation, /*is_left=*/true, region.group, region.major, term, lying);
    const Window b = term_window(correlation, /*is_left=*/false, region.group, column, term, lying);
    const Meeting down =
        meet(a.y, left.y.step, b.y, right.y.step, correlation.result.y.position(y));
    const Meeting across =
        meet(a.x, left.x.step, b.x, right.x.step, correlation.result.x.position(x));
    const int64_t right_step = across.right_step * right.x.stride;
    for (int row = 0; row < down.count; ++row) {
      const int left_row = down.left + row * down.left_step;
      int left_column = across.left;
      int64_t in_right = b.offset + (down.right + row * down.right_step) * right.y.stride +
                         across.right * right.x.stride;
      for (int rest = across.count; rest > 0; rest -= kLongestPlainSum) {
        for (int i = smaller(rest, kLongestPlainSum); i > 0; --i) {
          const int64_t in_left = offset_in<kIsBounded>(left, a, left_row, left_column);
          recent += static_cast<double>(read(left, in_left)) * read(right, in_right);
          left_column += across.left_step;
          in_right += right_step;
        }
        fold(total, recent);
      }
    }
  }
  return total;
}

// Without the bias. read(set, offset) is an element's value.
template <bool kIsBounded, class Read, class Terms = PlainTerms>
CONVKIT_INLINE double direct_sum(const Correlation& correlation, const Region& region,
                                 int64_t column, const Span& terms, int y, int x, const Read& read,
                                 const Terms& lying = {}) {
  if constexpr (!kIsBounded) {
    return sum_at_place<false>(correlation, region, column, terms, y, x, read, lying);
  } else {
    const TileSet& result = correlation.result;
    double sum = 0;
    lying.for_repeats(terms, [&](const Terms& of_slice, const Span& own) CONVKIT_FLATTENED {
      result.y.echoes.for_repeats(y, /*itself=*/true, [&](int down) CONVKIT_FLATTENED {
        result.x.echoes.for_repeats(x, /*itself=*/true, [&](int across) CONVKIT_FLATTENED {
          sum += sum_at_place<true>(correlation, region, column, own, down, across, read, of_slice);
        });
      });
    });
    return sum;
  }
}

// Whether the window holds a NaN or an Inf, among every `step`-th of its samples from `first` on.
template <bool kIsBounded>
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
      found |= bits.is_non_finite(set.data, offset_in<kIsBounded>(set, window, y, x));
    });
  }
  return found;
}

// Whether an operand that was not screened is to blame for a term's non-finite results.
template <bool kIsBounded = false, class Terms = PlainTerms>
CONVKIT_INLINE bool has_non_finite_operand(const Correlation& correlation, const Region& region,
                                           int64_t column, int term, int first, int step,
                                           const Terms& lying = {}) {
  for (int side = correlation.is_weight_gradient() ? 0 : 1; side < 2; ++side) {
    const TileSet& set = side == 0 ? correlation.left : correlation.right;
    const int64_t major = side == 0 ? region.major : column;
    const Window window = term_window(correlation, side == 0, region.group, major, term, lying);
    if (has_non_finite<kIsBounded>(set, window, first, step)) return true;
  }
  return false;
}

}  // namespace convkit
