// A convolution or one of its gradients, recast for the spectral engines as sums of
// correlations between tiles:
//
//   result[row][column] = sum over terms of left[row][term] * right[column][term], in each group
//
// For an output or an input gradient, rows are the tiles of all samples, columns are the channels
// written and terms the channels read. For a weight gradient, rows and columns are channels and
// the terms are the tiles. Padding, boundary, stride, dilation and flips are all in how a tile is
// read or written.
#pragma once

#include "core/constants.h"
#include "core/problem.h"
#include "spectral/echoes.h"

namespace convkit {

// Spectral kernels count grid positions and tiles in 32 bits. The planner keeps padded sides below
// this, so that sums of a few positions fit, and the rows and terms of a correlation too.
constexpr int kMaxGridExtent = 1 << 29;

// The samples of one axis that fall in one tile.
struct Run {
  int first;     // index of the first
  int position;  // of the first, within the tile
  int count;
};

// How one axis of a tensor lies on the grid of the correlation, and how tiles cut it.
struct Comb {
  int64_t stride;  // elements between samples in memory
  int count;
  int step;     // sample i lies at grid position offset + i * step
  int offset;   // may be negative
  int tiles;    // tile t covers `span` positions from t * advance
  int advance;  // zero for a filter
  int span;
  // Those of a left operand count among its samples, and a load must find what they repeat. Those
  // of a result lie on the grid around it, and are added to the samples that they repeat.
  Echoes echoes{};

  CONVKIT_INLINE int position(int index) const { return offset + index * step; }
  CONVKIT_INLINE int extent() const { return (count - 1) * step + 1; }

  // The samples at grid positions [begin, end).
  CONVKIT_INLINE Run between(int begin, int end) const {
    const int first = multiples_below(begin - offset, step);
    const int stop = smaller(multiples_below(end - offset, step), count);
    if (stop <= first) return {0, 0, 0};
    return {first, offset + first * step - begin, stop - first};
  }

  CONVKIT_INLINE Run in_tile(int tile) const {
    return between(tile * advance, tile * advance + span);
  }

  // The positions from the first of a run's samples to its last.
  int span_of(const Run& run) const { return (run.count - 1) * step + 1; }

  // Where any of the tiles has samples; never empty.
  Span used() const {
    if (tiles > 1) return {0, span};
    const Run run = in_tile(0);
    return {run.position, larger(span_of(run), 1)};
  }
};

// The part of a tensor that one tile holds.
struct Window {
  int64_t offset;  // of its first sample, in elements
  int sample;
  Run y;
  Run x;
};

// For each group, a matrix of tiles.
struct TileSet {
  // Which index runs over the tiles of all samples. The other, or both, run over channels.
  enum class Tiled : int { kNeither, kMajor, kMinor };

  void* data;
  DType dtype;
  Tiled tiled;
  int64_t group_stride;
  int64_t major_stride;
  int64_t minor_stride;
  Comb y;
  Comb x;

  CONVKIT_INLINE bool has_echoes() const { return y.echoes.exist() || x.echoes.exist(); }

  // Of one sample within its plane. Only with kIsBounded may the set have echoes.
  template <bool kIsBounded>
  CONVKIT_INLINE int64_t offset_of(int row, int column) const {
    if constexpr (kIsBounded) {
      row = y.echoes.sample_of(row);
      column = x.echoes.sample_of(column);
    }
    return row * y.stride + column * x.stride;
  }

  // The offset of the plane that a window lies in.
  CONVKIT_INLINE int64_t plane_of(const Window& window) const {
    return window.offset - offset_of<false>(window.y.first, window.x.first);
  }

