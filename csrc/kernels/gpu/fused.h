// What the two fused kernels share: their parameters and the tables after their spectra.
#pragma once

#include "gpu/algorithms.h"
#include "gpu/non_finite.h"
#include "gpu/tile_fft.h"

namespace convkit::gpu {

// Where shared memory holds few tiles, a lower bound on the threads leaves each more registers.
constexpr int fused_threads(int side) {
  constexpr int kWidestWavefront = 64;
  int slots = chip_tile_threads(side) / side;
  while (slots > 1 && fused_shared_bytes(side, slots, 1) > kSharedBytesCeiling) --slots;
  return round_up(slots * side, kWidestWavefront);
}

struct FusedJob {
  Correlation correlation;
  ChipLayout layout;
  ColumnShare loads;
  ColumnShare stores;
  int slots;
  int share;  // the tiles of one workgroup
  int64_t shares;
  int64_t split_bytes;  // between the partial sums of a weight gradient

  FusedJob(const Correlation& work, const Plan& plan, int64_t tiles, int64_t tiles_per_workgroup)
      : correlation(work),
        layout(ChipLayout::of(plan.tile.width, plan.slots + 1, false)),
        loads(ColumnShare::of(work.left.x)),
        stores(ColumnShare::of(work.result.x)),
        slots(plan.slots),
        share(static_cast<int>(tiles_per_workgroup)),
        shares(ceil_div(tiles, tiles_per_workgroup)),
        split_bytes(0) {}

  LaunchShape shape(int side, int64_t outputs) const {
    return {outputs * shares, slots * side, fused_shared_bytes(side, slots, share)};
  }

  CONVKIT_DEVICE TileView* views() const {
    return reinterpret_cast<TileView*>(shared_memory() + layout.bytes());
  }

  // Set once a non-finite value has been loaded.
  CONVKIT_DEVICE int* flag() const { return reinterpret_cast<int*>(views() + 2 * (share + 1)); }
};

}  // namespace convkit::gpu
