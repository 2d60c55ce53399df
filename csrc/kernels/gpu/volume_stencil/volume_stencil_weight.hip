// A weight gradient. A thread keeps the sums of one slice of a filter and walks down a strip of the
// input. Each row that it loads meets the last few rows of the output's gradient, which it keeps.
#include "gpu/shared/divider.h"
#include "gpu/shared/source_row.h"
#include "gpu/volume_stencil/algorithm.h"

namespace convkit::gpu {
namespace {

constexpr int kColumns = kStencilColumns;
// Odd, so that the sums of different taps lie in different banks.
constexpr int kTablePitch = kStencilThreads + 1;

// The planner sees that offsets fit 32 bits.
struct GradientJob {
  Problem problem;
  PartialSums partial;
  int strip_rows;
  int channel_lanes;
  int channel_blocks;
  Divider by_columns;
  Divider by_strip;
  Divider by_slice;
  Divider by_member;
};

CONVKIT_DEVICE int narrow_int(int64_t value) { return static_cast<int>(value); }

template <class Element, int kTaps, bool kAligned>
CONVKIT_DEVICE void add_strip(const GradientJob& job, int channel, int tap_slice, int strip,
                              float (&sums)[kTaps * kTaps]) {
  const Geometry& geometry = job.problem.geometry;
  const Strided& input = job.problem.input;
  const Strided& output = job.problem.output;
  int sample = strip;
  const int x = job.by_columns.take_digit(sample) * kColumns;
  const int top = job.by_strip.take_digit(sample) * job.strip_rows;
  const int z = job.by_slice.take_digit(sample);
  const int slice = z + tap_slice - narrow_int(geometry.z.padding);
  if (sample >= geometry.batch || slice < 0 || slice >= geometry.z.input) return;
  int group = channel;
  job.by_member.take_digit(group);

  const int left = x - narrow_int(geometry.x.padding);
  const Element* samples = static_cast<const Element*>(input.data) + sample * input.outer +
                           group * input.channel + slice * input.slice + top * input.row +
                           left * input.column;
  // Tap k of an input row meets the gradient's row that lies k above its `below`.
  int below = top + narrow_int(geometry.y.padding) - (kTaps - 1);
  const Element* gradients = static_cast<const Element*>(output.data) + sample * output.outer +
                             channel * output.channel + z * output.slice + below * output.row +
                             x * output.column;
  SourceRow<Element, kTaps, kAligned> next_samples(left, narrow_int(geometry.x.input),
                                                   narrow_int(input.column));
  SourceRow<Element, 1, kAligned> next_gradients(x, narrow_int(geometry.x.output),
                                                 narrow_int(output.column));
  const auto load_gradients = [&]() CONVKIT_FLATTENED {
    next_gradients.load(gradients, below >= 0 && below < narrow_int(geometry.y.output));
    gradients += output.row;
    ++below;
  };
  float kept[kTaps][kColumns] = {};
  const auto keep_gradients = [&]() CONVKIT_FLATTENED {
    static_for<kTaps * kColumns>([&](int i) CONVKIT_FLATTENED {
      const int k = kTaps - 1 - i / kColumns;
      kept[k][i % kColumns] =
          k == 0 ? next_gradients[i % kColumns] : kept[larger(k - 1, 0)][i % kColumns];
    });
  };
  static_for<kTaps - 1>([&](int /*row*/) CONVKIT_FLATTENED {
    load_gradients();
    keep_gradients();
  });
  load_gradients();
  next_samples.load(samples, true);

#pragma unroll 1
  for (int rows = smaller(job.strip_rows, narrow_int(geometry.y.input) - top); rows > 0; --rows) {
    float values[kColumns + kTaps - 1];
    static_for<kColumns + kTaps - 1>([&](int i) CONVKIT_FLATTENED { values[i] = next_samples[i]; });
    keep_gradients();
    samples += input.row;
    next_samples.load(samples, rows > 1);
    load_gradients();
    static_for<kTaps * kTaps>([&](int tap) CONVKIT_FLATTENED {
      static_for<kColumns>([&](int i) CONVKIT_FLATTENED {
        sums[tap] += values[i + tap % kTaps] * kept[tap / kTaps][i];
      });
    });
  }
}

template <class Element, int kTaps, bool kAligned>
CONVKIT_KERNEL(kStencilThreads, volume_stencil_workgroups(kTaps))
volume_stencil_weight(CONVKIT_PARAMETERS(GradientJob) job, int64_t first_workgroup) {
  const Geometry& geometry = job.problem.geometry;
  const int lane_bits = exponent_of(job.channel_lanes);
  const int sharers = kStencilThreads >> lane_bits;
  // The workgroups that read the same strips follow one another.
  int64_t split = workgroup_index(first_workgroup);
  const int tap_slice = narrow_int(take_digit(split, geometry.z.kernel));
  const int first_channel = narrow_int(take_digit(split, job.channel_blocks)) << lane_bits;
  const int channels = narrow_int(geometry.filters());
  float sums[kTaps * kTaps] = {};
  if (const int channel = first_channel + (thread_index() & (job.channel_lanes - 1));
      channel < channels) {
    add_strip<Element, kTaps, kAligned>(
        job, channel, tap_slice, narrow_int(split) * sharers + (thread_index() >> lane_bits), sums);
  }

  float* const table = reinterpret_cast<float*>(shared_memory());
  static_for<kTaps * kTaps>(
      [&](int tap) CONVKIT_FLATTENED { table[tap * kTablePitch + thread_index()] = sums[tap]; });
  __syncthreads();
#pragma unroll 1
  for (int item = thread_index(); item < kTaps * kTaps << lane_bits; item += kStencilThreads) {
    const int tap = item % (kTaps * kTaps);
    const int lane = item / (kTaps * kTaps);
    if (first_channel + lane >= channels) return;
    constexpr int kChains = 4;  // the fewest sharers
    const float* const parts = table + tap * kTablePitch + lane;
    float chains[kChains] = {};
#pragma unroll 1
    for (int sharer = 0; sharer < sharers; sharer += kChains) {
      static_for<kChains>([&](int i)
                              CONVKIT_FLATTENED { chains[i] += parts[(sharer + i) << lane_bits]; });
    }
    const Strided& partial = job.partial.sums;
    static_cast<float*>(
        partial.data)[split * job.partial.split_stride + (first_channel + lane) * partial.outer +
                      tap_slice * partial.channel + tap] =
        (chains[0] + chains[1]) + (chains[2] + chains[3]);
  }
}

}  // namespace

void VolumeStencilWeight::run(const Problem& problem, const Config& /*config*/, char* workspace,
                              const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const GradientStrips strips(problem);
  const GradientJob job{problem,
                        strips.partial_sums(problem, workspace),
                        strips.rows,
                        strips.channel_lanes,
                        static_cast<int>(strips.channel_blocks),
                        Divider(strips.across),
                        Divider(strips.down),
                        Divider(geometry.z.output),
                        Divider(geometry.outputs)};
  const bool is_aligned = has_aligned_column_groups(problem);
  with_element<float>(problem.dtype, [&](auto element) {
    using Element = decltype(element);
    with_constant(StencilSides{}, static_cast<int>(geometry.x.kernel), [&](auto side) {
      constexpr int kTaps = decltype(side)::value;
      launch(is_aligned ? volume_stencil_weight<Element, kTaps, true>
                        : volume_stencil_weight<Element, kTaps, false>,
             {strips.workgroups(problem), kStencilThreads,
              kTaps * kTaps * kTablePitch * sizeof(float)},
             queue, job);
    });
  });
  add_partial_sums(GradientStrips::as_image(problem), job.partial, queue);
}

}  // namespace convkit::gpu
