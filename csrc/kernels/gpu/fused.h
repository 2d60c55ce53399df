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
  Span loads;
  Span stores;
  int slots;
  int share;  // the tiles of one workgroup
  int64_t shares;
  int64_t split_bytes;  // between the partial sums of a weight gradient

  FusedJob(const Correlation& work, const Plan& plan, int64_t tiles, int64_t tiles_per_workgroup)
      : correlation(work),
        layout(ChipLayout::of(plan.tile.width, plan.slots + 1, false)),
        loads(work.left.x.used()),
        stores(work.result.x.used()),
        slots(plan.slots),
        share(static_cast<int>(tiles_per_workgroup)),
        shares(ceil_div(tiles, tiles_per_workgroup)),
        split_bytes(0) {}

  LaunchShape shape(int side, int64_t outputs) const {
    return {outputs * shares, slots * side, fused_shared_bytes(side, slots, share)};
  }
};

template <int kSide>
struct FusedTables {
  TileStrides<kSide> left;
  TileStrides<kSide> right;
  TileStrides<kSide> result;

  CONVKIT_DEVICE static FusedTables& of(const FusedJob& job) {
    return *reinterpret_cast<FusedTables*>(shared_memory() + job.layout.bytes());
  }

  CONVKIT_DEVICE TileView* views() { return reinterpret_cast<TileView*>(this + 1); }

  // Set once a non-finite value has been loaded.
  CONVKIT_DEVICE int* flag(const FusedJob& job) {
    return reinterpret_cast<int*>(views() + 2 * (job.share + 1));
  }

  // All but the views.
  CONVKIT_DEVICE void fill(const FusedJob& job) {
    if (thread_index() >= kSide) return;
    left.fill(job.correlation.left, thread_index());
    right.fill(job.correlation.right, thread_index());
    result.fill(job.correlation.result, thread_index());
    if (thread_index() == 0) *flag(job) = 0;
  }
};

}  // namespace convkit::gpu
