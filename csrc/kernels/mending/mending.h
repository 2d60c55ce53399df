// How the results of a spectral engine are mended for its troubles (troubles.h): the geometry,
// which all back ends share. It is cut three ways:
//
//   region   a rectangle of results that one team of threads mends
//   cell     results whose windows share a core. A sample there that is not zero clears the whole
//            cell of silence, so most data is only touched here and there (silence.h).
//   piece    results for which one bit map holds all that they read (footprints.h)
//
// Under dilation, neighbouring results read different samples. So cells and pieces take results
// that lie `period` apart, whose windows slide along one lattice.
#pragma once

#include "mending/troubles.h"
#include "spectral/correlation.h"

namespace convkit {

// The samples of two runs that lie at the same positions.
struct Meeting {
  int left;  // the index of the first, within its run
  int right;
  int count;
  int left_step;
  int right_step;
};

// The right run is moved on by `position`.
CONVKIT_INLINE Meeting meet(const Run& left, int left_step, const Run& right, int right_step,
                            int position) {
  const int lead = position + right.position - left.position;
  int first = multiples_below(-lead, right_step);
  const int stop =
      smaller(multiples_below((left.count - 1) * left_step + 1 - lead, right_step), right.count);
  if (stop <= first) return {0, 0, 0, 1, 1};
  int at = lead + first * right_step;
  if (left_step == 1) return {at, first, stop - first, right_step, 1};
  const int shared = common_divisor(left_step, right_step);
  const int period = left_step / shared;
  for (const int last = smaller(first + period, stop); first < last; ++first, at += right_step) {
    if (at % left_step == 0)
      return {at / left_step, first, ceil_div(stop - first, period), right_step / shared, period};
  }
  return {0, 0, 0, 1, 1};
}

CONVKIT_INLINE Run all_of(const Comb& comb) { return {0, comb.offset, comb.count}; }

// The samples that `taps` taps of a filter meet, if it starts at `position`.
CONVKIT_INLINE Meeting samples_under(const Comb& signal, const Comb& filter, int position,
                                     int taps) {
  return meet(all_of(signal), signal.step, {0, 0, taps}, filter.step, position);
}

struct MendingAxis {
  int period;
  int advance;  // in taps, from one window of a lattice to the next
  int cell;     // the most results of one
  int piece;
  int probes;  // the most samples of a core that are looked at

  // Into how many cells or pieces of `size` a region's `results` fall. Some may be empty.
  CONVKIT_INLINE int parts(int results, int size) const {
    return smaller(period, results) * multiples_below(multiples_below(results, period), size);
  }

  // The results of one of them, which lie `period` apart.
  CONVKIT_INLINE Span part(const Span& results, int size, int index) const {
    const int lattice = take_digit(index, smaller(period, results.count));
    const auto skipped =
        static_cast<int>(smaller(lattice + int64_t{index} * size * period, results.count));
    return {results.first + skipped,
            smaller(multiples_below(results.count - skipped, period), size)};
  }
};

struct Region {
  int64_t group;
  int64_t major;  // the sample; in a weight gradient, the row
  int64_t first_column;
  int64_t columns;
  Span y;
  Span x;

  CONVKIT_INLINE int64_t offset_in(const TileSet& result, int64_t column) const {
    return group * result.group_stride + major * result.major_stride + column * result.minor_stride;
  }

  // Of the first term of an output's samples.
  CONVKIT_INLINE int64_t source_offset(const TileSet& left) const {
    return group * left.group_stride + major * left.major_stride;
  }
};

// What a back end keeps of a team's memory for each of two bit maps.
struct MapRoom {
  int word_bits;
  int words;  // at least kFewestMapWords
};
constexpr int kFewestMapWords = 8;

struct Mending {
  MendingAxis y{};
  MendingAxis x{};
  int map_words = 0;
  int possible = 0;  // the troubles that can matter

  // For regions of at most this size.
  Mending(const Correlation& correlation, Tile region, const MapRoom& room);

  // By the map of a piece.
  int64_t words_used(const Correlation& correlation, int word_bits) const;
};

// The rows in which an engine must look for a zero, so that it need not presume kZero.
enum class ZeroTest : int {
  kNone,      // some windows hold no sample at all, or silence is not promised
  kFewRows,   // every other one of the next test's
  kSomeRows,  // one of every kRowsPerZeroTest: each window has samples in so many neighbouring rows
  kAllRows,
};
constexpr int kRowsPerZeroTest = 4;
ZeroTest zero_test(const Correlation& correlation);
// An engine that reads its samples again may look in one of so many rows. Zero where that would be
// too many rows, or no help.
int rows_per_zero_test(const Correlation& correlation, Comb TileSet::* down);

// For estimates: the cells of all planes, where kZero is presumed.
double probed_cells(const Correlation& correlation);

// float16 values are too small to overflow a spectrum, and their weight gradients let NaNs spread.
inline bool needs_mending(const Problem& problem) {
  return problem.result != Role::kWeight || problem.dtype != DType::kFloat16;
}
inline int mending_launches(const Problem& problem) { return needs_mending(problem) ? 1 : 0; }

// Regions for an engine whose tiles do not suit: all columns of an output's sample, or one filter.
struct RegionGrid {
  Tile size;
  int down;
  int across;
  int64_t majors;
  int64_t filters;  // of a major; one for an output
  int64_t count;

  // Makes `wanted` regions or more, if that leaves them large enough beside the filter.
  RegionGrid(const Correlation& correlation, int64_t wanted);

  CONVKIT_INLINE Region at(const Correlation& correlation, int64_t index) const {
    const auto along = [&](int parts, int side, const Comb& result) CONVKIT_FLATTENED {
      const int first = static_cast<int>(take_digit(index, parts)) * side;
      return Span{first, smaller(side, result.count - first)};
    };
    const Span x = along(across, size.width, correlation.result.x);
    const Span y = along(down, size.height, correlation.result.y);
    if (!correlation.is_weight_gradient()) {
      const int64_t group = take_digit(index, correlation.extents.groups);
      return {group, index, 0, correlation.extents.columns, y, x};
    }
    const int64_t column = take_digit(index, filters);
    const int64_t row = take_digit(index, majors);
    return {index, row, column, 1, y, x};
  }
};

// Bit maps run along rows, so an output's tall and narrow planes are mended on their side.
Correlation along_long_rows(Correlation correlation);

}  // namespace convkit
