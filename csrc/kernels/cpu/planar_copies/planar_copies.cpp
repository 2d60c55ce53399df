// Transposes between channels-last tensors and their planar copies, a run of pixels at a time.
#include "cpu/planar_copies/planar_copies.h"

#include "cpu/shared/channel_lanes.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// A vector for each stays in the nearest cache.
constexpr int64_t kRunPixels = 128;

template <class Real>
void copy_runs(const PlanarCopy& copy, Range runs) {
  Simd<Real> pixels[kRunPixels];
  const PixelGrid<Real> grid{pixels, 0, 1};
  for (int64_t run = runs.first; run < runs.stop; ++run) {
    int64_t sample = run;
    const int64_t x = take_digit(sample, ceil_div(copy.width, kRunPixels)) * kRunPixels;
    const int64_t y = take_digit(sample, copy.rows);
    for (int64_t channel = 0; channel < copy.channels; channel += kLanes<Real>) {
      const auto window = [&](const Strided& tensor) {
        return LaneWindow{
            tensor.data,
            copy.dtype,
            sample * tensor.outer + channel * tensor.channel + y * tensor.row + x * tensor.column,
            {smaller(copy.channels - channel, kLanes<Real>), tensor.channel},
            {1, tensor.row},
            {smaller(copy.width - x, kRunPixels), tensor.column}};
      };
      move_lanes<Real, true>(window(copy.to_planar ? copy.interleaved : copy.planar), grid);
      move_lanes<Real, false>(window(copy.to_planar ? copy.planar : copy.interleaved), grid);
    }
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
    with_arithmetic(copy.dtype, [&](auto real) {
      copy_runs<decltype(real)>(copy, Range::part(runs, thread, threads));
    });
  });
}

}  // namespace convkit::cpu
