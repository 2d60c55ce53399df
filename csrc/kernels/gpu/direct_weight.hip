// A weight gradient as plain sums over pixels. A thread keeps a patch of taps for one pair of
// channels and walks down a column of the output; a workgroup then adds up its threads.
#include "common/gemm_layout.h"
#include "gpu/algorithms.h"
#include "gpu/platform.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kTaps = kTapPatch * kTapPatch;
constexpr int kPitch = kThreads + 1;

struct DirectWeightJob {
  Problem problem;
  PartialSums partial;
  int64_t pairs;
  int64_t lines_per_split;  // a line is one row of one sample
  // A workgroup's threads, fastest first; the rest go along lines.
  int pair_lanes;
  int column_lanes;
};

// A bit for each of a patch's taps along one axis that meets the image at `output`.
CONVKIT_DEVICE unsigned taps_inside(const Axis& axis, int64_t first_tap, int64_t output) {
  const int64_t first = output * axis.stride + first_tap * axis.dilation - axis.padding;
  unsigned bits = 0;
  static_for<kTapPatch>([&](int i) CONVKIT_FLATTENED {
    const bool inside =
        static_cast<uint64_t>(first + i * axis.dilation) < static_cast<uint64_t>(axis.input);
    bits |= inside && first_tap + i < axis.kernel ? 1U << i : 0;
  });
  return bits;
}

template <class Element>
CONVKIT_KERNEL(kThreads, sizeof(Element) == sizeof(double) ? 2 : 3)
direct_weight(CONVKIT_PARAMETERS(DirectWeightJob) job, int64_t first_workgroup) {
  using Real = Arithmetic<Element>;
  const Geometry& geometry = job.problem.geometry;
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  const Strided& input = job.problem.input;
  const Strided& output = job.problem.output;
  int64_t split = workgroup_index(first_workgroup);
  const int64_t first_x = take_digit(split, ceil_div(x.kernel, kTapPatch)) * kTapPatch;
  const int64_t first_y = take_digit(split, ceil_div(y.kernel, kTapPatch)) * kTapPatch;
  const int64_t first_pair =
      take_digit(split, multiples_below(job.pairs, job.pair_lanes)) * job.pair_lanes;
  int line_lane = thread_index();
  const int64_t pair = first_pair + take_digit(line_lane, job.pair_lanes);
  const int first_column = take_digit(line_lane, job.column_lanes);
  const int line_lanes = kThreads / (job.pair_lanes * job.column_lanes);

  int64_t output_channel = pair;
  const int64_t member = take_digit(output_channel, geometry.inputs);
  int64_t group = output_channel;
  take_digit(group, geometry.outputs);
  const int64_t lines_per_lane = multiples_below(job.lines_per_split, line_lanes);
  const int64_t first_line = split * job.lines_per_split + line_lane * lines_per_lane;
  const int64_t lines =
      smaller(smaller((split + 1) * job.lines_per_split, geometry.batch * y.output) - first_line,
              lines_per_lane);
  int64_t first_sample = first_line;
  const int64_t first_row = take_digit(first_sample, y.output);

  Real sums[kTaps] = {};
  for (int64_t column = first_column; column < x.output && pair < job.pairs;
       column += job.column_lanes) {
    const unsigned columns_inside = taps_inside(x, first_x, column);
    const Element* plane = static_cast<const Element*>(input.data) + first_sample * input.outer +
                           (group * geometry.inputs + member) * input.channel +
                           (first_y * y.dilation - y.padding) * input.row +
                           (column * x.stride + first_x * x.dilation - x.padding) * input.column;
    const Element* gradients = static_cast<const Element*>(output.data) +
                               first_sample * output.outer + output_channel * output.channel +
                               column * output.column;
    int64_t row = first_row;
#pragma unroll 1
    for (int64_t line = 0; line < lines; ++line) {
      const unsigned rows_inside = taps_inside(y, first_y, row);
      const Element* corner = plane + row * y.stride * input.row;
      Element values[kTaps] = {};
      static_for<kTapPatch>([&](int i) CONVKIT_FLATTENED {
        const unsigned inside = (rows_inside >> i & 1U) != 0 ? columns_inside : 0;
        static_for<kTapPatch>([&](int j) CONVKIT_FLATTENED {
          if ((inside >> j & 1U) != 0)
            values[i * kTapPatch + j] = corner[j * x.dilation * input.column];
        });
        corner += y.dilation * input.row;
      });
      const Real gradient = widen(gradients[row * output.row]);
      static_for<kTaps>([&](int tap)
                            CONVKIT_FLATTENED { sums[tap] += widen(values[tap]) * gradient; });
      if (++row == y.output) {
        row = 0;
        plane += input.outer;
        gradients += output.outer;
      }
    }
  }

  Real* const table = reinterpret_cast<Real*>(shared_memory());
  static_for<kTaps>([&](int tap)
                        CONVKIT_FLATTENED { table[tap * kPitch + thread_index()] = sums[tap]; });
  __syncthreads();
  for (int task = thread_index(); task < kTaps * job.pair_lanes; task += kThreads) {
    const int tap = task % kTaps;
    const int lane = task / kTaps;
    const int64_t tap_y = first_y + tap / kTapPatch;
    const int64_t tap_x = first_x + tap % kTapPatch;
    if (first_pair + lane >= job.pairs || tap_y >= y.kernel || tap_x >= x.kernel) continue;
    Real total = 0;
#pragma unroll 8
    for (int thread = lane; thread < kThreads; thread += job.pair_lanes)
      total += table[tap * kPitch + thread];
    static_cast<Real*>(
        job.partial.sums.data)[split * job.partial.split_stride +
                               ((first_pair + lane) * y.kernel + tap_y) * x.kernel + tap_x] = total;
  }
}

int lanes_for(int64_t count, int most) {
  int lanes = 1;
  while (lanes < count && lanes < most) lanes *= 2;
  return lanes;
}

}  // namespace

void run_direct_weight_gradient(const Problem& problem, const Plan& plan, char* workspace,
                                const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const int64_t pairs = geometry.groups * geometry.outputs * geometry.inputs;
  const int pair_lanes =
      problem.input.channels_last() ? lanes_for(pairs, queue.device.wavefront_size) : 1;
  const DirectWeightJob job{problem,
                            PartialSums::packed(workspace, geometry, plan.splits,
                                                {0, geometry.y.kernel}, {0, geometry.x.kernel}),
                            pairs,
                            ceil_div(geometry.batch * geometry.y.output, plan.splits),
                            pair_lanes,
                            lanes_for(geometry.x.output, kThreads / pair_lanes)};
  const int64_t workgroups = plan.splits * ceil_div(pairs, pair_lanes) *
                             ceil_div(geometry.y.kernel, kTapPatch) *
                             ceil_div(geometry.x.kernel, kTapPatch);
  const int shared_bytes = kTaps * kPitch * element_bytes(arithmetic_type(problem.dtype));
  with_any_element(problem.dtype, [&](auto element) {
    launch(direct_weight<decltype(element)>, {workgroups, kThreads, shared_bytes}, queue, job);
  });
  add_partial_sums(problem, job.partial, queue);
}

}  // namespace convkit::gpu
