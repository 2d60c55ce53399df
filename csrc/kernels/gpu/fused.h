// What the two fused kernels share: their parameters and the tables after their spectra.
#pragma once

#include "gpu/algorithms.h"
#include "gpu/non_finite.h"
#include "gpu/tile_fft.h"

namespace convkit::gpu {

// Where shared memory holds few tiles, a lower bound on the threads leaves each more registers.
constexpr int fused_threads(int side) {
  int slots = chip_tile_threads(side) / side;
  while (slots > 1 && fused_shared_bytes(side, slots, 1) > kSharedBytesCeiling) --slots;
  return round_up(slots * side, kWidestWavefront);
}

// Each holds bin 0 of all its lines, then bin 1, and so on.
struct ReadySpectra {
  Complex<float>* data;  // null if both operands are transformed in the fused kernel
  int* flags;            // whether a non-finite sample was met; null if those may spread
  bool is_left;
  int64_t bytes;

  template <int kSide>
  CONVKIT_DEVICE Complex<float>* of(int64_t tile) const {
    return data + tile * (kSide * kSide / 2);
  }

  // Each of a tile's kSide threads asks the cache for its share.
  template <int kSide>
  CONVKIT_DEVICE void fetch(int64_t tile, int line) const {
    constexpr int kValuesPerFetch = kFetchBytes / sizeof(Complex<float>);
    static_for<kSide / 2 / kValuesPerFetch>([&](int i) CONVKIT_FLATTENED {
      prefetch(of<kSide>(tile) + (i * kSide + line) * kValuesPerFetch);
    });
  }

  // Sets `flag` if one of `count` tiles has its own set.
  CONVKIT_DEVICE void pass_on_flags(int64_t first, int count, int* flag) const {
    for (int i = thread_index(); flags != nullptr && i < count; i += workgroup_size()) {
      if (flags[first + i] != 0) atomicOr(flag, 1);
    }
  }
};

// Launches their transforms, if the plan has any.
ReadySpectra make_spectra(const Correlation& correlation, const Plan& plan, char* workspace,
                          const Queue& queue);

struct FusedJob {
  Correlation correlation;
  ReadySpectra ready;
  ChipLayout layout;
  Span loads;
  Span stores;
  int slots;
  int share;  // the tiles of one workgroup
  int64_t shares;
  int64_t split_bytes;  // between the partial sums of a weight gradient

  FusedJob(const Correlation& work, const ReadySpectra& spectra, const Plan& plan, int64_t tiles,
           int64_t tiles_per_workgroup)
      : correlation(work),
        ready(spectra),
        layout(ChipLayout::of(plan.tile.width, plan.slots + 1, false)),
        loads((spectra.is_left ? work.right : work.left).x.used()),
        stores(work.result.x.used()),
        slots(plan.slots),
        share(static_cast<int>(tiles_per_workgroup)),
        shares(ceil_div(tiles, tiles_per_workgroup)),
        split_bytes(0) {}

  LaunchShape shape(int side, int64_t outputs) const {
    return {outputs * shares, slots * side, fused_shared_bytes(side, slots, share)};
  }
};

struct FusedTables {
  TileStrides left;
  TileStrides right;
  TileStrides result;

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
    if (thread_index() != 0) return;
    left = TileStrides::of(job.correlation.left);
    right = TileStrides::of(job.correlation.right);
    result = TileStrides::of(job.correlation.result);
    *flag(job) = 0;
  }
};

}  // namespace convkit::gpu
