// Along the rows: an inverse transform, a step on the pixels, and a transform.
#include "gpu/device/parameters.h"
#include "gpu/kept_spectra/pixels.h"

namespace convkit::gpu {
namespace {

using Value = Complex<float>;

// Those that the steps will load in several turns.
CONVKIT_DEVICE void prefetch_pixels(const RowSweep& sweep, int first_row, int rows) {
  if (sweep.step == PixelStep::kLoadTaps) return;
  const int width = sweep.width();
  const int bytes = rows * width * static_cast<int>(sizeof(float));
  if (sweep.first != nullptr) prefetch_run(sweep.first + first_row * width, bytes);
  if (sweep.second != nullptr && !sweep.shares_second)
    prefetch_run(sweep.second + first_row * width, bytes);
}

CONVKIT_KERNEL(kSweepThreads, kSweepWorkgroups)
sweep_rows(CONVKIT_PARAMETERS(RowSweep) parameters, int64_t /*first_workgroup*/) {
  const RowSweep& sweep = read_late(parameters);
  const SweepLines& lines = sweep.lines;
  const PixelStep step = sweep.step;
  const bool has_work = sweep.start();
  if (blockIdx.x == 0) {
    if (step == PixelStep::kLoadTaps && thread_index() < 2) sweep.troubles[thread_index()] = 0;
    if (thread_index() < sweep.fingerprint_count)
      sweep.kept_fingerprints[thread_index()] = sweep.fingerprints[thread_index()];
  }
  if (!has_work) return;
  int troubles = 0;
#pragma unroll 1
  for (auto tile = static_cast<int>(blockIdx.x); tile < sweep.tiles;
       tile += static_cast<int>(gridDim.x)) {
    const int first_row = tile * lines.count;
    const int rows = smaller(lines.count, sweep.rows - first_row);
    if (thread_index() == 0) prefetch_pixels(sweep, first_row, rows);
    __syncthreads();
    if (step >= PixelStep::kStore) {
      // Lines past the last row repeat it, so that they hold numbers.
      lines.for_last_blocks(lines.count, [&](const SweepLines::LastBlock& block) CONVKIT_FLATTENED {
        const Value* const first =
            RowPlace(sweep, first_row + smaller(block.line, rows - 1)).spectrum + block.index;
        SweepLines::Bins bins;
        static_for<kLastRadix>([&](int i)
                                   CONVKIT_FLATTENED { bins[i] = first[i * lines.blocks()]; });
        block.merge(bins);
      });
      lines.outer_passes<false>();
      sweep.margins.fold(lines);
    }
    if (step == PixelStep::kLoadTaps) {
      load_taps(sweep, first_row);
    } else {
      troubles |= step_pixels(sweep, first_row);
    }
    if (!sweep.transforms()) continue;
    sweep.margins.fill(lines);
    lines.outer_passes<true>();
    lines.for_last_blocks(rows, [&](const SweepLines::LastBlock& block) CONVKIT_FLATTENED {
      SweepLines::Bins bins;
      block.split(bins);
      Value* const first = RowPlace(sweep, first_row + block.line).spectrum + block.index;
      static_for<kLastRadix>([&](int i) CONVKIT_FLATTENED { first[i * lines.blocks()] = bins[i]; });
    });
  }
  if (sweep.troubles == nullptr || !any_lane(troubles != 0)) return;
  troubles = of_all_lanes(troubles, [](int a, int b) CONVKIT_FLATTENED { return a | b; });
  if (lane_index() == 0) atomicOr(sweep.troubles, troubles);
}

}  // namespace

void launch_sweep(const RowSweep& sweep, const LaunchShape& shape, const Queue& queue) {
  static_assert(kMostFingerprints <= kSweepThreads);
  launch(sweep_rows, shape, queue, sweep);
}

}  // namespace convkit::gpu
