// An output or an input gradient as a sum over the taps that reach each result. It serves layers
// with few channels in a group, which are bound by memory, and it takes any problem at all.
#include "common/gemm_layout.h"
#include "gpu/algorithms.h"
#include "gpu/platform.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

constexpr int kRows = kDirectRows;

// Sums this long are added to the total, which keeps the rounding error of huge kernels down.
constexpr int kTermsPerSubtotal = 256;

struct DirectJob {
  Problem problem;
  Phases y;
  Phases x;
  int64_t strip_cells;  // of one thread
  int64_t strips;
};

// The terms of one phase and cell whose sources lie in [0, size).
struct Terms {
  int64_t first;
  int64_t stop;

  CONVKIT_DEVICE Terms(const Phases& phases, int64_t taps, int64_t source, int64_t size) {
    const bool rises = phases.source_step > 0;
    const int64_t step = rises ? phases.source_step : -phases.source_step;
    first = multiples_below(rises ? -source : source + 1 - size, step);
    stop = smaller(multiples_below(rises ? size - source : source + 1, step), taps);
  }
};

template <class Element>
CONVKIT_KERNEL(kThreads, sizeof(Element) == sizeof(double) ? 2 : 4)
direct(CONVKIT_PARAMETERS(DirectJob) job, int64_t first_workgroup) {
  using Real = Arithmetic<Element>;
  const Problem& problem = job.problem;
  const Geometry& geometry = problem.geometry;
  const Strided& source = problem.source();
  const Strided& target = problem.target();
  const int64_t channels = geometry.groups * problem.targets();
  int64_t sample = workgroup_index(first_workgroup) * kThreads + thread_index();
  int64_t channel = target.channels_last() ? take_digit(sample, channels) : 0;
  const int64_t column = take_digit(sample, problem.target_size(geometry.x));
  const int64_t phase_y = take_digit(sample, job.y.period);
  const int64_t first_cell = take_digit(sample, job.strips) * job.strip_cells;
  if (!target.channels_last()) channel = take_digit(sample, channels);
  if (sample >= geometry.batch) return;

  int64_t group = channel;
  const int64_t member = take_digit(group, problem.targets());
  int64_t cell_x = column;
  const Phases::Phase x = job.x.at(take_digit(cell_x, job.x.period));
  const Phases::Phase y = job.y.at(phase_y);
  const int64_t source_x = x.first_source + cell_x * job.x.cell_step;
  const Terms across(job.x, x.taps, source_x, problem.source_size(geometry.x));
  const auto taps_x = static_cast<int>(across.stop - across.first);
  const Element* const image = static_cast<const Element*>(source.data) + sample * source.outer +
                               group * problem.sources() * source.channel +
                               (source_x + across.first * job.x.source_step) * source.column;
  const Element* const weights =
      static_cast<const Element*>(problem.weight.data) + group * problem.weight_group_stride() +
      member * problem.weight_target_stride() + y.first_tap * problem.weight.row +
      (x.first_tap + across.first * job.x.tap_step) * problem.weight.column;
  Element* const results = static_cast<Element*>(target.data) + sample * target.outer +
                           channel * target.channel + phase_y * target.row + column * target.column;
  const Real bias =
      problem.bias == nullptr ? 0 : widen(static_cast<const Element*>(problem.bias)[channel]);
  const int64_t height = problem.source_size(geometry.y);
  const int64_t stop_cell =
      smaller(first_cell + job.strip_cells,
              multiples_below(problem.target_size(geometry.y) - phase_y, job.y.period));
  const int64_t down = job.y.cell_step * source.row;

  for (int64_t cell = first_cell; cell < stop_cell; cell += kRows) {
    Real totals[kRows];
    Real sums[kRows] = {};
    static_for<kRows>([&](int i) CONVKIT_FLATTENED { totals[i] = bias; });
    int terms = 0;
#pragma unroll 1
    for (int tap_y = 0; tap_y < y.taps; ++tap_y) {
      const int64_t top = y.first_source + cell * job.y.cell_step + tap_y * job.y.source_step;
      unsigned present = (1U << kRows) - 1;
      if (top < 0 || top + (kRows - 1) * job.y.cell_step >= height) {
        present = 0;
#pragma unroll 1
        for (int i = 0; i < kRows; ++i) {
          present |=
              static_cast<uint64_t>(top + i * job.y.cell_step) < static_cast<uint64_t>(height)
                  ? 1U << i
                  : 0;
        }
        if (present == 0) continue;
      }
#pragma unroll 1
      for (int64_t from = 0; from < problem.sources(); ++from) {
        const Element* value = image + top * source.row + from * source.channel;
        const Element* weight = weights + tap_y * job.y.tap_step * problem.weight.row +
                                from * problem.weight_source_stride();
#pragma unroll 1
        for (int tap_x = 0; tap_x < taps_x; ++tap_x) {
          Element values[kRows] = {};
          static_for<kRows>([&](int i) CONVKIT_FLATTENED {
            if ((present >> i & 1U) != 0) values[i] = value[i * down];
          });
          const Real factor = widen(*weight);
          static_for<kRows>([&](int i) CONVKIT_FLATTENED { sums[i] += widen(values[i]) * factor; });
          value += job.x.source_step * source.column;
          weight += job.x.tap_step * problem.weight.column;
        }
        terms += taps_x;
        if (terms < kTermsPerSubtotal) continue;
        terms = 0;
        static_for<kRows>([&](int i) CONVKIT_FLATTENED {
          totals[i] += sums[i];
          sums[i] = 0;
        });
      }
    }
    Element* result = results + cell * job.y.period * target.row;
    const auto rows = static_cast<int>(stop_cell - cell);
    static_for<kRows>([&](int i) CONVKIT_FLATTENED {
      if (i < rows) narrow(totals[i] + sums[i], *result);
      result += job.y.period * target.row;
    });
  }
}

}  // namespace

void run_direct(const Problem& problem, const Plan& /*plan*/, char* /*workspace*/,
                const Queue& queue) {
  // Long strips spread a thread's index arithmetic, for as long as there are threads enough.
  constexpr int64_t kLongestStrip = 8 * kRows;
  constexpr int64_t kThreadsPerProcessor = 8 * kMaxWorkgroupSize;
  const Geometry& geometry = problem.geometry;
  DirectJob job{problem, phases_of(geometry.y, problem.transposed()),
                phases_of(geometry.x, problem.transposed()), 0, 0};
  const int64_t columns = geometry.batch * geometry.groups * problem.targets() * job.y.period *
                          problem.target_size(geometry.x);
  const int64_t strip =
      clamped(columns * job.y.cells / (kThreadsPerProcessor * queue.device.processors), kRows,
              kLongestStrip);
  job.strip_cells = round_up(even_piece(job.y.cells, strip), kRows);
  job.strips = ceil_div(job.y.cells, job.strip_cells);
  with_any_element(problem.dtype, [&](auto element) {
    launch(direct<decltype(element)>, {ceil_div(columns * job.strips, kThreads), kThreads}, queue,
           job);
  });
}

}  // namespace convkit::gpu
