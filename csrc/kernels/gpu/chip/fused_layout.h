// What the two fused algorithms share with their plans.
#pragma once

#include "core/workspace.h"
#include "gpu/chip/layout.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

// The operand that a launch of its own transforms into the workspace, as it is used most often.
enum class Ready { kNone, kLeft, kRight };

struct FusedConfig {
  int side;
  Ready ready;
  int slots;       // the tiles that a workgroup takes at a time
  int64_t share;   // and in all
  int64_t splits;  // workgroups that share one filter, or one sum

  Tile tile() const { return {side, side}; }
  Choices choices() const {
    return choices_of(tile()) | Choices{{"slots", slots}, {"splits", splits}};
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
  TileBox box;
  int64_t flags = 0;
  int64_t bytes = 0;

  ReadyLayout(Ready ready, const Extents& whole, Tile tile)
      : box(ready == Ready::kLeft ? left_box({{}, whole}) : right_box({{}, whole})) {
    if (ready == Ready::kNone) return;
    Sections sections;
    sections.add(box.count() * tile.odd_bins() * 2 * static_cast<int64_t>(sizeof(float)));
    flags = sections.add(box.count() * static_cast<int64_t>(sizeof(int)));
    bytes = sections.total();
  }
};

constexpr int ready_shared_bytes(int side, int slots) {
  return ChipLayout::of(side, slots, false).bytes() + kTileStridesBytes + slots * kTileViewBytes +
         static_cast<int>(sizeof(int));
}

}  // namespace convkit::gpu
