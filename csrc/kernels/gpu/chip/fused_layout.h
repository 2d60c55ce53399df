// What the two fused algorithms share with their plans.
#pragma once

#include "core/workspace.h"
#include "gpu/chip/layout.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

// The operand that a launch of its own transforms into the workspace, as it is used most often.
enum class Ready { kNone, kLeft, kRight };

// Fused kernels have one more slot, for the filter or the running sum, unless they take channels.
constexpr ChipLayout fused_layout(int side, int slots, bool takes_channels) {
  return ChipLayout::of(side, takes_channels ? slots : slots + 1, takes_channels);
}

constexpr int loud_row_bytes(int side) {
  return side * row_words(side) * static_cast<int>(sizeof(uint32_t));
}

// Where wavefronts drift, one round's are still read while the next round's are written.
CONVKIT_INLINE constexpr int loud_row_sets(int side) {
  return side <= kLargestDriftingTile ? 2 : 1;
}

// After those: the strides of the three tensors, two views for each of their tiles and for one
// filter, a flag, and the loud rows of each slot's columns.
constexpr int fused_shared_bytes(int side, int slots, int64_t tiles, bool takes_channels = false) {
  return fused_layout(side, slots, takes_channels).bytes() + 3 * kTileStridesBytes +
         2 * static_cast<int>(tiles + 1) * kTileViewBytes + kVectorBytes +
         loud_row_sets(side) * slots * loud_row_bytes(side);
}

struct FusedConfig {
  int side;
  Ready ready;
  int slots;       // the tiles that a workgroup takes at a time
  int64_t share;   // and in all
  int64_t splits;  // workgroups that share one filter, or one sum
  // Each slot has a filter of its own, and a share of tiles.
  bool takes_channels = false;
  bool is_bounded = false;

  Tile tile() const { return {side, side}; }
  Choices choices() const {
    return choices_of(tile()) | Choices{{"slots", slots}, {"splits", splits}};
  }

  int filters() const { return takes_channels ? slots : 1; }
  // Of a workgroup, with its filters or its sum.
  int64_t items() const { return filters() * (share + 1); }
  // A second row table is the next round's.
  int shared_bytes() const {
    return fused_shared_bytes(side, slots, items() - 1, takes_channels) +
           (is_bounded ? 2 * row_table_bytes(side, slots) : 0);
  }
};

// Ready spectra take three more kernels for each side. Their images take many tiles, so a few
// sides are enough.
using ReadyTileSides = std::integer_sequence<int, 32, 64, 96, 128>;

// Those whose spectra can go to the workspace tile after tile: the ready ones, and a few more for
// the slices of volumes.
using StoredTileSides = std::integer_sequence<int, 32, 48, 60, 64, 72, 84, 96, 128>;

// The spectra that a fused kernel finds ready at the start of the workspace, and a flag and the
// loud rows of each.
struct ReadyLayout {
  TileBox box;
  int64_t flags = 0;
  int64_t loud_rows = 0;
  int64_t bytes = 0;

  ReadyLayout(Ready ready, const Extents& whole, Tile tile)
      : box(ready == Ready::kLeft ? left_box({{}, whole}) : right_box({{}, whole})) {
    if (ready == Ready::kNone) return;
    Sections sections;
    sections.add(box.count() * tile.odd_bins() * 2 * static_cast<int64_t>(sizeof(float)));
    flags = sections.add(box.count() * static_cast<int64_t>(sizeof(int)));
    loud_rows = sections.add(box.count() * loud_row_bytes(tile.width));
    bytes = sections.total();
  }
};

constexpr int spectra_shared_bytes(int side, int slots, bool is_bounded = false) {
  return ChipLayout::of(side, slots, false).bytes() + tile_table_bytes(side, slots, is_bounded);
}

}  // namespace convkit::gpu
