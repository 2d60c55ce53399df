// The direct engine with a group in each lane, for depthwise layers without stride or dilation. A
// few taps stay in registers and slide along a few results, so each sample is loaded once for all
// of them. Padding is neither stored nor multiplied. In a weight gradient, the output's gradient
// plays the filter.
#include "cpu/shared/group_lanes.h"
#include "cpu/shared/long_sums.h"
#include "cpu/stencil/algorithm.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// A rectangle of vectors, placed on the grid of the correlation.
template <class Real>
struct Patch {
  Simd<Real>* values;
  int pitch;
  Span y;
  Span x;

  Patch part(Span rows, Span columns) const {
    return {values + int64_t{rows.first} * pitch + columns.first,
            pitch,
            {y.first + rows.first, smaller(rows.count, y.count - rows.first)},
            {x.first + columns.first, smaller(columns.count, x.count - columns.first)}};
  }
};

// Adds to `result`, which is kResults wide, the products with `filter`, which is kTaps wide.
template <int kResults, int kTaps, class Real>
__attribute__((noinline)) void slide(const Patch<Real> signal, const Patch<Real> filter,
                                     const Patch<Real> result) {
  using Vector = Simd<Real>;
  constexpr int kSamples = kResults + kTaps - 1;
  const int top = result.y.first + filter.y.first - signal.y.first;
  const int left = result.x.first + filter.x.first - signal.x.first;
  const auto below = [&](int column) { return (1U << clamped(column - left, 0, kSamples)) - 1; };
  const unsigned present = below(signal.x.count) & ~below(0);
  if (present == 0) return;
  for (int64_t y = 0; y < result.y.count; ++y) {
    Vector sums[kResults];
    static_for<kResults>([&](int i) CONVKIT_FLATTENED { sums[i] = Vector{}; });
    const int64_t stop = smaller<int64_t>(filter.y.count, signal.y.count - top - y);
    for (int64_t row = larger<int64_t>(-top - y, 0); row < stop; ++row) {
      Vector taps[kTaps];
      static_for<kTaps>([&](int i)
                            CONVKIT_FLATTENED { taps[i] = filter.values[row * filter.pitch + i]; });
      const Vector* const samples = signal.values + (top + y + row) * signal.pitch + left;
      static_for<kSamples>([&](auto sample) CONVKIT_FLATTENED {
        if (__builtin_expect((present >> sample & 1U) == 0, 0)) return;
        const Vector value = samples[sample];
        static_for<kTaps>([&](auto tap) CONVKIT_FLATTENED {
          constexpr int kResult = decltype(sample)::value - decltype(tap)::value;
          if constexpr (kResult >= 0 && kResult < kResults) sums[kResult] += value * taps[tap];
        });
      });
    }
    static_for<kResults>([&](int i)
                             CONVKIT_FLATTENED { result.values[y * result.pitch + i] += sums[i]; });
  }
}

template <class Real>
class Engine {
 public:
  Engine(const Problem& problem, const Stencil::Config& config)
      : correlation_(correlation_of(problem, config.tile)), layout_(correlation_, kSimdBytes) {}

  void run(const Stencil::Config& config, char* workspace, const Pool& pool) const {
    for_each_filter<Real>(
        correlation_, config.threads, pool,
        [&](int64_t thread, int64_t group, Range rows, int64_t column) {
          auto* const buffer = reinterpret_cast<Vector*>(workspace + thread * layout_.thread_bytes);
          for (int64_t row = rows.first; row < rows.stop; ++row)
            make_result(group, row, column, row == rows.first, buffer);
        });
  }

 private:
  using Vector = Simd<Real>;

  // An output has one term, so its filter stays in the buffer from the first row on.
  void make_result(int64_t group, int64_t row, int64_t column, bool is_first_row,
                   Vector* buffer) const {
    const GroupWindow target =
        group_window<Real>(correlation_, correlation_.result, group, row, column);
    const Patch<Real> result = patch_of(target, buffer + layout_.result);
    const int64_t size = int64_t{result.y.count} * result.pitch;
    std::fill_n(result.values, size, group_biases<Real>(correlation_, group, column));
    LongSums<Real> sums(result.values, buffer + layout_.totals, size);
    for (int64_t term = 0; term < correlation_.extents.terms; ++term) {
      const GroupWindow left =
          group_window<Real>(correlation_, correlation_.left, group, row, term);
      const GroupWindow right =
          group_window<Real>(correlation_, correlation_.right, group, column, term);
      move<true>(left, buffer);
      if (is_first_row) move<true>(right, buffer + layout_.filter);
      add_products(patch_of(left, buffer), patch_of(right, buffer + layout_.filter), result, sums);
    }
    sums.finish();
    move<false>(target, result.values);
  }

  static Patch<Real> patch_of(const GroupWindow& window, Vector* values) {
    const Window& tile = window.tile;
    return {values, tile.x.count, {tile.y.position, tile.y.count}, {tile.x.position, tile.x.count}};
  }

  template <bool kReads>
  static void move(const GroupWindow& window, Vector* values) {
    const int64_t width = window.tile.x.count;
    move_lanes<Real, kReads>(
        window.samples, window.is_backwards
                            ? PixelGrid<Real>{values + window.tile.y.count * width - 1, -width, -1}
                            : PixelGrid<Real>{values, width, 1});
  }

  static void add_products(const Patch<Real>& signal, const Patch<Real>& filter,
                           const Patch<Real>& result, LongSums<Real>& sums) {
    if (filter.x.count == 0 || result.x.count == 0) return;
    const auto taps = static_cast<int>(even_piece(filter.x.count, kSlidingTaps));
    const auto results = static_cast<int>(even_piece(result.x.count, kSlidingResults));
    for (int row = 0; row < filter.y.count; row += kSlidingRows) {
      for (int tap = 0; tap < filter.x.count; tap += taps) {
        const Patch<Real> piece = filter.part({row, kSlidingRows}, {tap, taps});
        sums.start_part();
        for (int column = 0; column < result.x.count; column += results) {
          const Patch<Real> strip = result.part({0, result.y.count}, {column, results});
          with_count<kSlidingResults>(strip.x.count, [&](auto width) {
            with_count<kSlidingTaps>(piece.x.count, [&](auto count) {
              slide<decltype(width)::value, decltype(count)::value>(signal, piece, strip);
            });
          });
        }
      }
    }
  }

  Correlation correlation_;
  SlidingLayout layout_;
};

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void Stencil::run<Isa::CONVKIT_ISA>(const Problem& problem, const Config& config, char* workspace,
                                    const Pool& pool) {
  using namespace CONVKIT_ISA;
  with_arithmetic(problem.dtype, [&](auto real) {
    Engine<decltype(real)>(problem, config).run(config, workspace, pool);
  });
}

}  // namespace convkit::cpu
