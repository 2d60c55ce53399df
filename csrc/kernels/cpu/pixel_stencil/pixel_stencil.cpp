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

// The taps of one axis that reach a result lie a stride apart, and meet neighbouring samples. In a
// transposed layer they are counted from the end.
struct Reach {
  int64_t first_tap;
  int64_t taps;
  int64_t first_sample;

  Reach(const Axis& axis, bool is_transposed, int64_t result) {
    const int64_t origin = result - (is_transposed ? axis.kernel - 1 - axis.padding : axis.padding);
    first_tap = (axis.stride - origin % axis.stride) % axis.stride;
    taps = ceil_div(larger(axis.kernel - first_tap, 0), axis.stride);
    first_sample = (origin + first_tap) / axis.stride;
  }
};

// A few pixels of one row and stride phase of the target.
template <class Element>
struct Block {
  using Real = Arithmetic<Element>;
  using Vector = Simd<Real>;

  const Element* source;  // under the first tap of the first result
  Element* target;
  int64_t source_pitch;
  int64_t target_pitch;
  unsigned present;  // a bit for each sample that is no padding
  int count;
  const Line* lines;
  const Line* end;
  const Vector* filters;
  int64_t filter_pitch;
  int64_t first_tap;
  int64_t tap_step;
  int64_t groups;
  // Results of the next block, and the one line of its source that no earlier row has read. The
  // processor does not foresee them, as the vectors of groups take turns.
  const Element* ahead[2];

