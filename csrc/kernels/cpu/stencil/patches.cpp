// A few taps stay in registers and slide along a few results, so each sample is loaded once for all
// of them.
#include "cpu/stencil/patches.h"

#include "cpu/stencil/algorithm.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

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
        const Vector value = in_register(load<Real>(samples + sample));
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

}  // namespace

template <class Real>
void add_products(const Patch<Real>& signal, const Patch<Real>& filter, const Patch<Real>& result,
                  LongSums<Real>& sums) {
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

template void add_products(const Patch<float>&, const Patch<float>&, const Patch<float>&,
                           LongSums<float>&);
template void add_products(const Patch<double>&, const Patch<double>&, const Patch<double>&,
                           LongSums<double>&);

}  // namespace convkit::cpu::CONVKIT_ISA
