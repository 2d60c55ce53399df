// The square tiles that fit a GPU's shared memory, and the resources that their kernels take.
//
// A tile of side N has N threads. Each holds one real column, or half of one complex row, in
// registers: N / 2 complex values either way, and the same transform.
#pragma once

#include "spectral/chunks.h"

namespace convkit::gpu {

using ChipTileSides = std::integer_sequence<int, 10, 12, 14, 16, 18, 20, 24, 28, 32, 36, 42, 48, 60,
                                            64, 72, 84, 96, 128>;
constexpr int kLargestChipTile = 128;

// A boundary takes up to six more kernels for each side.
using BoundedTileSides = std::integer_sequence<int, 20, 32, 48, 64, 72, 96, 128>;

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

// Where the slots take neighbouring channels, eight of them fill a memory sector. The smallest
// tiles then need more temporaries.
constexpr int channel_tile_threads(int side) {
  return clamped(chip_tile_threads(side), kSectorBytes / static_cast<int>(sizeof(float)) * side,
                 768);
}

// Bounds the table of tile addresses that a workgroup keeps in shared memory, and its sums.
constexpr int kMostTilesPerWorkgroup = kLongestPlainSum;
constexpr int kTileViewBytes = 32;
constexpr int kTileStridesBytes = 16;

// That a bit for each row takes, as a power of two.
CONVKIT_INLINE constexpr int row_words(int side) {
  return side <= kWordBits ? 1 : side <= 2 * kWordBits ? 2 : kLargestChipTile / kWordBits;
}

// Under a boundary, last in shared memory: where the rows of each slot's tile lie.
constexpr int row_table_bytes(int side, int slots) {
  return slots * side * static_cast<int>(sizeof(int));
}

// Of a kernel with one tensor: its strides, a view for each slot, and a flag.
constexpr int tile_table_bytes(int side, int slots, bool is_bounded) {
  return kTileStridesBytes + slots * kTileViewBytes +
         (is_bounded ? kVectorBytes + row_table_bytes(side, slots) : static_cast<int>(sizeof(int)));
}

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

}  // namespace convkit::gpu
