// Along the columns or the slices, in place. The outermost axis also takes the product.
#include "gpu/kept_spectra/sweeps.h"

namespace convkit::gpu {
namespace {

using Value = Complex<float>;

CONVKIT_KERNEL(kSweepThreads, kSweepWorkgroups)
sweep_columns(CONVKIT_PARAMETERS(ColumnSweep) sweep, int64_t /*first_workgroup*/) {
  if (!sweep.start()) return;
  const SweepLines& lines = sweep.lines;
  const ColumnStep step = sweep.step;
  const int own_line = thread_index() & (lines.count - 1);
  const int own_row = thread_index() >> exponent_of(lines.count);
  const int rows_at_once = kSweepThreads >> exponent_of(lines.count);
  // Those rows are whole blocks of the last pass.
  const int bytes_at_once = SweepLines::padded(rows_at_once) * static_cast<int>(sizeof(Value));
  const SharedAddress own_place =
      shared_start() + (own_line * lines.pitch + SweepLines::padded(own_row)) * sizeof(Value);
#pragma unroll 1
  for (auto tile = static_cast<int>(blockIdx.x); tile < sweep.tiles;
       tile += static_cast<int>(gridDim.x)) {
    int image = tile;
    const int first_column = sweep.by_tile.take_digit(image) * lines.count;
    const int matrix = sweep.by_matrix.take_digit(image);
    Value* const column = sweep.spectra + (image * sweep.image_pitch + matrix * sweep.matrix_pitch +
                                           first_column + own_line);
    SharedAddress place = own_place;
#pragma unroll 4
    for (int position = own_row; position < lines.length;
         position += rows_at_once, place += bytes_at_once) {
      const int row =
          position + sweep.before - (position + sweep.before >= lines.length ? lines.length : 0);
      const bool is_present = row < sweep.source.samples;
      copy_words<2>(place, column + (is_present ? row * sweep.width : 0), is_present);
    }
    close_copies();
    if (step >= ColumnStep::kFilter && thread_index() == 0)
      prefetch_run(sweep.kernel + int64_t{first_column} * lines.length,
                   lines.count * lines.length * static_cast<int>(sizeof(Value)));
    await_copies<0>();
    sweep.source.fill(lines);
    if (step == ColumnStep::kInvert) {
      __syncthreads();
    } else {
      lines.outer_passes<true>();
    }

    lines.for_last_blocks(lines.count, [&](const SweepLines::LastBlock& block) CONVKIT_FLATTENED {
      Value* const kernel =
          sweep.kernel + (int64_t{first_column + block.line} * lines.length + block.index);
      SweepLines::Bins bins;
      const auto for_each = [](const auto& body)
                                CONVKIT_FLATTENED { static_for<kLastRadix>(body); };
      if (step == ColumnStep::kInvert) {
        for_each([&](int i) CONVKIT_FLATTENED { bins[i] = block.first[i]; });
      } else {
        block.split(bins);
      }
      if (step == ColumnStep::kTransform)
        return for_each([&](int i) CONVKIT_FLATTENED { block.first[i] = bins[i]; });
      if (step == ColumnStep::kKeep)
        return for_each([&](int i) CONVKIT_FLATTENED { kernel[i * lines.blocks()] = bins[i]; });
      if (step != ColumnStep::kInvert) {
        const float sign = step == ColumnStep::kFilter ? -1 : 1;
        for_each([&](int i) CONVKIT_FLATTENED {
          const Value tap = kernel[i * lines.blocks()];
          bins[i] = bins[i] * Value{tap.re, sign * tap.im};
        });
      }
      block.merge(bins);
    });

    if (step == ColumnStep::kTransform || step == ColumnStep::kKeep) {
      __syncthreads();
    } else {
      lines.outer_passes<false>();
      sweep.target.fold(lines);
    }
    // A thread's next copies go to the places that it reads here.
    place = own_place;
#pragma unroll 4
    for (int row = own_row; row < sweep.target.samples; row += rows_at_once, place += bytes_at_once)
      column[row * sweep.width] = shared_at<Value>(place);
  }
}

}  // namespace

void launch_sweep(const ColumnSweep& sweep, const LaunchShape& shape, const Queue& queue) {
  launch(sweep_columns, shape, queue, sweep);
}

}  // namespace convkit::gpu
