// The direct engine for a strided transposed layer in which each target has one source channel.
// Each sample of a staged row is repeated `stride` times. Neighbouring targets then read
// neighbouring values, each lane under the taps of its own phase, and whole vectors go straight to
// the result.
#include <algorithm>

#include "cpu/shared/channel_lanes.h"
#include "cpu/upsampling/algorithm.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

constexpr int kBlockVectors = 8;

template <class Real, class Element>
class Engine {
 public:
  Engine(const Problem& problem, const Upsampling::Config& config, char* workspace, int64_t thread)
      : problem_(problem),
        y_(problem.geometry.y),
        x_(problem.geometry.x),
        band_(config.band),
        layout_(problem, config.band, kSimdBytes),
        weights_(reinterpret_cast<Vector*>(workspace + thread * layout_.thread_bytes)),
        rows_(reinterpret_cast<Real*>(weights_ + layout_.weights)) {}

  // `bands` count over all samples.
  void run(int64_t channel, Range bands) const {
    int64_t group = channel;
    const int64_t member = take_digit(group, problem_.targets());
    spread_taps(static_cast<const Element*>(problem_.weight.data) +
                group * problem_.weight_group_stride() + member * problem_.weight_target_stride());
    const Real bias =
        problem_.bias == nullptr ? 0 : widen(static_cast<const Element*>(problem_.bias)[channel]);
    const Strided& source = problem_.source();
    const Strided& target = problem_.target();
    for (int64_t band = bands.first; band < bands.stop; ++band) {
      int64_t sample = band;
      int64_t down = take_digit(sample, layout_.bands);
      const int64_t left = take_digit(down, layout_.bands_across) * band_.columns;
      const Range rows{down * band_.rows, smaller((down + 1) * band_.rows, y_.input)};
      const Range sources{sources_of(rows.first).first, sources_of(rows.stop - 1).stop};
      for (int64_t row = sources.first; row < sources.stop; ++row) {
        repeat_samples(static_cast<const Element*>(source.data) + sample * source.outer +
                           group * source.channel + row * source.row,
                       left, rows_ + (row - sources.first) * layout_.row_pitch);
      }
      for (int64_t row = rows.first; row < rows.stop; ++row) {
        make_row(row, sources.first, bias, smaller(band_.columns, x_.input - left),
                 static_cast<Element*>(target.data) + sample * target.outer +
                     channel * target.channel + row * target.row + left * target.column);
      }
    }
  }

 private:
  using Vector = Simd<Real>;
  static constexpr int64_t kWidth = kLanes<Real>;

  // Those of one row of targets, by the offsets of the first.
  struct Terms {
    int64_t weight;
    int64_t value;
    int64_t rows;
    Real bias;
  };

  // The rows of the source that reach one of the target.
  Range sources_of(int64_t row) const {
    return {multiples_below(row + y_.padding + 1 - y_.kernel, y_.stride),
            smaller((row + y_.padding) / y_.stride + 1, y_.output)};
  }

  // As [vector of the period][filter row][term], with the terms in the order of their sources.
  void spread_taps(const Element* filter) const {
    const Strided& weight = problem_.weight;
    for (int64_t column = 0; column < layout_.period * kWidth; ++column) {
      const int64_t last_tap = (column + x_.padding) % x_.stride + x_.kernel - x_.stride;
      Vector* vector = weights_ + column / kWidth * y_.kernel * layout_.row_terms;
      for (int64_t row = 0; row < y_.kernel; ++row) {
        for (int64_t tap = last_tap; tap >= 0; tap -= x_.stride, ++vector)
          (*vector)[column % kWidth] = widen(filter[row * weight.row + tap * weight.column]);
      }
    }
  }

