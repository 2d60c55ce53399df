// A weight gradient as plain sums over pixels. A thread keeps a few taps, one below the other, for
// one pair of channels and walks down columns of the output; a workgroup then adds up its threads.
#include "core/running_sum.h"
#include "gpu/direct/algorithm.h"
#include "gpu/direct/column_piece.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = WeightLanes::kThreads;

struct DirectWeightJob {
  Problem problem;
  PartialSums partial;
  WeightLanes lanes;
  int64_t pairs;
  int64_t blocks_per_sample;  // of kDirectRows rows
  int64_t blocks_per_split;
  int64_t column_splits;  // that share the same blocks, and take their columns in turn
};

template <class Piece>
CONVKIT_KERNEL(kThreads, Piece::kResident)
direct_weight(CONVKIT_PARAMETERS(DirectWeightJob) job, int64_t first_workgroup) {
  using Element = typename Piece::Element;
  using Real = typename Piece::Real;
  using Index = typename Piece::Index;
  using Gradients = ColumnPiece<Element, 1, 1, Index>;
  constexpr int kTaps = Piece::kTaps;
  const Geometry& geometry = job.problem.geometry;
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  const Strided& input = job.problem.input;
  const Strided& output = job.problem.output;
  const WeightLanes& lanes = job.lanes;
  int block_lane = thread_index();
  const int pair_lane = take_digit(block_lane, lanes.pairs);
  const int tap_lane = take_digit(block_lane, lanes.taps);
  const int column_lane = take_digit(block_lane, lanes.columns);
  const int sharers = kThreads / (lanes.pairs * lanes.taps);  // threads with the same sums
  int64_t split = workgroup_index(first_workgroup);
  const int64_t tap_x =
      take_digit(split, multiples_below(x.kernel, lanes.taps)) * lanes.taps + tap_lane;
  const int64_t first_tap = take_digit(split, ceil_div(y.kernel, kTaps)) * kTaps;
  const int64_t pair =
      take_digit(split, multiples_below(job.pairs, lanes.pairs)) * lanes.pairs + pair_lane;
  const bool exists = pair < job.pairs && tap_x < x.kernel;

  int64_t output_channel = pair;
  const int64_t member = take_digit(output_channel, geometry.inputs);
  int64_t group = output_channel;
  take_digit(group, geometry.outputs);
  const int64_t blocks_per_lane = multiples_below(job.blocks_per_split, sharers / lanes.columns);
  int64_t row_split = split;
  const int64_t first_column =
      take_digit(row_split, job.column_splits) * lanes.columns + column_lane;
  int64_t first_sample = row_split * job.blocks_per_split + block_lane * blocks_per_lane;
  const auto index = [](int64_t value) CONVKIT_FLATTENED { return static_cast<Index>(value); };
  const int64_t blocks = smaller(
      smaller((row_split + 1) * job.blocks_per_split, geometry.batch * job.blocks_per_sample) -
          first_sample,
      blocks_per_lane);
  const Index first_row = index(take_digit(first_sample, job.blocks_per_sample)) * kDirectRows;
  const Index lead = index(first_tap * y.dilation - y.padding);
  const Index stride = Piece::kIsGeneral ? index(y.stride) : Piece::kStep;
  const Element* const planes = static_cast<const Element*>(input.data) +
                                first_sample * input.outer +
                                (group * geometry.inputs + member) * input.channel;
  const Element* const gradients = static_cast<const Element*>(output.data) +
                                   first_sample * output.outer + output_channel * output.channel;

  Real totals[kTaps] = {};
  Real recent[kTaps] = {};
#pragma unroll 1
  for (Index column = index(first_column); exists && column < index(x.output);
       column += index(lanes.columns * job.column_splits)) {
    const Index source = column * index(x.stride) + index(tap_x * x.dilation - x.padding);
    if (source < 0 || source >= index(x.input)) continue;
    const Element* values = planes + source * index(input.column);
    const Element* factors = gradients + column * index(output.column);
    Index row = first_row;
#pragma unroll 1
    for (int64_t block = 0; block < blocks; ++block) {
      const Index top = row * stride + lead;
      const Piece piece(values + top * index(input.row),
                        index(input.row) * (Piece::kIsGeneral ? stride : 1),
                        {top, stride, index(y.input)});
      const Gradients below(factors + row * index(output.row), index(output.row),
                            typename Gradients::Rows(index(y.output) - row));
      static_for<kTaps>([&](int k) CONVKIT_FLATTENED {
        static_for<kDirectRows>([&](int i) CONVKIT_FLATTENED {
          recent[k] += piece.values[i * Piece::kStep + k] * below.values[i];
        });
        fold(totals[k], recent[k]);
      });
      row += kDirectRows;
      if (row >= index(y.output)) {
        row = 0;
        values += input.outer;
        factors += output.outer;
      }
    }
  }

  // Sharers lie a whole number of (pairs, taps) apart, so halving the workgroup adds them up.
  Real* const table = reinterpret_cast<Real*>(shared_memory()) + thread_index();
#pragma unroll 1
  for (int half = kThreads / 2; half >= lanes.pairs * lanes.taps; half /= 2) {
    if (thread_index() >= half && thread_index() < 2 * half) {
      static_for<kTaps>([&](int k) CONVKIT_FLATTENED { table[k * kThreads] = totals[k]; });
    }
    __syncthreads();
    if (thread_index() < half)
      static_for<kTaps>([&](int k) CONVKIT_FLATTENED { totals[k] += table[k * kThreads + half]; });
  }
  if (!exists || thread_index() >= lanes.pairs * lanes.taps) return;
  Real* const sums = static_cast<Real*>(job.partial.sums.data) + split * job.partial.split_stride +
                     (pair * y.kernel + first_tap) * x.kernel + tap_x;
  static_for<kTaps>([&](int k) CONVKIT_FLATTENED {
    if (first_tap + k < y.kernel) sums[k * x.kernel] = totals[k];
  });
}

}  // namespace

void DirectWeight::run(const Problem& problem, const Config& config, char* workspace,
                       const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const int64_t blocks = ceil_div(geometry.y.output, kDirectRows);
  const DirectWeightJob job{problem,
                            PartialSums::of_all_taps(workspace, geometry, config.splits),
                            WeightLanes(problem, queue.device.wavefront_size),
                            geometry.filters(),
                            blocks,
                            ceil_div(geometry.batch * blocks, config.splits),
                            ceil_div(config.splits, geometry.batch * blocks)};
  with_column_piece(problem, [&](auto* piece) {
    using Piece = std::remove_pointer_t<decltype(piece)>;
    launch(direct_weight<Piece>,
           {config.splits * job.lanes.workgroups(problem), kThreads,
            Piece::kTaps * kThreads * sizeof(typename Piece::Real)},
           queue, job);
  });
  add_partial_sums(problem, job.partial, queue);
}

}  // namespace convkit::gpu
