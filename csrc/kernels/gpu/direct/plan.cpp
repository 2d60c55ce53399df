#include "gpu/direct/algorithm.h"
#include "gpu/direct/layout.h"
#include "gpu/shared/costs.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

// Of one thread, for one multiply-add.
const Cost kGeneralInstructions{"gpu.direct.general_instructions", 13};
const Cost kSharedLoadInstructions{"gpu.direct.shared_load_instructions", 7.5};
// With channels in its lanes, each lane has a filter of its own, in another cache line.
const Cost kScatteredWeightsFactor{"gpu.direct.scattered_weights_factor", 2};
const Cost kResultInstructions{"gpu.direct.result_instructions", 16};
const Cost kDependentLoadCycles{"gpu.direct.dependent_load_cycles", 60};
const Cost kWorkgroupInstructions{"gpu.direct.weight_workgroup_instructions", 2e5};

double term_instructions(const Search& search) {
  return search
      .costs[column_shape(search.problem) == 0 ? kGeneralInstructions : kSharedLoadInstructions];
}

}  // namespace

bool Direct::supports(const Search& search) { return search.problem.result != Role::kWeight; }

void Direct::offer(Search& search) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto taps = [&](const Axis& axis) {
    return smaller(phases_of(axis, problem.transposed()).most_taps(), problem.source_size(axis));
  };
  const double terms = product(problem.sources(), taps(geometry.y), taps(geometry.x));
  const bool scatters_weights = problem.target().channels_last() && problem.sources() == 1;
  const double instructions =
      terms * term_instructions(search) * (scatters_weights ? costs[kScatteredWeightsFactor] : 1) +
      costs[kResultInstructions];
  const double results = product(geometry.batch, geometry.groups, problem.targets(),
                                 round_up(problem.target_size(geometry.y), kDirectRows),
                                 problem.target_size(geometry.x));
  // Its long set-up counts as a second launch.
  search.offer<Direct>({}, 2 * costs[kLaunchSeconds] +
                               terms * costs[kDependentLoadCycles] * costs[kCycleSeconds] +
                               overlapped(issue_seconds(search, results * instructions),
                                          memory_seconds(search, search.tensor_bytes())));
}

Needs Direct::needs(const Problem& /*problem*/, const DeviceLimits& /*device*/,
                    const Config& /*config*/) {
  return {1};
}

bool DirectWeight::supports(const Search& search) { return search.problem.result == Role::kWeight; }

void DirectWeight::offer(Search& search) {
  constexpr int64_t kWorkgroupsPerProcessor = 16;
  constexpr int64_t kFewestBlocks = 8;  // of a thread
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto bytes = [&](int64_t splits) {
    return needs(problem, search.device, {splits}).workspace_bytes;
  };
  const WeightLanes lanes(problem, search.device.wavefront_size);
  const int64_t patches = lanes.workgroups(problem);
  const int64_t blocks = geometry.batch * ceil_div(geometry.y.output, kDirectRows);
  const int64_t thread_blocks =
      ceil_div(blocks * round_up(geometry.x.output, lanes.columns) * lanes.pairs * lanes.taps,
               WeightLanes::kThreads);
  const int64_t wanted = smaller(kWorkgroupsPerProcessor * search.device.processors / patches,
                                 thread_blocks / kFewestBlocks);
  const int64_t splits = clamped(
      search.forced("splits").value_or(smaller(wanted, search.options.workspace_limit / bytes(1))),
      1, blocks);
  const double workgroups = product(patches, splits);
  const double instructions =
      product(patches, thread_blocks, WeightLanes::kThreads, kDirectRows,
              kColumnShapes[column_shape(problem)].taps, term_instructions(search)) +
      workgroups * costs[kWorkgroupInstructions];
  const double seconds = costs[kLaunchSeconds] + partial_sum_seconds(search, bytes(splits)) +
                         overlapped(issue_seconds(search, instructions) *
                                        larger(1.0, 2 * search.device.processors / workgroups),
                                    memory_seconds(search, search.tensor_bytes()));
  search.offer<DirectWeight>({splits}, seconds);
}

Needs DirectWeight::needs(const Problem& problem, const DeviceLimits& /*device*/,
                          const Config& config) {
  return {2,
          PartialSums::of_all_taps(nullptr, problem.geometry, config.splits).bytes(problem.dtype)};
}

}  // namespace convkit::gpu
