// Weight gradients. A thread keeps 2 x 2 taps that lie a stride apart. Each value of the input that
// it loads meets the gradients of its own cell and of the three before it.
#include "core/running_sum.h"
#include "gpu/decimation/shared_sums.h"
#include "gpu/decimation/vectors.h"

namespace convkit::gpu {
namespace {

constexpr int kTaps = kTapPair * kTapPair;

struct GradientJob {
  Problem problem;
  PixelSteps input;
  PixelSteps output;
  float* partial_sums;
  int sharers;
  int places;
  int split_places;
  Divider by_lane;
  Divider by_phase;
  Divider by_column;
  Divider by_strip;
  Divider by_block;
  Divider by_phase_block;
  Divider by_row_phase;
  Divider by_pair_across;
  Divider by_pair_down;
};

struct FirstTap {
  int channel;
  int row;
  int column;
};

template <class Element, int kWidth>
CONVKIT_DEVICE void add_place(const GradientJob& job, const FirstTap& tap, int sample,
                              float (&sums)[kTaps][kWidth]) {
  constexpr int kRows = gradient_rows(kWidth);
  const Axis& down = job.problem.geometry.y;
  const Axis& across = job.problem.geometry.x;
  const auto stride = static_cast<int>(down.stride);
  const int x = job.by_column.take_digit(sample);
  const int y = job.by_strip.take_digit(sample) * kRows;
  const int top = y * stride + tap.row - static_cast<int>(down.padding);
  const int column =
      x * static_cast<int>(across.stride) + tap.column - static_cast<int>(across.padding);
  if (!is_within(column, static_cast<int>(across.input))) return;
  const Element* const inputs =
      job.input.at<Element>(job.problem.input.data, sample, tap.channel, top, column);
  ChannelVector<Element, kWidth> values[kRows];
  static_for<kRows>([&](int i) CONVKIT_FLATTENED {
    values[i].load(inputs, i, stride * job.input.row,
                   is_within(top + i * stride, static_cast<int>(down.input)));
  });
  ChannelVector<Element, kWidth> gradients[kTapPair][kRows + 1];
  static_for<kTapPair>([&](int back) CONVKIT_FLATTENED {
    const Element* const first =
        job.output.at<Element>(job.problem.output.data, sample, tap.channel, y - 1, x - back);
    const int rows =
        is_within(x - back, static_cast<int>(across.output)) ? static_cast<int>(down.output) : 0;
    static_for<kRows + 1>([&](int i) CONVKIT_FLATTENED {
      gradients[back][i].load(first, i, job.output.row, is_within(y - 1 + i, rows));
    });
  });
  static_for<kRows>([&](int i) CONVKIT_FLATTENED {
    static_for<kTaps * kWidth>([&](int j) CONVKIT_FLATTENED {
      const int own = j / kWidth;
      sums[own][j % kWidth] +=
          values[i][j % kWidth] * gradients[own % kTapPair][i + 1 - own / kTapPair][j % kWidth];
    });
  });
}

template <class Element, int kWidth>
CONVKIT_KERNEL(kDecimationThreads, decimation_workgroups(kWidth))
decimation_weight(CONVKIT_PARAMETERS(GradientJob) job, int64_t first_workgroup) {
  const Geometry& geometry = job.problem.geometry;
  const auto lanes = static_cast<int>(job.by_lane.divisor);
  const auto phases = static_cast<int>(job.by_phase.divisor);
  const auto stride_y = static_cast<int>(geometry.y.stride);
  const auto stride_x = static_cast<int>(geometry.x.stride);
  int sharer = thread_index();
  auto split = static_cast<int>(workgroup_index(first_workgroup));
  const int lane = job.by_lane.take_small_digit(sharer);
  const int phase =
      job.by_phase_block.take_digit(split) * phases + job.by_phase.take_small_digit(sharer);
  FirstTap tap{0, job.by_row_phase.take_digit(split), phase};
  tap.column += job.by_pair_across.take_digit(split) * kTapPair * stride_x;
  tap.row += job.by_pair_down.take_digit(split) * kTapPair * stride_y;
  tap.channel = (job.by_block.take_digit(split) * lanes + lane) * kWidth;
  const bool exists =
      both(sharer < job.sharers, both(phase < stride_x, tap.channel < geometry.groups));

  float totals[kTaps][kWidth] = {};
  float recent[kTaps][kWidth] = {};
  const int end = exists ? smaller((split + 1) * job.split_places, job.places) : 0;
#pragma unroll 1
  for (int place = split * job.split_places + sharer; place < end;) {
#pragma unroll 1
    for (int turn = 0; turn < kLongestPlainSum / 2 / gradient_rows(kWidth) && place < end;
         ++turn, place += job.sharers)
      add_place<Element>(job, tap, place, recent);
    static_for<kTaps * kWidth>([&](int i) CONVKIT_FLATTENED {
      fold(totals[i / kWidth][i % kWidth], recent[i / kWidth][i % kWidth]);
    });
  }

  add_up_sharers<kDecimationThreads>(totals, sharer, job.sharers, lanes * phases);
  if (!exists || sharer > 0) return;
  const auto rows = static_cast<int>(geometry.y.kernel);
  const auto columns = static_cast<int>(geometry.x.kernel);
  float* const sums = job.partial_sums + (split * geometry.groups + tap.channel) * rows * columns;
  static_for<kTaps * kWidth>([&](int i) CONVKIT_FLATTENED {
    const int row = tap.row + i / kWidth / kTapPair * stride_y;
    const int column = tap.column + i / kWidth % kTapPair * stride_x;
    if (row < rows && column < columns)
      sums[(i % kWidth * rows + row) * columns + column] = totals[i / kWidth][i % kWidth];
  });
}

}  // namespace

void DecimationWeight::run(const Problem& problem, const Config& config, char* workspace,
                           const Queue& queue) {
  const PhaseGrid grid(problem);
  const GradientJob job{problem,
                        PixelSteps(problem.input),
                        PixelSteps(problem.output),
                        reinterpret_cast<float*>(workspace),
                        grid.sharers,
                        static_cast<int>(grid.places),
                        static_cast<int>(ceil_div(grid.places, config.splits)),
                        Divider(grid.lanes),
                        Divider(grid.phases),
                        Divider(grid.columns),
                        Divider(grid.strips),
                        Divider(grid.blocks),
                        Divider(grid.phase_blocks),
                        Divider(grid.row_phases),
                        Divider(grid.pairs_across),
                        Divider(grid.pairs_down)};
  with_vector(problem.dtype, grid.width, [&](auto element, auto width) {
    constexpr int kWidth = decltype(width)::value;
    launch(decimation_weight<decltype(element), kWidth>,
           {grid.workgroups(config.splits), kDecimationThreads,
            kTaps * kWidth * kDecimationThreads * sizeof(float)},
           queue, job);
  });
  add_partial_sums(problem, PartialSums::of_all_taps(workspace, problem.geometry, config.splits),
                   queue);
}

}  // namespace convkit::gpu