  CONVKIT_INLINE Window window(int64_t group, int64_t major, int64_t minor) const {
    auto sample = static_cast<int>(tiled == Tiled::kMajor   ? major
                                   : tiled == Tiled::kMinor ? minor
                                                            : 0);
    const Run columns = x.in_tile(take_digit(sample, x.tiles));
    const Run rows = y.in_tile(take_digit(sample, y.tiles));
    const int64_t plane = group * group_stride +
                          (tiled == Tiled::kMajor ? sample : major) * major_stride +
                          (tiled == Tiled::kMinor ? sample : minor) * minor_stride;
    return {plane + rows.first * y.stride + columns.first * x.stride, sample, rows, columns};
  }
};

// How many groups, rows, columns and terms: of a whole correlation, or of a chunk of one.
struct Extents {
  int64_t groups;
  int64_t rows;
  int64_t columns;
  int64_t terms;
};

// The taps of one axis that can meet the image. The others are dropped.
struct TapRange {
  int64_t first;
  int64_t count;
};

TapRange useful_taps(const Axis& axis);

// Whether this is a weight gradient with taps that the spectral engines leave unwritten.
inline bool has_dropped_taps(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const auto drops = [](const Axis& axis) { return useful_taps(axis).count < axis.kernel; };
  return problem.result == Role::kWeight &&
         (drops(geometry.z) || drops(geometry.y) || drops(geometry.x));
}

// A value for each column of each group.
struct Bias {
  const void* data;  // may be null
  DType dtype;
  int64_t columns;
};

// The terms of an output lie as its sets say, but for those of a volume (spectral/depth.h).
struct PlainTerms {
  // From the first term to this one, in elements.
  CONVKIT_INLINE static int64_t in_left(const TileSet& left, int term) {
    return term * left.minor_stride;
  }
  CONVKIT_INLINE static int64_t in_right(const TileSet& right, int term) {
    return term * right.minor_stride;
  }

  // From a result to the one so many slices on.
  CONVKIT_INLINE static int64_t to_later_slice(int /*slices*/) { return 0; }

  // Calls visit(lying, terms) for the result's own slice, and for those that are added to it.
  template <class Visit>
  CONVKIT_INLINE void for_repeats(const Span& terms, const Visit& visit) const {
    visit(*this, terms);
  }
};

struct Correlation {
  TileSet left;
  TileSet right;
  TileSet result;
  Extents extents;
  int64_t batch;
  Bias bias;

  // A weight gradient lets non-finite values spread; the other two keep them local.
  CONVKIT_INLINE bool is_weight_gradient() const { return left.tiled == TileSet::Tiled::kMinor; }

  bool is_bounded() const { return left.has_echoes() || result.has_echoes(); }

  // Whether each margin of the result lies in one tile with all that it repeats.
  bool folds_within_tiles() const;
};

// What tiles have to cover along one axis.
struct Coverage {
  int filter;  // extent of the useful taps: the smallest tile that works
  int result;  // extent of the results
  int whole;   // the smallest tile that holds all; padding on both sides shares its zeros

  // Zero if tiles of this size are too small.
  int tiles(int size) const {
    if (size < filter) return 0;
    return size >= whole ? 1 : ceil_div(result, size - filter + 1);
  }
};

// For an axis that has useful taps.
Coverage coverage(const Axis& axis, Role result);

// Whether the problem has a boundary that its correlation can hold as echoes.
bool has_echoes(const Problem& problem);

// Whether those would be the result's.
constexpr bool folds_margins(Role result, Boundary boundary) {
  return result == Role::kInput && boundary != Boundary::kZeros && boundary != Boundary::kCircular;
}
inline bool folds_margins(const Problem& problem) {
  return folds_margins(problem.result, problem.boundary);
}

// The rest is for a problem that is under zeros or has echoes.

// The adjoint of a circular convolution is a circular one, so there the margins are those of the
// output's gradient. All others are the input's.
Echoes echoes_of(const Problem& problem, const Axis& axis);

// With the margins as further samples.
Axis with_margins(const Problem& problem, const Axis& axis);

inline Coverage coverage(const Problem& problem, const Axis& axis) {
  return coverage(with_margins(problem, axis), problem.result);
}

Extents correlation_extents(const Problem& problem, int64_t tiles_per_image);

Correlation correlation_of(const Problem& problem, Tile tile);

}  // namespace convkit
