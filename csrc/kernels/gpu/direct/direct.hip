// An output or an input gradient as a sum over the taps that reach each result. It serves layers
// with few channels in a group, which are bound by memory, and it takes any problem at all.
#include "core/running_sum.h"
#include "gpu/direct/algorithm.h"
#include "gpu/direct/column_piece.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

constexpr int kRows = kDirectRows;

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

template <class Piece>
CONVKIT_KERNEL(kThreads, Piece::kResident)
direct(CONVKIT_PARAMETERS(DirectJob) job, int64_t first_workgroup) {
  using Element = typename Piece::Element;
  using Real = typename Piece::Real;
  using Index = typename Piece::Index;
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
  // Taps are taken in the order of their rows, which for a transposed layer is backwards.
  const int64_t first_term = job.y.source_step > 0 ? 0 : y.taps - 1;
  const int direction = job.y.source_step > 0 ? 1 : -1;
  const Element* const image = static_cast<const Element*>(source.data) + sample * source.outer +
                               group * problem.sources() * source.channel +
                               (source_x + across.first * job.x.source_step) * source.column;
  const Element* const weights =
      static_cast<const Element*>(problem.weight.data) + group * problem.weight_group_stride() +
      member * problem.weight_target_stride() +
      (y.first_tap + first_term * job.y.tap_step) * problem.weight.row +
      (x.first_tap + across.first * job.x.tap_step) * problem.weight.column;
  Element* const results = static_cast<Element*>(target.data) + sample * target.outer +
                           channel * target.channel + phase_y * target.row + column * target.column;
  const Real bias =
      problem.bias == nullptr ? 0 : widen(static_cast<const Element*>(problem.bias)[channel]);
  const auto index = [](int64_t value) CONVKIT_FLATTENED { return static_cast<Index>(value); };
  const Index stop_cell =
      index(smaller(first_cell + job.strip_cells,
                    multiples_below(problem.target_size(geometry.y) - phase_y, job.y.period)));
  const Index first_row = index(y.first_source + first_term * job.y.source_step);
  const Index cell_step = Piece::kIsGeneral ? index(job.y.cell_step) : Piece::kStep;
  const Index row_step = Piece::kIsGeneral ? index(job.y.source_step * direction) : 1;
  const Index pitch = index(source.row) * (Piece::kIsGeneral ? cell_step : 1);
  const Index weight_down = index(job.y.tap_step) * index(problem.weight.row) * direction;
  const Index result_down = index(job.y.period) * index(target.row);
  const auto taps_y = static_cast<int>(y.taps);

#pragma unroll 1
  for (Index cell = index(first_cell); cell < stop_cell; cell += kRows) {
    Real totals[kRows];
    Real sums[kRows] = {};
    int pieces = 0;
    static_for<kRows>([&](int i) CONVKIT_FLATTENED { totals[i] = bias; });
#pragma unroll 1
    for (int tap_y = 0; tap_y < taps_y; tap_y += Piece::kTaps) {
      const Index top = first_row + cell * cell_step + tap_y * row_step;
      const typename Piece::Rows rows(top, cell_step, index(problem.source_size(geometry.y)));
      if (rows.bits == 0) continue;
      const Element* plane = image + top * index(source.row);
      const Element* filter = weights + tap_y * weight_down;
#pragma unroll 1
      for (int from = 0; from < static_cast<int>(problem.sources()); ++from) {
        const Element* values = plane;
        const Element* taps = filter;
#pragma unroll 1
        for (int tap_x = 0; tap_x < taps_x; ++tap_x) {
          const Piece piece(values, pitch, rows);
          Element factors[Piece::kTaps] = {};
          static_for<Piece::kTaps>([&](int k) CONVKIT_FLATTENED {
            if (k == 0 || tap_y + k < taps_y) factors[k] = taps[k * weight_down];
          });
          static_for<Piece::kTaps>([&](int k) CONVKIT_FLATTENED {
            if (k > 0 && tap_y + k >= taps_y) return;  // zero times NaN would spread it
            static_for<kRows>([&](int i) CONVKIT_FLATTENED {
              sums[i] += piece.values[i * Piece::kStep + k] * widen(factors[k]);
            });
          });
          if (++pieces == kLongestPlainSum / Piece::kTaps) {
            static_for<kRows>([&](int i) CONVKIT_FLATTENED { fold(totals[i], sums[i]); });
            pieces = 0;
          }
          values += index(job.x.source_step) * index(source.column);
          taps += index(job.x.tap_step) * index(problem.weight.column);
        }
        plane += source.channel;
        filter += problem.weight_source_stride();
      }
    }
    Element* const result = results + cell * result_down;
    static_for<kRows>([&](int i) CONVKIT_FLATTENED {
      Element* const address = result + i * result_down;
      const auto value = narrowed<Element>(totals[i] + sums[i]);
      if (i < stop_cell - cell) *address = value;
    });
  }
}

}  // namespace

void Direct::run(const Problem& problem, const Config& /*config*/, char* /*workspace*/,
                 const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const DirectStrips strips(problem, queue.device);
  const DirectJob job{problem, phases_of(geometry.y, problem.transposed()),
                      phases_of(geometry.x, problem.transposed()), strips.cells, strips.count};
  with_column_piece(problem, [&](auto* piece) {
    launch(direct<std::remove_pointer_t<decltype(piece)>>,
           {ceil_div(strips.threads, kThreads), kThreads}, queue, job);
  });
}

}  // namespace convkit::gpu
