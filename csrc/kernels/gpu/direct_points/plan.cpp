#include "gpu/direct_points/algorithm.h"
#include "gpu/shared/lane_scatter.h"

namespace convkit::gpu {
namespace {

const Cost kSetupInstructions{"gpu.direct_points.setup_instructions", 150};
const Cost kTapInstructions{"gpu.direct_points.tap_instructions", 20};
const Cost kScatteredInstructions{"gpu.direct_points.scattered_instructions", 30};  // of a load
const Cost kScatteredWeightInstructions{"gpu.direct_points.scattered_weight_instructions", 100};
const Cost kDoubleFactor{"gpu.direct_points.double_factor", 1.6};  // of a tap in float64
const Cost kDoubleScatterFactor{"gpu.direct_points.double_scatter_factor", 1.5};
const Cost kBlockCycles{"gpu.direct_points.block_cycles",
                        500};  // of one thread, for the loads that it has in flight

}  // namespace

bool DirectPoints::supports(const Search& search) {
  const Problem& problem = search.problem;
  const bool is_strided = larger(problem.geometry.y.stride, problem.geometry.x.stride) > 1;
  return problem.result != Role::kWeight && !(problem.transposed() && is_strided) &&
         search.offsets_fit_32_bits();
}

void DirectPoints::offer(Search& search) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto blocks = [&](const Axis& axis, int taps) {
    return ceil_div(smaller(axis.kernel, ceil_div(problem.source_size(axis), axis.dilation)), taps);
  };
  const double all_blocks =
      product(problem.sources(), blocks(geometry.y, kPointRows), blocks(geometry.x, kPointColumns));
  const double results = product(geometry.batch, geometry.groups, problem.targets(),
                                 problem.target_size(geometry.y), problem.target_size(geometry.x));
  const LaneScatter lanes(search);
  // Only the taps that exist are loaded.
  const double loads = smaller(
      product(problem.sources(), geometry.taps()) / (all_blocks * kPointRows * kPointColumns), 1.0);
  const bool is_double = problem.dtype == DType::kFloat64;
  const double tap_instructions = costs[kTapInstructions] * (is_double ? costs[kDoubleFactor] : 1) +
                                  loads *
                                      (lanes.source * costs[kScatteredInstructions] +
                                       lanes.weight * costs[kScatteredWeightInstructions]) *
                                      (is_double ? costs[kDoubleScatterFactor] : 1);
  const double seconds =
      costs[kShortLaunchSeconds] +
      overlapped(all_blocks * costs[kBlockCycles] * costs[kCycleSeconds] +
                     memory_seconds(search, search.tensor_bytes()),
                 issue_seconds(search, results * (costs[kSetupInstructions] +
                                                  all_blocks * kPointRows * kPointColumns *
                                                      tap_instructions)));
  search.offer<DirectPoints>({}, seconds);
}

Needs DirectPoints::needs(const Problem& /*problem*/, const DeviceLimits& /*device*/,
                          const Config& /*config*/) {
  return {1};
}

}  // namespace convkit::gpu
