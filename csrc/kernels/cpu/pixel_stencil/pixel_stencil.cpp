// One row of taps stays in registers and slides along a few results, so each sample is loaded once
// for all of them.
#include <vector>

#include "cpu/pixel_stencil/algorithm.h"
#include "cpu/shared/channel_lanes.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// A row of the source, and the row of taps that it meets. Offsets count values and vectors.
struct Line {
  int64_t samples;
  int64_t taps;
};

// A few neighbouring pixels of the target.
template <class Real>
struct Block {
  using Vector = Simd<Real>;

  const Real* source;  // under the first tap of the first result
  Real* target;
  int64_t source_pitch;
  int64_t target_pitch;
  unsigned present;  // a bit for each sample that is no padding
  int count;
  const std::vector<Line>& lines;
  const Vector* filters;
  int64_t filter_pitch;
  int64_t groups;

  template <int kResults, int kTaps>
  __attribute__((noinline)) void run() const {
    const Vector* filter = filters;
    // The next block's results, and the one line of its source that no earlier row has read. The
    // processor does not foresee them, as the vectors of groups take turns.
    const int64_t newest = lines.empty() ? 0 : lines.back().samples;
    const Real* const ahead[] = {source + (newest + (kResults + kTaps - 1) * source_pitch),
                                 target + kResults * target_pitch};
    for (int64_t next = 0; next < groups; next += kLanes<Real>, filter += filter_pitch) {
      for (const Real* const first : ahead) {
        static_for<ceil_div(kResults * kSimdBytes, kCacheLineBytes)>([&](int i) CONVKIT_FLATTENED {
          __builtin_prefetch(first + next * kResults + i * (kCacheLineBytes / sizeof(Real)), 0, 2);
        });
      }
      make_vector<kResults, kTaps>(smaller(next, groups - kLanes<Real>), filter);
    }
  }

 private:
  template <int kResults, int kTaps>
  CONVKIT_INLINE void make_vector(int64_t group, const Vector* filter) const {
    Vector sums[kResults];
    static_for<kResults>([&](int i) CONVKIT_FLATTENED { sums[i] = Vector{}; });
    for (const Line& line : lines) {
      Vector taps[kTaps];
      static_for<kTaps>([&](int i) CONVKIT_FLATTENED { taps[i] = filter[line.taps + i]; });
      const Real* const samples = source + (line.samples + group);
      static_for<kResults + kTaps - 1>([&](auto sample) CONVKIT_FLATTENED {
        if (__builtin_expect((present >> sample & 1U) == 0, 0)) return;
        const Vector value = load_once<Real>(samples + sample * source_pitch);
        static_for<kTaps>([&](auto tap) CONVKIT_FLATTENED {
          constexpr int kResult = decltype(sample)::value - decltype(tap)::value;
          if constexpr (kResult >= 0 && kResult < kResults) sums[kResult] += value * taps[tap];
        });
      });
    }
    // Copies, which the compiler knows that no store changes.
    const Vector bias = filter[0];
    Real* const first = target + group;
    const int64_t pitch = target_pitch;
    const int stored = count;
    static_for<kResults>([&](int i) CONVKIT_FLATTENED {
      if (i < stored) store(first + i * pitch, sums[i] + bias);
    });
  }
};

template <class Real>
class Engine {
 public:
  Engine(const Problem& problem, const PixelStencil::Config& config, const PixelLayout& layout,
         char* buffer)
      : problem_(problem),
        geometry_(problem.geometry),
        config_(config),
        layout_(layout),
        filters_(reinterpret_cast<Simd<Real>*>(buffer)) {
    for (int64_t vector = 0; vector < layout.vectors; ++vector) read_filter(vector);
  }

  void run(int64_t task) {
    const int64_t slice = take_digit(task, problem_.target_size(geometry_.z));
    const int64_t left = take_digit(task, layout_.across) * config_.columns;
    const int64_t top = take_digit(task, layout_.down) * config_.rows;
    const int64_t right = smaller(left + config_.columns, problem_.target_size(geometry_.x));
    const int64_t bottom = smaller(top + config_.rows, problem_.target_size(geometry_.y));
    for (int64_t row = top; row < bottom; ++row) {
      list_lines(slice, row);
      for (int64_t column = left; column < right; column += layout_.results)
        make_block(task, slice, row, {column, smaller(column + layout_.results, right)});
    }
  }