  template <int kResults, int kTaps>
  __attribute__((noinline)) void run() const {
    constexpr int64_t kLineElements = kCacheLineBytes / sizeof(Element);
    const Vector* filter = filters;
    for (int64_t next = 0; next < groups; next += kLanes<Real>, filter += filter_pitch) {
      for (const Element* const first : ahead) {
        static_for<ceil_div(kResults * kLanes<Real>, kLineElements)>([&](int i) CONVKIT_FLATTENED {
          __builtin_prefetch(first + next * kResults + i * kLineElements, 0, 2);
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
    for (const Line* line = lines; line < end; ++line) {
      Vector taps[kTaps];
      static_for<kTaps>([&](int i) CONVKIT_FLATTENED {
        taps[i] = filter[line->taps + first_tap + i * tap_step];
      });
      const Element* const samples = source + (line->samples + group);
      static_for<kResults + kTaps - 1>([&](auto sample) CONVKIT_FLATTENED {
        if (__builtin_expect((present >> sample & 1U) == 0, 0)) return;
        const Vector value =
            in_register(load_lanes<Real>(samples + sample * source_pitch, kLanes<Real>));
        static_for<kTaps>([&](auto tap) CONVKIT_FLATTENED {
          constexpr int kResult = decltype(sample)::value - decltype(tap)::value;
          if constexpr (kResult >= 0 && kResult < kResults) sums[kResult] += value * taps[tap];
        });
      });
    }
    // Copies, which the compiler knows that no store changes.
    const Vector bias = filter[0];
    Element* const first = target + group;
    const int64_t pitch = target_pitch;
    const int stored = count;
    static_for<kResults>([&](int i) CONVKIT_FLATTENED {
      if (i < stored) store_lanes<Real>(first + i * pitch, kLanes<Real>, sums[i] + bias);
    });
  }
};

template <class Element>
class Engine {
 public:
  using Real = Arithmetic<Element>;

  Engine(const Problem& problem, const PixelStencil::Config& config, const PixelLayout& layout,
         char* buffer)
      : problem_(problem),
        geometry_(problem.geometry),
        config_(config),
        layout_(layout),
        filters_(reinterpret_cast<Simd<Real>*>(buffer)) {
    for (int64_t vector = 0; vector < layout.vectors; ++vector) read_filter(vector);
    for (int64_t phase = 0; phase < layout.phases; ++phase)
      phases_.emplace_back(geometry_.x, problem.transposed(), phase);
  }

  void run(int64_t task) {
    const int64_t slice = take_digit(task, problem_.target_size(geometry_.z));
    const int64_t left = take_digit(task, layout_.across) * config_.columns;
    const int64_t top = take_digit(task, layout_.down) * config_.rows;
    const int64_t right = smaller(left + config_.columns, layout_.cells);
    const int64_t bottom = smaller(top + config_.rows, problem_.target_size(geometry_.y));
    const Strided& target = problem_.target();
    const Element* const image =
        static_cast<const Element*>(problem_.source().data) + task * problem_.source().outer;
    Element* const plane =
        static_cast<Element*>(target.data) + task * target.outer + slice * target.slice;
    const Reach deep(geometry_.z, problem_.transposed(), slice);
    for (int64_t row = top; row < bottom; ++row) {
      list_lines(deep, Reach(geometry_.y, problem_.transposed(), row));
      for (int64_t cell = left; cell < right; cell += layout_.results) {
        for (int64_t phase = 0; phase < layout_.phases; ++phase)
          make_block(image, plane + row * target.row,
                     {cell, smaller(cell + layout_.results, right)}, phase);
      }
    }
  }

 private:
  static constexpr int64_t kWidth = kLanes<Real>;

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

  void list_lines(const Reach& deep, const Reach& down) {
    const Strided& source = problem_.source();
    const auto within = [&](const Axis& axis, const Reach& reach) {
      return Range{larger(-reach.first_sample, 0),
                   smaller(problem_.source_size(axis) - reach.first_sample, reach.taps)};
    };
    const Range slices = within(geometry_.z, deep);
    const Range rows = within(geometry_.y, down);
    lines_.clear();
    for (int64_t z = slices.first; z < slices.stop; ++z) {
      const int64_t first_row = (deep.first_tap + z * geometry_.z.stride) * geometry_.y.kernel;
      for (int64_t y = rows.first; y < rows.stop; ++y) {
        lines_.push_back(
            {(deep.first_sample + z) * source.slice + (down.first_sample + y) * source.row,
             1 + (first_row + down.first_tap + y * geometry_.y.stride) * geometry_.x.kernel});
      }
    }
  }

  void make_block(const Element* image, Element* row, Range cells, int64_t phase) const {
    const Axis& x = geometry_.x;
    const Reach& reach = phases_[phase];
    const int64_t source_pitch = problem_.source().column;
    const int64_t target_pitch = problem_.target().column;
    const int64_t left = reach.first_sample + cells.first;
    const auto below = [&](int64_t column) {
      return (1U << clamped<int64_t>(column - left, 0, kPixelResults + kPixelTaps)) - 1;
    };
    // Only the last cell can lack a phase.
    const bool is_cut = (cells.stop - 1) * x.stride + phase >= problem_.target_size(x);
    const int64_t newest = lines_.empty() ? 0 : lines_.back().samples;
    const int64_t results = layout_.results;
    const Block<Element> block{
        image + left * source_pitch,
        row + (cells.first * x.stride + phase) * target_pitch,
        source_pitch,
        x.stride * target_pitch,
        below(problem_.source_size(x)) & ~below(0),
        static_cast<int>(cells.stop - cells.first) - (is_cut ? 1 : 0),
        lines_.data(),
        lines_.data() + (reach.taps > 0 ? lines_.size() : 0),
        filters_,
        geometry_.taps() + 1,
        reach.first_tap,
        x.stride,
        geometry_.groups,
        {image + (newest + (left + results + reach.taps - 1) * source_pitch),
         row + ((cells.first + results) * x.stride + phase * results) * target_pitch}};
    with_count<kPixelTaps>(larger(reach.taps, 1), [&](auto taps) {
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
  std::vector<Reach> phases_;  // of the first cell of a row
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
    with_any_element(problem.dtype, [&](auto element) {
      Engine<decltype(element)> engine(problem, config, layout,
                                       workspace + thread * layout.thread_bytes);
      const Range tasks = Range::part(layout.tasks, thread, config.threads);
      for (int64_t task = tasks.first; task < tasks.stop; ++task) engine.run(task);
    });
  });
}

}  // namespace convkit::cpu
