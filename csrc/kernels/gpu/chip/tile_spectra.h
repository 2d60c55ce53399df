// Whole spectra of chip tiles in the workspace, one after the other.
#pragma once

#include "gpu/chip/fused.h"

namespace convkit::gpu {

struct SpectraJob {
  TileSet set;
  TileBox box;
  int side;
  int slots;
  ReadySpectra spectra;
  ColumnTest test{};
  // Samples are screened for this, or for the spectra's own flags.
  int* flag_to_set = nullptr;
  int* flag_to_clear = nullptr;
  Bias bias{};      // of the inverse; all minors of a group have the same
  Echoes slices{};  // among the minors of a stack, or around those of its result
  TileOrigins origins{set};
  ChipLayout layout = ChipLayout::of(side, slots, false);
  Span used = set.x.used();

  bool is_bounded() const { return set.has_echoes() || slices.exist(); }
};

void launch_tile_transforms(const SpectraJob& job, Start start, const Queue& queue);
void launch_tile_inverses(const SpectraJob& job, const Queue& queue);

}  // namespace convkit::gpu
