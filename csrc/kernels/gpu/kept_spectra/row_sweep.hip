// Along the rows: an inverse transform, a step on the pixels, and a transform.
#include "gpu/device/parameters.h"
#include "gpu/kept_spectra/pixels.h"

namespace convkit::gpu {
namespace {

using LastBlock = SweepLines::LastBlock;

// Those that the steps will load in several turns.
CONVKIT_DEVICE void prefetch_pixels(const RowSweep& sweep, int tile) {
  if (sweep.step == PixelStep::kLoadTaps || thread_index() != 0) return;
  const int first = RowLine(sweep, tile, 0).row;
  const RowLine last(sweep, tile, sweep.lines.count - 1);
  const int rows = last.row - first + (sweep.is_real && last.has_second ? 2 : 1);
  const int bytes = rows * sweep.width() * static_cast<int>(sizeof(float));
  if (sweep.first != nullptr) prefetch_passing(sweep.first + first * sweep.width(), bytes);
  if (sweep.second != nullptr && !sweep.shares_second)
    prefetch_passing(sweep.second + first * sweep.width(), bytes);
}

// The last pass.
CONVKIT_DEVICE void invert(const RowSweep& sweep, int tile) {
  const SweepLines& lines = sweep.lines;
  if (sweep.is_real) {
    RealRows(sweep, tile).tangle();
    __syncthreads();
  }
  const ComplexRows rows(sweep, tile);
  lines.for_last_blocks(lines.count, [&](const LastBlock& block) CONVKIT_FLATTENED {
    SweepLines::Bins bins;
    if (sweep.is_real) {
      static_for<kLastRadix>([&](int i) CONVKIT_FLATTENED { bins[i] = block.first[i]; });
    } else {
      rows.load(block, bins);
    }
    block.merge(bins);
  });
}

CONVKIT_DEVICE void transform(const RowSweep& sweep, int tile) {
  const SweepLines& lines = sweep.lines;
  lines.outer_passes<true>(lines.count);
  const ComplexRows rows(sweep, tile);
  lines.for_last_blocks(lines.count, [&](const LastBlock& block) CONVKIT_FLATTENED {
    SweepLines::Bins bins;
    block.split(bins);
    if (sweep.is_real) {
      static_for<kLastRadix>([&](int i) CONVKIT_FLATTENED { block.first[i] = bins[i]; });
    } else {
      rows.store(block, bins);
    }
  });
  if (!sweep.is_real) return;
  __syncthreads();
  RealRows(sweep, tile).untangle();
}

// Returns the troubles that this thread has met.
CONVKIT_DEVICE int sweep_tile(const RowSweep& sweep, int tile) {
  const SweepLines& lines = sweep.lines;
  const bool inverts = sweep.step >= PixelStep::kStore;
  if (inverts) invert(sweep, tile);
  // Any sooner, it would hold up the tile's own loads.
  prefetch_pixels(sweep, tile);
  if (inverts) {
    lines.outer_passes<false>(lines.count);
    sweep.margins.fold(lines);
  }
  const int troubles = step_pixels(sweep, tile);
  if (sweep.transforms()) {
    sweep.margins.fill(lines);
    transform(sweep, tile);
  }
  return troubles;
}

CONVKIT_KERNEL(kSweepThreads, kSweepWorkgroups)
sweep_rows(CONVKIT_PARAMETERS(RowSweep) parameters, int64_t first_workgroup) {
  const RowSweep& sweep = read_late(parameters);
  const bool has_work = sweep.start();
  if (blockIdx.x == 0) {
    if (sweep.step == PixelStep::kLoadTaps && thread_index() < 2)
      sweep.troubles[thread_index()] = 0;
    if (thread_index() < sweep.fingerprint_count)
      sweep.kept_fingerprints[thread_index()] = sweep.fingerprints[thread_index()];
  }
  if (!has_work) return;
  int troubles = 0;
  sweep.for_own_tiles(first_workgroup, [&](int tile) CONVKIT_FLATTENED {
    troubles |= sweep_tile(read_late(parameters), tile);
  });
  if (sweep.goes_ahead) await_previous_launch();
  if (sweep.troubles == nullptr || !any_lane(troubles != 0)) return;
  troubles = of_all_lanes(troubles, [](int a, int b) CONVKIT_FLATTENED { return a | b; });
  if (lane_index() == 0) atomicOr(sweep.troubles, troubles);
}

}  // namespace

void launch_sweep(const RowSweep& sweep, const LaunchShape& shape, const Queue& queue) {
  static_assert(kMostFingerprints <= kFewestSweepThreads);
  launch(sweep_rows, shape, queue, sweep);
}

}  // namespace convkit::gpu
