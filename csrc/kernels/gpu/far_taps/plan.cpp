#include "core/running_sum.h"
#include "gpu/far_taps/algorithm.h"
#include "gpu/far_taps/layout.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

// Instructions of a thread.
const Cost kCombInstructions{"gpu.far_taps.comb_instructions", 170};
const Cost kTapInstructions{"gpu.far_taps.tap_instructions", 105};
const Cost kSumInstructions{"gpu.far_taps.sum_instructions", 200};  // to end a weight gradient
// For each further sector that a wavefront's access to a tensor takes.
const Cost kScatterShare{"gpu.far_taps.scatter_share", 0.5};
const Cost kWaits{"gpu.far_taps.waits", 1.5};  // for memory, in each chunk of taps

// Of workgroups whose threads each take `combs` through `taps`.
double seconds(const Search& search, const Problem& problem, double workgroups, double combs,
               int64_t taps, double closing) {
  const CostTable& costs = search.costs;
  const double waste = row_access_waste(problem);
  const double instructions =
      closing + combs * (costs[kCombInstructions] + product(taps, costs[kTapInstructions])) *
                    (1 + (waste - 1) * costs[kScatterShare]);
  const double busy = instructions * kFarThreads / kLanesPerCycle;
  const double waits =
      product(combs, ceil_div(taps, kFarTapsAtOnce), costs[kWaits], costs[kMemoryLatencyCycles]);
  return costs[kShortLaunchSeconds] +
         overlapped(workgroup_seconds(search, workgroups, kFarWorkgroups, busy, busy + waits),
                    memory_seconds(search, search.tensor_bytes() * waste));
}

int64_t partial_sum_bytes(const Problem& problem, int64_t splits) {
  return PartialSums::of_all_taps(nullptr, problem.geometry, splits).bytes(problem.dtype);
}

}  // namespace

bool FarTaps::supports(const Search& search) {
  const Problem problem = along_rows(search.problem);
  const Geometry& geometry = problem.geometry;
  const Axis& x = geometry.x;
  // A line's last comb passes its end by up to a block.
  const double block = product(kFarLanes, kFarResults, x.stride);
  const double line = product(larger(x.input, x.output)) + block;
  return geometry.y.is_pointwise() && problem.sources() == 1 && problem.dtype != DType::kFloat64 &&
         x.dilation > 1 && x.padding >= 0 && x.kernel <= kLongestPlainSum &&
         search.offsets_fit_32_bits() &&
         block * product(larger(problem.input.column, problem.output.column)) < kMaxGridExtent &&
         product(geometry.batch, geometry.filters(), geometry.y.input, line) / kFarResults <
             kMaxGridExtent;
}

void FarTaps::offer(Search& search) {
  const Problem problem = along_rows(search.problem);
  const int64_t filters = problem.geometry.filters();
  const int64_t taps = problem.geometry.x.kernel;
  const int64_t combs = FarLayout(problem).combs;
  if (problem.result != Role::kWeight) {
    const double workgroups = product(ceil_div(filters * combs, kFarThreads));
    return search.offer<FarTaps>({0}, seconds(search, problem, workgroups, 1, taps, 0));
  }
  constexpr int kMostTurns = 64;
  int64_t last = 0;
  for (int turns = 1; turns <= kMostTurns; turns *= 2) {
    const int64_t splits = ceil_div(combs, kFarThreads * turns);
    if (std::exchange(last, splits) == splits) continue;
    search.offer<FarTaps>({splits},
                          seconds(search, problem, product(filters, splits, tap_chunks(problem)),
                                  product(ceil_div(combs, kFarThreads * splits)),
                                  smaller(taps, kFarTapsAtOnce), search.costs[kSumInstructions]) +
                              partial_sum_seconds(search, partial_sum_bytes(problem, splits)));
  }
}

Needs FarTaps::needs(const Problem& problem, const DeviceLimits& /*device*/, const Config& config) {
  if (problem.result != Role::kWeight) return {1};
  return {2, partial_sum_bytes(problem, config.splits)};
}

}  // namespace convkit::gpu
