// Sizes and layout of the tiles that a workgroup shares.
//
// It has a wavefront for each block of the frequencies along x, which takes that block along y and
// back. Before and after that, some of them take a stripe each: the rows of one block of the folded
// tile, which are 16 above its middle and their mirror images below.
#pragma once

#include "gpu/matrix_tiles/layout.h"

namespace convkit::gpu {

// Planes of up to 64, for sums of channels; of up to 96; pieces of larger ones; planes of up to
// 128.
constexpr MatrixShape kWideShapes[] = {{3, 2, 2}, {4, 3, 3}, {4, 4, 4}, {5, 4, 4}};
using WideShapeIndices = std::integer_sequence<int, 0, 1, 2, 3>;

// Each of these rounds a sum of 16 bits anew.
constexpr int kMostWideTerms = 8;
constexpr int kMostWidePairs = 16;  // of a workgroup

// The workgroups that a processor's registers hold.
constexpr int wide_resident(const MatrixShape& shape) {
  return shape.frequencies > 4 ? 2 : shape.frequencies > 3 ? 3 : 5;
}

// Odd in packets, which spreads the rows over the banks.
constexpr int stripe_pitch(int side) {
  return side * kFoldedSide * static_cast<int>(sizeof(uint16_t)) + kVectorBytes;
}

// Whether a weight gradient has this shape, for some filter. On the smallest, a wavefront
// by itself is faster.
constexpr bool has_wide_sums(const MatrixShape& shape, int shared_bytes) {
  return shape.signal > 2 && shape.root_bytes() + shape.basis_bytes(shape.signal + 2) +
                                     shape.signal * kFoldedSide * stripe_pitch(shape.signal) <
                                 shared_bytes;
}

// Byte offsets in shared memory, which starts with the roots of unity.
struct WideLayout {
  int stripe_bytes;
  int basis;
  int tap_basis;  // along y, for a weight gradient
  // Of a weight gradient, inverted along y; or the stripes of a sum over several channels.
  int totals;
  int first_buffer;
  // It takes the results and their spectra, or the output's gradient. It may be the first.
  int second_buffer;
  int exponents;  // of the stripes
  int flag;
  int bytes;

  WideLayout(const MatrixShape& shape, const MatrixTiling& tiling, int buffers) {
    const bool is_weight = tiling.correlation.is_weight_gradient();
    const int tap_rows = is_weight ? filter_row_bytes(shape, tiling.filter_set()) : 0;
    stripe_bytes = larger(kFoldedSide * stripe_pitch(shape.signal),
                          is_weight ? 0 : kQuarters * shape.frequencies * kBlockBytes);
    const int buffer = shape.signal * stripe_bytes;
    basis = shape.root_bytes();
    tap_basis = basis + shape.basis_bytes(shape.signal);
    totals = tap_basis + tap_rows;
    first_buffer =
        totals + (!is_weight && tiling.correlation.extents.terms > 1 ? buffer : tap_rows);
    second_buffer = first_buffer + (buffers - 1) * buffer;
    exponents = second_buffer + buffer;
    flag = exponents + shape.signal * static_cast<int>(sizeof(int));
    bytes = flag + static_cast<int>(sizeof(int));
  }
};

// A launch of its own prepares the filters. Byte offsets in its shared memory, and in a filter's
// record in the workspace, which starts with the spectrum.
struct WideFilterLayout {
  static constexpr int kThreads = 512;

  int taps;
  int rows;
  int notes;
  int shared_bytes;
  int sums;
  int exponent;
  int record_bytes;

  WideFilterLayout(const MatrixShape& shape, const TileSet& filter)
      : taps(shape.root_bytes()),
        rows(taps + tap_bytes(filter)),
        notes(rows + filter_row_bytes(shape, filter)),
        shared_bytes(notes + kBlockBytes),
        sums(MatrixShape::tile_bytes(shape.frequencies)),
        exponent(sums + tap_bytes(filter)),
        record_bytes(exponent + kWorkspaceAlignment) {}
};

void launch_wide_sums(const Problem& problem, const MatrixTiling& tiling,
                      const WideMatrixTiles::Config& config, char* workspace, const Queue& queue);

}  // namespace convkit::gpu
