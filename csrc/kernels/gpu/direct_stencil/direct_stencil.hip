// An output or an input gradient of a small square filter over one channel. A thread keeps the
// filter in registers and slides it down a few neighbouring columns: each row that it loads goes
// into the sums of all the results that read it.
#include "gpu/direct_stencil/algorithm.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/source_order.h"
#include "gpu/shared/source_row.h"

namespace convkit::gpu {
namespace {

constexpr int kColumns = kStencilColumns;

// The planner sees that offsets fit 32 bits.
struct StencilJob {
  Problem problem;
  Strided taps;
  Divider by_channel;
  Divider by_member;
  Divider by_columns;
  Divider by_strip;
  int strip_rows;
  int top_padding;
  int left_padding;
};

template <class Element, int kTaps, bool kAligned>
CONVKIT_KERNEL(kStencilThreads, stencil_workgroups(kTaps))
direct_stencil(CONVKIT_PARAMETERS(StencilJob) job, int64_t first_workgroup) {
  const Problem& problem = job.problem;
  const Geometry& geometry = problem.geometry;
  const Strided& source = problem.source();
  const Strided& target = problem.target();
  const auto narrow_int = [](int64_t value) CONVKIT_FLATTENED { return static_cast<int>(value); };
  int sample = narrow_int(workgroup_index(first_workgroup)) * kStencilThreads + thread_index();
  int channel = target.channels_last() ? job.by_channel.take_digit(sample) : 0;
  const int x = job.by_columns.take_digit(sample) * kColumns;
  const int top = job.by_strip.take_digit(sample) * job.strip_rows;
  if (!target.channels_last()) channel = job.by_channel.take_digit(sample);
  if (sample >= geometry.batch) return;
  int group = channel;
  const int member = job.by_member.take_digit(group);

  const int height = narrow_int(problem.source_size(geometry.y));
  const int stop = smaller(top + job.strip_rows, narrow_int(problem.target_size(geometry.y)));
  const int columns = narrow_int(problem.target_size(geometry.x)) - x;
  // Row y of the source completes the results of row y - lag. Rows above it would add nothing.
  const int lag = kTaps - 1 - job.top_padding;
  int y = clamped(0, top - job.top_padding, top + lag);
  const Element* row = static_cast<const Element*>(source.data) + sample * source.outer +
                       group * source.channel + y * source.row +
                       (x - job.left_padding) * source.column;
  Element* results = static_cast<Element*>(target.data) + sample * target.outer +
                     channel * target.channel + (y - lag) * target.row + x * target.column;
  const int width = narrow_int(problem.source_size(geometry.x));
  SourceRow<Element, kTaps, kAligned> next(x - job.left_padding, width, narrow_int(source.column));
  next.load(row, y >= 0 && y < height);

  const Element* const first_tap = static_cast<const Element*>(job.taps.data) +
                                   group * problem.weight_group_stride() +
                                   member * problem.weight_target_stride();
  float taps[kTaps * kTaps];
  static_for<kTaps * kTaps>([&](int i) CONVKIT_FLATTENED {
    taps[i] = widen(
        first_tap[i / kTaps * narrow_int(job.taps.row) + i % kTaps * narrow_int(job.taps.column)]);
  });
  const float bias =
      problem.bias == nullptr ? 0 : widen(static_cast<const Element*>(problem.bias)[channel]);
  // sums[k] has the filter's first k + 1 rows.
  float sums[kTaps][kColumns];
  static_for<kTaps * kColumns>([&](int i)
                                   CONVKIT_FLATTENED { sums[i / kColumns][i % kColumns] = bias; });

  // One row in flight is too little to hide the memory's latency, so the cache is asked for more.
  constexpr int kRowsAhead = 5;
  const int last_row = smaller(stop + lag, height);
  // Neighbouring lanes take different columns, in case they are channels of the same pixels.
  const int ahead =
      (clamped(x - job.left_padding + kTaps / 2 + lane_index() % kColumns, 0, width - 1) -
       (x - job.left_padding)) *
      narrow_int(source.column);
  const auto fetch = [&](int index, const Element* first) CONVKIT_FLATTENED {
    if (index >= 0 && index < last_row) prefetch(first + ahead);
  };
  static_for<kRowsAhead - 2>(
      [&](int i) CONVKIT_FLATTENED { fetch(y + i + 2, row + (i + 2) * source.row); });

#pragma unroll 1
  for (; y < stop + lag; ++y, results += target.row) {
    float values[kColumns + kTaps - 1];
    static_for<kColumns + kTaps - 1>([&](int i) CONVKIT_FLATTENED { values[i] = next[i]; });
    row += source.row;
    fetch(y + kRowsAhead, row + (kRowsAhead - 1) * source.row);
    next.load(row, static_cast<unsigned>(y + 1) < static_cast<unsigned>(height));
    static_for<kTaps * kColumns>([&](int i) CONVKIT_FLATTENED {
      const int k = kTaps - 1 - i / kColumns;
      float sum = k == 0 ? bias : sums[larger(k - 1, 0)][i % kColumns];
      static_for<kTaps>(
          [&](int j) CONVKIT_FLATTENED { sum += values[i % kColumns + j] * taps[k * kTaps + j]; });
      sums[k][i % kColumns] = sum;
    });
    if (y - lag < top) continue;
    Values<Element, kColumns> done;
    static_for<kColumns>([&](int i) CONVKIT_FLATTENED { narrow(sums[kTaps - 1][i], done.at[i]); });
    if constexpr (kAligned) {
      store_whole(*reinterpret_cast<Values<Element, kColumns>*>(results), done);
    } else {
      static_for<kColumns>([&](int i) CONVKIT_FLATTENED {
        if (i < columns) results[i * narrow_int(target.column)] = done.at[i];
      });
    }
  }
}

template <class Element>
void launch_stencil(const StencilJob& job, int64_t threads, const Queue& queue) {
  const Problem& problem = job.problem;
  const bool is_aligned = has_aligned_column_groups(problem);
  with_constant(StencilSides{}, static_cast<int>(problem.geometry.x.kernel), [&](auto side) {
    constexpr int kTaps = decltype(side)::value;
    launch(
        is_aligned ? direct_stencil<Element, kTaps, true> : direct_stencil<Element, kTaps, false>,
        {ceil_div(threads, kStencilThreads), kStencilThreads}, queue, job);
  });
}

}  // namespace

void DirectStencil::run(const Problem& problem, const Config& config, char* /*workspace*/,
                        const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const int64_t channels = geometry.groups * problem.targets();
  const int64_t across = ceil_div(problem.target_size(geometry.x), kColumns);
  const int64_t strips = ceil_div(problem.target_size(geometry.y), config.rows);
  const StencilJob job{problem,
                       taps_in_source_order(problem),
                       Divider(channels),
                       Divider(problem.targets()),
                       Divider(across),
                       Divider(strips),
                       static_cast<int>(config.rows),
                       static_cast<int>(source_padding(problem, geometry.y)),
                       static_cast<int>(source_padding(problem, geometry.x))};
  with_element<float>(problem.dtype, [&](auto element) {
    launch_stencil<decltype(element)>(job, geometry.batch * channels * strips * across, queue);
  });
}

}  // namespace convkit::gpu
