#include "core/running_sum.h"
#include "cpu/shared/costs.h"
#include "cpu/upsampling/algorithm.h"

namespace convkit::cpu {
namespace {

const Cost kTermCycles{"cpu.upsampling.term_cycles", 0.8};
const Cost kRowCycles{"cpu.upsampling.row_cycles", 60};
const Cost kTapCycles{"cpu.upsampling.tap_cycles", 2};  // for each lane

}  // namespace

bool Upsampling::supports(const Search& search) {
  constexpr int64_t kWidestStride = 64;
  const Problem& problem = search.problem;
  const Axis& y = problem.geometry.y;
  const Axis& x = problem.geometry.x;
  // A lane without a tap would need a zero weight, which spreads NaNs.
  const bool has_whole_phases = x.stride > 1 && x.kernel % x.stride == 0;
  return problem.transposed() && problem.sources() == 1 && larger(y.dilation, x.dilation) == 1 &&
         has_whole_phases && larger(y.stride, x.stride) <= kWidestStride &&
         product(ceil_div(y.kernel, y.stride), x.kernel / x.stride) <= kLongestPlainSum;
}

void Upsampling::offer(Search& search) {
  constexpr int64_t kBandRows = 32;
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  const double terms = product(y.kernel, x.kernel) / product(y.stride, x.stride);
  const int64_t lanes = lanes_of(search);
  const Band band{1, even_piece(y.input, kBandRows * y.stride),
                  round_up(even_piece(x.input, kWidestBand), x.stride * lanes)};
  const UpsamplingLayout layout(problem, band, vector_bytes(search.device));
  const int64_t channels = geometry.groups * problem.targets();
  const int64_t bands = geometry.batch * layout.bands;
  const Split split = split_2d(search.device.processors, channels, bands);
  const double vectors = product(ceil_div(smaller(band.columns, x.input), lanes));
  const double band_cycles =
      product(band.rows, product(layout.period, costs[kRowCycles]) +
                             vectors * (terms * costs[kTermCycles] +
                                        pixel_vector_cycles(search, problem.target()))) +
      product(ceil_div(band.rows + y.kernel, y.stride),
              costs[kRowCycles] +
                  product(layout.sources) *
                      (problem.source().column == 1
                           ? 1
                           : pixel_vector_cycles(search, problem.source()) / product(lanes)));
  const double seconds =
      (product(ceil_div(channels, split.rows),
               product(layout.weights, lanes, costs[kTapCycles]) +
                   product(ceil_div(bands, split.columns), band_cycles)) +
       image_sharing(search, split).cycles_by_planes(costs) + step_cycles(costs, split.count())) *
      costs[kCycleSeconds];
  search.offer<Upsampling>({band, split}, seconds);
}

Needs Upsampling::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const UpsamplingLayout layout(problem, config.band, vector_bytes(device));
  return {1, config.threads.count() * layout.thread_bytes};
}

}  // namespace convkit::cpu
