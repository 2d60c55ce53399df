// The resources of staged tiles' kernels, and their workspace.
#pragma once

#include "core/workspace.h"
#include "gpu/chip/layout.h"

namespace convkit::gpu {

// Beyond this side too few tiles share a workgroup to write spectra in whole memory sectors.
constexpr int kLargestStagedTile = 96;
constexpr int kMostStagedSlots = 16;

constexpr int staged_threads(int side) {
  int slots = kMostStagedSlots;
  while (slots * side > chip_tile_threads(side)) slots /= 2;
  return round_up(slots * side, kWidestWavefront);
}

// A second workgroup computes while the first waits for memory. Longer lines leave it no registers.
constexpr int resident_strips(int side) {
  constexpr int kLargestPairedTile = 48;
  return side <= kLargestPairedTile ? 2 : 1;
}

constexpr int staged_shared_bytes(int side, int slots, bool is_bounded) {
  return ChipLayout::of(side, slots, true).bytes() + tile_table_bytes(side, slots, is_bounded);
}

// As the channels of a channels-last tensor are.
CONVKIT_INLINE bool has_interleaved_minors(const TileSet& set) {
  return set.minor_stride == 1 && set.tiled != TileSet::Tiled::kMinor;
}

// The spectra of one chunk in the workspace: for each frequency, one matrix for each group.
// Operands are planar, a row of real parts and then a row of imaginary parts, so that one real
// matrix product gives all four partial products. Results are interleaved.
struct StagedLayout {
  // A matrix for each group.
  struct Matrices {
    int64_t offset;     // bytes into the workspace
    int64_t row_pitch;  // the rest counts real values
    int64_t group_pitch;
    int64_t bin_pitch;
  };

  Matrices left;
  Matrices right;
  Matrices result;
  int64_t carries;  // laid out like the results; negative if there are none
  int64_t flag;
  int64_t bytes;

  StagedLayout(Tile tile, const Extents& chunk, const Extents& whole, DType type) {
    Sections sections;
    const auto add = [&](int64_t rows, int64_t row_length) {
      const int64_t row_pitch = round_up(row_length, kSectorBytes / element_bytes(type));
      const int64_t bin_pitch = chunk.groups * rows * row_pitch + kTransposePadding;
      return Matrices{sections.add(tile.odd_bins() * bin_pitch * element_bytes(type)), row_pitch,
                      rows * row_pitch, bin_pitch};
    };
    left = add(2 * chunk.rows, chunk.terms);
    right = add(2 * chunk.columns, chunk.terms);
    result = add(chunk.rows, 2 * chunk.columns);
    carries = needs_carries(whole, chunk) ? add(chunk.rows, 2 * chunk.columns).offset : -1;
    flag = sections.add(sizeof(int));
    bytes = sections.total();
  }
};

}  // namespace convkit::gpu
