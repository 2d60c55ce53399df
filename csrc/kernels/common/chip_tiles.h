// The square tiles that fit a GPU's shared memory, and the resources that their kernels take.
//
// A tile of side N has N threads. Each holds one real column, or half of one complex row, in
// registers: N / 2 complex values either way, and the same transform.
#pragma once

#include "common/chunks.h"
#include "common/plan.h"

namespace convkit {

using ChipTileSides = std::integer_sequence<int, 10, 12, 14, 16, 18, 20, 24, 28, 32, 36, 42, 48, 60,
                                            64, 72, 84, 96, 128>;
constexpr int kLargestChipTile = 128;

// Beyond this side too few tiles share a workgroup to write spectra in whole memory sectors.
constexpr int kLargestStagedTile = 96;
constexpr int kMostStagedSlots = 16;

// Beyond this side the column pass and the row pass share one copy of the transform's code.
constexpr int kLargestUnrolledTile = 96;

// Up to this side, wavefronts go on from their stores to their next loads without a barrier. The
// code of larger tiles is fetched faster while they stay together.
constexpr int kLargestDriftingTile = 32;

constexpr int kWidestWavefront = 64;

// The threads that fit a register file of 64 Ki words when each holds `side` values and some
// 40 to 100 words of temporaries.
constexpr int chip_tile_threads(int side) {
  return side <= 24   ? kMaxWorkgroupSize
         : side <= 36 ? 768
         : side <= 84 ? 512
         : side <= 96 ? 384
                      : 256;
}

// Bounds the table of tile addresses that a workgroup keeps in shared memory, and its sums.
constexpr int kMostTilesPerWorkgroup = kLongestPlainSum;
constexpr int kTileViewBytes = 32;
constexpr int kTileStridesBytes = 16;

// Shared memory serves this many complex values at once.
constexpr int kComplexBanks = 16;

// Where the spectra of a workgroup's tiles lie in shared memory, in complex values. The left and
// right halves of all rows are kept apart. Odd pitches, and halves that lie half the banks apart,
// keep both the column pass and the row pass free of bank conflicts.
struct ChipLayout {
  int slot_pitch;
  int half_pitch;

  CONVKIT_INLINE static constexpr int row_pitch(int side) { return side / 2 | 1; }

  // `across_slots`: neighbouring threads take the same row of neighbouring slots.
  static constexpr ChipLayout of(int side, int slots, bool across_slots) {
    const int slot_pitch = side / 2 * row_pitch(side) | (across_slots ? 1 : 0);
    return {slot_pitch, round_up(slots * slot_pitch, kComplexBanks) + kComplexBanks / 2};
  }

  CONVKIT_INLINE constexpr int bytes() const {
    return 2 * half_pitch * 2 * static_cast<int>(sizeof(float));
  }
};

// Fused kernels have one more slot, for the filter or the running sum; then the strides of the
// three tensors, two views for each of their tiles and for that slot, and a flag.
constexpr int fused_shared_bytes(int side, int slots, int64_t tiles) {
  return ChipLayout::of(side, slots + 1, false).bytes() + 3 * kTileStridesBytes +
         2 * static_cast<int>(tiles + 1) * kTileViewBytes + static_cast<int>(sizeof(int));
}

// Ready spectra take three more kernels for each side. Their images take many tiles, so a few
// sides are enough.
using ReadyTileSides = std::integer_sequence<int, 32, 64, 96, 128>;

// The spectra that a fused kernel finds ready at the start of the workspace, and a flag for each.
struct ReadyLayout {
  bool is_left;
  TileBox box;
  int64_t flags;
  int64_t bytes;

  // fused_tiles keeps its filter anyway.
  ReadyLayout(Algorithm algorithm, const Extents& whole, int side)
      : is_left(algorithm == Algorithm::kFusedTiles || whole.columns > whole.rows),
        box(is_left ? left_box({{}, whole}) : right_box({{}, whole})) {
    Sections sections;
    sections.add(box.count() * side * side * static_cast<int64_t>(sizeof(float)));
    flags = sections.add(box.count() * static_cast<int64_t>(sizeof(int)));
    bytes = sections.total();
  }
};

constexpr int ready_shared_bytes(int side, int slots) {
  return ChipLayout::of(side, slots, false).bytes() + kTileStridesBytes + slots * kTileViewBytes +
         static_cast<int>(sizeof(int));
}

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

constexpr int staged_shared_bytes(int side, int slots) {
  return ChipLayout::of(side, slots, true).bytes() + kTileStridesBytes + slots * kTileViewBytes;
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
      return Matrices{sections.add(tile.area() / 2 * bin_pitch * element_bytes(type)), row_pitch,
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

}  // namespace convkit
