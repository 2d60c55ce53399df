// Transposes between channels-last tensors and their planar copies, a run of pixels at a time.
#include "cpu/planar_copies/planar_copies.h"

#include <algorithm>

#include "cpu/shared/channel_lanes.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// A vector for each stays in the nearest cache.
constexpr int64_t kRunPixels = 128;

// Neighbouring pixels of one row, by the offsets of the first.
struct PixelRun {
  int64_t interleaved;
  int64_t planar;
  int64_t count;
};

template <class Real>
void transpose_run(const PlanarCopy& copy, const PixelRun& run) {
  Simd<Real> pixels[kRunPixels];
  const PixelGrid<Real> grid{pixels, 0, 1};
  for (int64_t channel = 0; channel < copy.channels; channel += kLanes<Real>) {
    const auto window = [&](bool is_planar) {
      const Strided& tensor = is_planar ? copy.planar : copy.interleaved;
      return LaneWindow{tensor.data,
                        copy.dtype,
                        (is_planar ? run.planar : run.interleaved) + channel * tensor.channel,
                        {smaller(copy.channels - channel, kLanes<Real>), tensor.channel},
                        {1, tensor.row},
                        {run.count, tensor.column}};
    };
    move_lanes<Real, true>(window(!copy.to_planar), grid);
    move_lanes<Real, false>(window(copy.to_planar), grid);
  }
}

// Short pixels would leave most of a transposed block empty. But a perfect shuffle of n values
// doubles each index modulo n - 1, so k of them turn 2^k pixels of any length into planes.
template <class Element, bool kToPlanar>
void shuffle_run(const PlanarCopy& copy, const PixelRun& run) {
  using Real = Arithmetic<Element>;
  constexpr int kWidth = kLanes<Real>;
  constexpr int kPixels = 2 * kWidth;  // so that the vectors come in pairs
  const int64_t pairs = copy.channels;
  const int64_t plane_stride = copy.planar.channel;
  Element* const pixels = static_cast<Element*>(copy.interleaved.data) + run.interleaved;
  Element* const planes = static_cast<Element*>(copy.planar.data) + run.planar;
  Simd<Real> buffers[2][kPixels];
  for (int64_t first = 0; first < run.count; first += kPixels) {
    const int64_t count = smaller(run.count - first, kPixels);
    const auto for_vectors = [&](bool is_planar, const auto& move) CONVKIT_FLATTENED {
      for (int64_t i = 0; i < 2 * pairs; ++i) {
        const int64_t lane = (is_planar ? i % 2 : i) * kWidth;
        const int64_t left = count * (is_planar ? 1 : pairs) - lane;
        if (left <= 0) continue;
        move(i,
             is_planar ? planes + (i / 2 * plane_stride + first + lane)
                       : pixels + (first * pairs + lane),
             static_cast<int>(smaller(left, kWidth)));
      }
    };
    Simd<Real>* from = buffers[0];
    Simd<Real>* to = buffers[1];
    if (count < kPixels) std::fill_n(from, 2 * pairs, Simd<Real>{});
    for_vectors(!kToPlanar, [&](int64_t i, const Element* at, int lanes)
                                CONVKIT_FLATTENED { from[i] = load_lanes<Real>(at, lanes); });
    for (int factor = 1; factor < kPixels; factor *= 2, std::swap(from, to)) {
      for (int64_t i = 0; i < pairs; ++i) {
        const Simd<Real> a = from[kToPlanar ? i : 2 * i];
        const Simd<Real> b = from[kToPlanar ? pairs + i : 2 * i + 1];
        if constexpr (kToPlanar) {
          to[2 * i] = shuffle<Interleave<kWidth, 0>>(a, b);
          to[2 * i + 1] = shuffle<Interleave<kWidth, 1>>(a, b);
        } else {
          to[i] = shuffle<EveryOther<0>>(a, b);
          to[pairs + i] = shuffle<EveryOther<1>>(a, b);
        }
      }
    }
    for_vectors(kToPlanar, [&](int64_t i, Element* at, int lanes)
                               CONVKIT_FLATTENED { store_lanes<Real>(at, lanes, from[i]); });
  }
}

template <class Element>
void copy_runs(const PlanarCopy& copy, Range runs) {
  using Real = Arithmetic<Element>;
  const auto copy_run = !has_short_pixels(copy, kLanes<Real>) ? transpose_run<Real>
                        : copy.to_planar                      ? shuffle_run<Element, true>
                                                              : shuffle_run<Element, false>;
  for (int64_t run = runs.first; run < runs.stop; ++run) {
    int64_t sample = run;
    const int64_t x = take_digit(sample, ceil_div(copy.width, kRunPixels)) * kRunPixels;
    const int64_t y = take_digit(sample, copy.rows);
    const auto offset = [&](const Strided& tensor) {
      return sample * tensor.outer + y * tensor.row + x * tensor.column;
    };
    copy_run(copy,
             {offset(copy.interleaved), offset(copy.planar), smaller(copy.width - x, kRunPixels)});
  }
}

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void copy_planes<Isa::CONVKIT_ISA>(const PlanarCopy& copy, const Pool& pool) {
  using namespace CONVKIT_ISA;
  const int64_t runs = copy.samples * copy.rows * ceil_div(copy.width, kRunPixels);
  const int64_t threads = smaller(runs, pool.threads);
  pool.run(threads, [&](int64_t thread) {
    with_any_element(copy.dtype, [&](auto element) {
      copy_runs<decltype(element)>(copy, Range::part(runs, thread, threads));
    });
  });
}

}  // namespace convkit::cpu