 private:
  static constexpr int64_t kWidth = kLanes<Real>;

  // A transposed layer takes its taps backwards.
  void read_filter(int64_t vector) const {
    const Strided& weight = problem_.weight;
    const int64_t group = smaller(vector * kWidth, geometry_.groups - kWidth);
    const int64_t width = geometry_.x.kernel;
    const int64_t step = problem_.transposed() ? -1 : 1;
    Simd<Real>* const bias = filters_ + vector * (geometry_.taps() + 1);
    *bias = bias_lanes<Real>(problem_.bias, problem_.dtype, group, {kWidth, 1});
    Simd<Real>* const first = bias + (problem_.transposed() ? geometry_.taps() : 1);
    for (int64_t slice = 0; slice < geometry_.z.kernel; ++slice) {
      move_lanes<Real, true>(
          {weight.data,
           problem_.dtype,
           group * weight.outer + slice * weight.slice,
           {kWidth, weight.outer},
           {geometry_.y.kernel, weight.row},
           {width, weight.column}},
          PixelGrid<Real>{first + step * slice * geometry_.y.kernel * width, step * width, step});
    }
  }

  // The source under the first tap of a result.
  int64_t origin(const Axis& axis, int64_t result) const {
    return result - (problem_.transposed() ? axis.kernel - 1 - axis.padding : axis.padding);
  }

  void list_lines(int64_t slice, int64_t row) {
    const Strided& source = problem_.source();
    const auto taps_within = [&](const Axis& axis, int64_t first) {
      return Range{larger(-first, 0), smaller(problem_.source_size(axis) - first, axis.kernel)};
    };
    const int64_t front = origin(geometry_.z, slice);
    const int64_t top = origin(geometry_.y, row);
    const Range deep = taps_within(geometry_.z, front);
    const Range down = taps_within(geometry_.y, top);
    lines_.clear();
    for (int64_t z = deep.first; z < deep.stop; ++z) {
      for (int64_t y = down.first; y < down.stop; ++y) {
        lines_.push_back({(front + z) * source.slice + (top + y) * source.row,
                          1 + (z * geometry_.y.kernel + y) * geometry_.x.kernel});
      }
    }
  }

  void make_block(int64_t sample, int64_t slice, int64_t row, Range columns) const {
    const Strided& source = problem_.source();
    const Strided& target = problem_.target();
    const int64_t left = origin(geometry_.x, columns.first);
    const auto below = [&](int64_t column) {
      return (1U << clamped<int64_t>(column - left, 0, kPixelResults + kPixelTaps)) - 1;
    };
    const Block<Real> block{
        static_cast<const Real*>(source.data) + (sample * source.outer + left * source.column),
        static_cast<Real*>(target.data) + sample * target.outer + slice * target.slice +
            row * target.row + columns.first * target.column,
        source.column,
        target.column,
        below(problem_.source_size(geometry_.x)) & ~below(0),
        static_cast<int>(columns.stop - columns.first),
        lines_,
        filters_,
        geometry_.taps() + 1,
        geometry_.groups};
    with_count<kPixelTaps>(geometry_.x.kernel, [&](auto taps) {
      constexpr int kTaps = decltype(taps)::value;
      if (layout_.results == kPixelResults) return block.template run<kPixelResults, kTaps>();
      block.template run<kPixelResults - 1, kTaps>();
    });
  }

  const Problem& problem_;
  const Geometry& geometry_;
  const PixelStencil::Config& config_;
  const PixelLayout& layout_;
  Simd<Real>* filters_;
  std::vector<Line> lines_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void PixelStencil::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config,
                                         char* workspace, const Pool& pool) {
  using namespace CONVKIT_ISA;
  const PixelLayout layout(problem, config, kSimdBytes);
  pool.run(config.threads, [&](int64_t thread) {
    with_arithmetic(problem.dtype, [&](auto real) {
      Engine<decltype(real)> engine(problem, config, layout,
                                    workspace + thread * layout.thread_bytes);
      const Range tasks = Range::part(layout.tasks, thread, config.threads);
      for (int64_t task = tasks.first; task < tasks.stop; ++task) engine.run(task);
    });
  });
}

}  // namespace convkit::cpu
