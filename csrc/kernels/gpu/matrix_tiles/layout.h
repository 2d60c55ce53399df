// Sizes and layout, for the planner and the kernels.
//
// Along each axis a tile is folded about its middle into an even and an odd half. Those meet the
// cosines and the sines of the odd frequencies, so that a product has half the terms, and the
// spectrum is four real quarters. Sides count blocks of 16 in such a half.
#pragma once

#include <optional>

#include "gpu/matrix_tiles/algorithm.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {

constexpr int kFoldedSide = 32;  // the samples of one block of each half
constexpr int kQuarters = 4;
constexpr int kBlockBytes = 16 * 16 * sizeof(uint16_t);
constexpr int kMatrixTileThreads = 256;
// Each wavefront of a weight gradient folds one tile in a round, and fetches one for the next.
constexpr int kSumWavefronts = 4;
constexpr int kRoundPairs = kSumWavefronts / 2;
constexpr int kMostMatrixStride = 2;
// The channels that a result sums. Each takes a launch, so more are left to the wide tiles.
constexpr int kMostMatrixTerms = 2;
constexpr int kMostMatrixTiles = 256;  // of a workgroup

struct MatrixShape {
  int frequencies;
  int signal;
  int image;  // the results; for a weight gradient, the output's gradient

  constexpr int period() const { return frequencies * kFoldedSide; }
  static constexpr int tile_bytes(int side) { return kQuarters * side * side * kBlockBytes; }
  constexpr int pair_bytes() const { return tile_bytes(signal) + tile_bytes(image); }
  constexpr int basis_bytes(int side) const { return 2 * frequencies * side * kBlockBytes; }
  // A word for each root of unity: positions count halves, and so do frequencies.
  constexpr int roots() const { return 4 * period(); }
  constexpr int root_bytes() const { return roots() * static_cast<int>(sizeof(uint32_t)); }

  // The workgroups that a processor's registers hold.
  constexpr int resident() const { return frequencies > 2 ? 1 : 2; }
  constexpr int resident_for_weight() const { return frequencies > 2 ? 2 : signal > 1 ? 3 : 4; }
};

// Small planes; pieces of large ones; planes of up to 64 x 64.
constexpr MatrixShape kMatrixShapes[] = {{2, 1, 1}, {2, 2, 1}, {3, 2, 2}};
using MatrixShapeIndices = std::integer_sequence<int, 0, 1, 2>;

// Where the tiles of one tensor lie along an axis: place u of tile t, if below `limit`, is `step`
// times sample number start + t * advance + u.
struct WindowAxis {
  int stride;
  int count;
  int step;
  int start;
  int advance;
  int limit;
};

struct Windows {
  WindowAxis y;
  WindowAxis x;

  // The samples of a row that can move as one. A tensor without data counts as aligned.
  int width(const TileSet& set) const {
    if (x.stride != 1 || x.step != 1 || y.step != 1) return 1;
    const int64_t bits =
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(set.data) / sizeof(uint16_t)) |
        set.group_stride | set.major_stride | set.minor_stride | y.stride | x.count | x.start |
        x.advance | x.limit | packet_size(set.dtype);
    return static_cast<int>(bits & -bits);
  }
};

struct MatrixTiling {
  Correlation correlation;
  Windows signal;
  Windows image;
  // From the middle of an image's tile to that of the signal's, where the first tap joins them.
  int lag_y;
  int lag_x;

  const TileSet& image_set() const {
    return correlation.is_weight_gradient() ? correlation.right : correlation.result;
  }
  const TileSet& filter_set() const {
    return correlation.is_weight_gradient() ? correlation.result : correlation.right;
  }
  int64_t tiles() const {
    return correlation.batch * correlation.left.y.tiles * correlation.left.x.tiles;
  }
  int taps() const { return filter_set().y.count * filter_set().x.count; }

  // The workspace of a weight gradient. `data` may be null, to ask for its size.
  PartialSums partial_sums(const Problem& problem, int share, void* data) const {
    return PartialSums::of_useful_taps(data, problem.geometry, ceil_div(tiles(), share));
  }

  // What all shapes ask of a problem.
  static bool suits(const Search& search, int most_terms);
  // Nothing if the filter is too large for the shape.
  static std::optional<MatrixTiling> of(const Problem& problem, const MatrixShape& shape);
  // For a shape that the planner has offered.
  static MatrixTiling planned(const Problem& problem, const MatrixShape& shape);
};

// The taps of a filter lie below a row and beside a column of zeros. The pitch is odd, so that a
// column lies in all banks.
CONVKIT_INLINE int tap_pitch(const TileSet& filter) { return (filter.x.count + 1) | 1; }

// Of the taps as floats; later, of the sums of those above and to the left of each.
CONVKIT_INLINE int tap_bytes(const TileSet& filter) {
  return round_up((filter.y.count + 1) * tap_pitch(filter) * static_cast<int>(sizeof(float)),
                  kBlockBytes);
}

inline int filter_row_bytes(const MatrixShape& shape, const TileSet& filter) {
  return shape.basis_bytes(ceil_div(filter.y.count, kFoldedSide / 2));
}

// Byte offsets in shared memory, which starts with the roots of unity.
struct MatrixLayout {
  int basis;
  int inverse_basis;
  int spectrum;
  int taps;
  int sources;  // a tile for each wavefront; for a weight gradient, the pairs of two rounds
  int targets;  // likewise; at first, the filter's transformed rows
  int notes;    // two words for each wavefront
  int flag;
  int bytes;

  MatrixLayout(const MatrixShape& shape, const MatrixTiling& tiling, int wavefronts) {
    const TileSet& filter = tiling.filter_set();
    basis = shape.root_bytes();
    inverse_basis = basis + shape.basis_bytes(shape.signal);
    spectrum = taps = sources = inverse_basis + shape.basis_bytes(shape.image);
    if (tiling.correlation.is_weight_gradient()) {
      targets = notes = sources + 2 * kRoundPairs * shape.pair_bytes();
    } else {
      taps = spectrum + MatrixShape::tile_bytes(shape.frequencies);
      sources = taps + tap_bytes(filter);
      targets = sources + wavefronts * MatrixShape::tile_bytes(shape.signal);
      notes = targets + larger(wavefronts * MatrixShape::tile_bytes(shape.image),
                               filter_row_bytes(shape, filter));
    }
    flag = notes + 2 * wavefronts * static_cast<int>(sizeof(int));
    bytes = flag + static_cast<int>(sizeof(int));
  }
};

}  // namespace convkit::gpu