  void repeat_samples(const Element* __restrict row, int64_t left, Real* __restrict staged) const {
    const int64_t stride = x_.stride;
    const int64_t step = problem_.source().column;
    const Sampling x((left + x_.padding) / stride + 1 - layout_.row_terms, 1, layout_.sources,
                     x_.output);
    std::fill(staged, staged + x.first * stride, Real{0});
    if (stride == 2 && step == 1) {
      for (int64_t i = x.first; i < x.stop; ++i)
        staged[2 * i] = staged[2 * i + 1] = widen(row[x.origin + i]);
    } else {
      // What a store writes past its own sample, the next one overwrites.
      for (int64_t i = x.first; i < x.stop; ++i) {
        const Vector copies = widen(row[(x.origin + i) * step]) - Vector{};
        for (int64_t lane = 0; lane < stride; lane += kWidth)
          store(staged + i * stride + lane, copies);
      }
    }
    std::fill(staged + larger(x.stop, x.first) * stride, staged + layout_.sources * stride,
              Real{0});
  }

  void make_row(int64_t row, int64_t first_staged, Real bias, int64_t columns,
                Element* targets) const {
    const Range sources = sources_of(row);
    const int64_t spacing = layout_.period * kWidth;
    const int64_t first_tap = row + y_.padding - sources.first * y_.stride;
    Terms terms{0, (sources.first - first_staged) * layout_.row_pitch + x_.padding % x_.stride,
                sources.stop - sources.first, bias};
    for (int64_t part = 0; part < layout_.period; ++part) {
      terms.weight = (part * y_.kernel + first_tap) * layout_.row_terms;
      int64_t first = part * kWidth;
      for (; layout_.period == 1 && first + kBlockVectors * kWidth <= columns;
           first += kBlockVectors * kWidth)
        make_vectors<kBlockVectors>(terms, first, Constant<kWidth>{}, columns, targets);
      for (; first < columns; first += kBlockVectors * spacing) {
        with_count<kBlockVectors>(ceil_div(columns - first, spacing), [&](auto count) {
          make_vectors<decltype(count)::value>(terms, first, spacing, columns, targets);
        });
      }
    }
  }

  template <int kCount, class Spacing>
  __attribute__((noinline)) void make_vectors(const Terms& terms, int64_t first, Spacing spacing,
                                              int64_t columns, Element* targets) const {
    Vector sums[kCount];
    static_for<kCount>([&](int i) CONVKIT_FLATTENED { sums[i] = terms.bias - Vector{}; });
    for (int64_t row = 0; row < terms.rows; ++row) {
      const Vector* taps = weights_ + (terms.weight - row * y_.stride * layout_.row_terms);
      const Real* values = rows_ + (terms.value + row * layout_.row_pitch + first);
      const Vector* const stop = taps + layout_.row_terms;
      do {
        static_for<kCount>(
            [&](int i) CONVKIT_FLATTENED { sums[i] += *taps * load<Real>(values + i * spacing); });
        values += x_.stride;
      } while (++taps < stop);
    }
    const int64_t step = problem_.target().column;
    static_for<kCount>([&](int i) CONVKIT_FLATTENED {
      const int64_t column = first + i * spacing;
      const int64_t lanes = i + 1 < kCount ? kWidth : smaller(columns - column, kWidth);
      if (step == 1)
        return store_lanes<Real>(targets + column, static_cast<int>(lanes), Vector{sums[i]});
      scatter(sums[i], lanes, step, targets + column * step);
    });
  }

  __attribute__((noinline)) static void scatter(Vector values, int64_t lanes, int64_t step,
                                                Element* targets) {
    scatter_lanes<Real>(targets, step, static_cast<int>(lanes), values);
  }

  const Problem& problem_;
  Axis y_;
  Axis x_;
  Band band_;
  UpsamplingLayout layout_;
  Vector* weights_;
  Real* rows_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void Upsampling::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config,
                                       char* workspace, const Pool& pool) {
  using namespace CONVKIT_ISA;
  const Geometry& geometry = problem.geometry;
  const auto run_share = [&](int64_t thread, Range channels, Range bands) {
    with_any_element(problem.dtype, [&](auto element) {
      using Element = decltype(element);
      const Engine<Arithmetic<Element>, Element> engine(problem, config, workspace, thread);
      for (int64_t channel = channels.first; channel < channels.stop; ++channel)
        engine.run(channel, bands);
    });
  };
  run_split(pool, config.threads, geometry.groups * problem.targets(),
            geometry.batch * UpsamplingLayout(problem, config.band, kSimdBytes).bands, run_share);
}

}  // namespace convkit::cpu
