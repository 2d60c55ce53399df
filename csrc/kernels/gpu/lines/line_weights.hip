// A weight gradient along lines. A team takes one filter through many segments, and each of its
// threads keeps the sums of one chunk of taps.
#include "core/running_sum.h"
#include "gpu/lines/teams.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

struct LineWeightJob {
  Problem problem;
  LineLayout layout;
  float* partial_sums;
  int segments;  // of a filter
  int splits;
  int workers;  // that share a chunk
  Divider by_bundle;
  Divider by_output;
  Divider by_segment;
  Divider by_row;
  Divider by_phase;
  Divider by_worker;
  Divider by_tap_row;
};

template <class Element>
CONVKIT_DEVICE void stage_segments(const LineWeightJob& job, int first_filter, int index) {
  const Problem& problem = job.problem;
  const LineLayout& layout = job.layout;
  int sample = index;
  const int segment = job.by_segment.take_digit(sample);
  const int row = job.by_row.take_digit(sample);
  const auto segment_of = [&](const Strided& tensor, int filter, int channel, int64_t length,
                              int origin) CONVKIT_FLATTENED {
    return Segment<Element>{static_cast<Element*>(tensor.data) + sample * tensor.outer +
                                channel * tensor.channel + row * tensor.row,
                            static_cast<int>(tensor.column),
                            filter < problem.geometry.filters() ? static_cast<int>(length) : 0,
                            origin};
  };
  auto* const shared = reinterpret_cast<float*>(shared_memory());

  const Seat of_input(layout, problem.input);
  int group = first_filter + of_input.line;
  job.by_output.take_digit(group);
  segment_of(problem.input, first_filter + of_input.line, group, problem.geometry.x.input,
             layout.first_source + segment * layout.segment_sources)
      .template stage<kSourceBatch>(layout.team, of_input.member, layout.span,
                                    shared + of_input.line * layout.pitch);

  const Seat of_output(layout, problem.output);
  const int filter = first_filter + of_output.line;
  segment_of(problem.output, filter, filter, problem.geometry.x.output, segment * layout.segment)
      .template stage<kLineResults>(
          layout.team, of_output.member, layout.segment,
          shared + layout.second_offset() + of_output.line * layout.second_pitch);
}

template <class Element>
CONVKIT_KERNEL(kLineThreads, kLineWeightWorkgroups)
direct_line_weights(CONVKIT_PARAMETERS(LineWeightJob) job, int64_t first_workgroup) {
  const LineLayout& layout = job.layout;
  int split = static_cast<int>(workgroup_index(first_workgroup));
  const int first_filter = job.by_bundle.take_digit(split) * layout.lines;
  const Seat seat(layout, job.problem.input);
  auto* const shared = reinterpret_cast<float*>(shared_memory());
  float* const inputs = shared + seat.line * layout.pitch;
  const float* const outputs = shared + layout.second_offset() + seat.line * layout.second_pitch;
  // The last chunk reads on past the span, for sums that are dropped.
  for (int at = layout.span + seat.member; at < layout.pitch; at += layout.team) inputs[at] = 0;

  int chunk = seat.member;
  const int worker = job.by_worker.take_digit(chunk);
  const int blocks = chunk < layout.chunks() ? layout.blocks : 0;
  const int tap_row = job.by_tap_row.take_digit(chunk);
  const float* const under_chunk = inputs + tap_row + chunk * kTapsAtOnce * layout.source_step;
  float totals[kTapsAtOnce] = {};
  float recent[kTapsAtOnce] = {};
#pragma unroll 1
  for (int index = split; index < job.segments; index += job.splits) {
    stage_segments<Element>(job, first_filter, index);
    __syncthreads();
#pragma unroll 1
    for (int block = worker; block < blocks; block += job.workers) {
      int first = block;
      const int phase = job.by_phase.take_digit(first);
      first *= kLineResults;
      float sums[kTapsAtOnce] = {};
      const auto multiply = [&](auto source_step, auto step) CONVKIT_FLATTENED {
        float factors[kLineResults];
        static_for<kLineResults>(
            [&](int i) CONVKIT_FLATTENED { factors[i] = outputs[(first + i) * step + phase]; });
        slide<kTapsAtOnce>(under_chunk + first * source_step + phase, source_step,
                           [&](int result, int tap, float source)
                               CONVKIT_FLATTENED { sums[tap] += factors[result] * source; });
      };
      if (layout.source_step == 1) {
        multiply(Constant<1>{}, Constant<1>{});
      } else {
        multiply(layout.source_step, layout.phases);
      }
      static_for<kTapsAtOnce>([&](int i) CONVKIT_FLATTENED { recent[i] += sums[i]; });
    }
    static_for<kTapsAtOnce>([&](int i) CONVKIT_FLATTENED { fold(totals[i], recent[i]); });
    __syncthreads();
  }

  static_for<kTapsAtOnce>(
      [&](int i) CONVKIT_FLATTENED { inputs[seat.member * kTapsAtOnce + i] = totals[i]; });
  __syncthreads();
  const int filter = first_filter + seat.line;
  const int64_t filters = job.problem.geometry.filters();
#pragma unroll 1
  for (int tap = seat.member; tap < layout.taps && filter < filters; tap += layout.team) {
    int place = tap;
    const int row = job.by_tap_row.take_digit(place);
    const float* const parts =
        inputs + (place / kTapsAtOnce * layout.tap_rows + row) * job.workers * kTapsAtOnce +
        place % kTapsAtOnce;
    // Two halves keep each plain sum short enough.
    static_assert(kLineThreads <= 2 * kLongestPlainSum);
    float even = 0;
    float odd = 0;
#pragma unroll 4
    for (int other = 0; other < job.workers; other += 2) {
      even += parts[other * kTapsAtOnce];
      odd += other + 1 < job.workers ? parts[(other + 1) * kTapsAtOnce] : 0;
    }
    job.partial_sums[(split * filters + filter) * layout.taps + tap] = even + odd;
  }
}

}  // namespace

void launch_line_weights(const Problem& problem, const LineLayout& layout, int64_t splits,
                         char* workspace, const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const int64_t bundles = ceil_div(geometry.filters(), layout.lines);
  const int workers = layout.team / layout.chunks();
  const LineWeightJob job{problem,
                          layout,
                          reinterpret_cast<float*>(workspace),
                          static_cast<int>(filter_segments(problem, layout)),
                          static_cast<int>(splits),
                          workers,
                          Divider(bundles),
                          Divider(geometry.outputs),
                          Divider(layout.segments),
                          Divider(geometry.y.output),
                          Divider(layout.phases),
                          Divider(workers),
                          Divider(layout.tap_rows)};
  with_element<float>(problem.dtype, [&](auto element) {
    launch(direct_line_weights<decltype(element)>,
           {bundles * splits, kLineThreads, layout.shared_bytes()}, queue, job);
  });
  add_partial_sums(problem, PartialSums::of_all_taps(workspace, geometry, splits), queue);
}

}  // namespace convkit::gpu
