// An output or an input gradient along lines. Each thread slides the taps over its own results.
#include "gpu/device/short_moves.h"
#include "gpu/lines/algorithm.h"
#include "gpu/lines/teams.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/samples.h"

namespace convkit::gpu {
namespace {

// The planner sees that lines and workgroups can be counted in 32 bits.
struct LineJob {
  Problem problem;
  LineLayout layout;
  bool channels_first;
  bool has_dense_pixels;  // a source line's channels lie side by side, without gaps
  int turns;              // the samples of one workgroup
  Divider by_segment;
  Divider by_channel;
  Divider by_row;
  Divider by_target;
  Divider by_phase;
  Divider by_tap_row;
};

struct Line {
  int sample;
  int channel;  // of the target
  int row;

  CONVKIT_DEVICE Line(const LineJob& job, int index) : sample(index) {
    channel = job.channels_first ? job.by_channel.take_digit(sample) : 0;
    row = job.by_row.take_digit(sample);
    if (!job.channels_first) channel = job.by_channel.take_digit(sample);
    sample *= job.turns;
  }

  template <class Element>
  CONVKIT_DEVICE Segment<Element> in(const Problem& problem, const Strided& tensor, int own_channel,
                                     int64_t length, int origin, int turn) const {
    return {static_cast<Element*>(tensor.data) + (sample + turn) * tensor.outer +
                own_channel * tensor.channel + row * tensor.row,
            static_cast<int>(tensor.column),
            sample + turn < problem.geometry.batch ? static_cast<int>(length) : 0, origin};
  }
};

CONVKIT_DEVICE int taps_in_row(const LineJob& job, int row) {
  int count = job.layout.taps - row + job.layout.tap_rows - 1;
  job.by_tap_row.take_digit(count);
  return count;
}

// Each row in the order of its sources.
CONVKIT_DEVICE void stage_taps(const LineJob& job, const void* filter, int member, float* table) {
#pragma unroll 1
  for (int tap = member; tap < job.layout.taps; tap += job.layout.team) {
    const float value =
        value_at<float>(filter, job.problem.weight_dtype(), tap * job.problem.weight.column);
    int place = tap;
    const int row = job.by_tap_row.take_digit(place);
    if (job.problem.transposed()) place = taps_in_row(job, row) - 1 - place;
    table[row * job.layout.tap_pitch + place] = value;
  }
}

// No tap is padded with zeros, which would spread NaNs.
template <class Step>
CONVKIT_DEVICE void correlate(const float* sources, Step step, const float* taps, int count,
                              float (&sums)[kLineResults]) {
  const auto take = [&](auto size) CONVKIT_FLATTENED {
    constexpr int kTaps = decltype(size)::value;
    constexpr int kPerLoad = smaller(kTaps, kVectorBytes / static_cast<int>(sizeof(float)));
    Values<float, kPerLoad> factors[kTaps / kPerLoad];
    static_for<kTaps / kPerLoad>([&](int i) CONVKIT_FLATTENED {
      factors[i] = reinterpret_cast<const Values<float, kPerLoad>*>(taps)[i];
    });
    slide<kTaps>(sources, step, [&](int result, int tap, float source) CONVKIT_FLATTENED {
      sums[result] += factors[tap / kPerLoad].at[tap % kPerLoad] * source;
    });
    taps += kTaps;
    sources += kTaps * step;
  };
#pragma unroll 1
  for (; count >= kTapsAtOnce; count -= kTapsAtOnce) take(Constant<kTapsAtOnce>{});
  if ((count & 4) != 0) take(Constant<4>{});
  if ((count & 2) != 0) take(Constant<2>{});
  if ((count & 1) != 0) take(Constant<1>{});
}

// For the whole workgroup. It ends with a barrier.
CONVKIT_DEVICE void replace_by_results(const LineJob& job, int member, const float* table,
                                       float bias, float* staged) {
  const LineLayout& layout = job.layout;
  int first = member;
  const int phase = job.by_phase.take_digit(first);
  first *= kLineResults;
  const bool has_results = member < layout.blocks;
  float sums[kLineResults];
  static_for<kLineResults>([&](int i) CONVKIT_FLATTENED { sums[i] = bias; });
  const int first_row = layout.upsamples ? phase : 0;
  const int stop_row = !has_results ? 0 : layout.upsamples ? phase + 1 : layout.tap_rows;
#pragma unroll 1
  for (int row = first_row; row < stop_row; ++row) {
    const int count = taps_in_row(job, row);
    const float* const sources = staged + first * layout.source_step +
                                 (layout.upsamples ? layout.row_taps - count : phase + row);
    with_step(layout.source_step, [&](auto step) CONVKIT_FLATTENED {
      correlate(sources, step, table + row * layout.tap_pitch, count, sums);
    });
  }
  __syncthreads();
  if (has_results) {
    with_step(layout.phases, [&](auto step) CONVKIT_FLATTENED {
      float* const results = staged + first * step + phase;
      static_for<kLineResults>([&](int i) CONVKIT_FLATTENED { results[i * step] = sums[i]; });
    });
  }
  __syncthreads();
}

// The workgroups of a segment read scraps of the same pixels, so each asks for a run of them.
template <class Element>
CONVKIT_DEVICE void prefetch_pixels(const LineJob& job, int sample, int segment,
                                    int first_channel) {
  const Problem& problem = job.problem;
  const Strided& source = problem.source();
  if (sample >= problem.geometry.batch) return;
  const int origin = job.layout.first_source + segment * job.layout.segment_sources;
  const int first = larger(origin, 0);
  const int pixels =
      smaller(origin + job.layout.span, static_cast<int>(problem.source_size(problem.geometry.x))) -
      first;
  const int channels = smaller(job.layout.lines, static_cast<int>(source.column) - first_channel);
  prefetch_run(static_cast<const Element*>(source.data) + sample * source.outer +
                   first * source.column + int64_t{first_channel} * pixels,
               channels * pixels * static_cast<int>(sizeof(Element)));
}

template <class Element>
CONVKIT_KERNEL(kLineThreads, kLineWorkgroups)
direct_lines(CONVKIT_PARAMETERS(LineJob) job, int64_t first_workgroup) {
  const Problem& problem = job.problem;
  const LineLayout& layout = job.layout;
  const Axis& axis = problem.geometry.x;
  int first_line = static_cast<int>(workgroup_index(first_workgroup));
  const int segment = job.by_segment.take_digit(first_line);
  first_line *= layout.lines;
  auto* const shared = reinterpret_cast<float*>(shared_memory());

  const Seat seat(layout, problem.source());
  const Line line(job, first_line + seat.line);
  float* const staged = shared + seat.line * layout.pitch;
  float* const table = shared + layout.second_offset() + seat.line * layout.second_pitch;
  int group = line.channel;
  const int target = job.by_target.take_digit(group);
  const DType tap_type = problem.weight_dtype();
  const void* const filter = advanced(
      problem.weight.data,
      group * problem.weight_group_stride() + target * problem.weight_target_stride(), tap_type);
  prefetch(
      advanced(filter, smaller(seat.member, layout.taps - 1) * problem.weight.column, tap_type));
  const float bias =
      problem.bias == nullptr ? 0 : widen(static_cast<const Element*>(problem.bias)[line.channel]);
  const Seat writer(layout, problem.target());
  const Line written(job, first_line + writer.line);
#pragma unroll 1
  for (int turn = 0; turn < job.turns; ++turn) {
    if (turn > 0) __syncthreads();
    line.in<Element>(problem, problem.source(), group, problem.source_size(axis),
                     layout.first_source + segment * layout.segment_sources, turn)
        .template stage<kSourceBatch>(layout.team, unhoisted(seat.member), layout.span, staged);
    if (turn == 0) stage_taps(job, filter, seat.member, table);
    __syncthreads();
    if (job.has_dense_pixels && thread_index() == 0 && turn + 1 < job.turns)
      prefetch_pixels<Element>(job, line.sample + turn + 1, segment, group);
    replace_by_results(job, unhoisted(seat.member), table, bias, staged);
    written
        .in<Element>(problem, problem.target(), written.channel, problem.target_size(axis),
                     layout.first_target + segment * layout.segment, turn)
        .store(layout.team, unhoisted(writer.member), layout.segment,
               shared + writer.line * layout.pitch);
  }
}

}  // namespace

void DirectLines::run(const Problem& given, const Config& config, char* workspace,
                      const Queue& queue) {
  const Problem problem = along_rows(given);
  const LineLayout layout(problem, config.team);
  if (problem.result == Role::kWeight)
    return launch_line_weights(problem, layout, config.splits, workspace, queue);
  const Geometry& geometry = problem.geometry;
  const int64_t channels = geometry.groups * problem.targets();
  const LineJob job{problem,
                    layout,
                    problem.source().channel == 1 || problem.target().channel == 1,
                    problem.source().channels_last() &&
                        problem.source().column == geometry.groups && geometry.y.input == 1 &&
                        problem.targets() == 1,
                    static_cast<int>(ceil_div(geometry.batch, config.splits)),
                    Divider(layout.segments),
                    Divider(channels),
                    Divider(geometry.y.input),
                    Divider(problem.targets()),
                    Divider(layout.phases),
                    Divider(layout.tap_rows)};
  const int64_t bundles = ceil_div(config.splits * channels * geometry.y.input, layout.lines);
  with_element<float>(problem.dtype, [&](auto element) {
    launch(direct_lines<decltype(element)>,
           {bundles * layout.segments, kLineThreads, layout.shared_bytes()}, queue, job);
  });
}

}  // namespace convkit::gpu
