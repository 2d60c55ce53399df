// Candidates of the GPU's direct engines.
#include "common/direct_layout.h"
#include "common/gpu_costs.h"

namespace convkit {
namespace {

// Of one thread, for one multiply-add of the direct kernels.
double direct_instructions(const Problem& problem) {
  constexpr double kGeneral = 13;
  constexpr double kWithSharedLoads = 7.5;
  return column_shape(problem) == 0 ? kGeneral : kWithSharedLoads;
}

void offer_direct_weight_gradient(Search& search) {
  constexpr int64_t kWorkgroupsPerProcessor = 16;
  constexpr int64_t kFewestBlocks = 8;  // of a thread
  constexpr double kWorkgroupInstructions = 2e5;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const int64_t taps = geometry.y.kernel * geometry.x.kernel;
  const WeightLanes lanes(problem, search.device.wavefront_size);
  const int64_t patches = lanes.workgroups(problem);
  const int64_t blocks = geometry.batch * ceil_div(geometry.y.output, kDirectRows);
  const int64_t thread_blocks =
      ceil_div(blocks * round_up(geometry.x.output, lanes.columns) * lanes.pairs * lanes.taps,
               WeightLanes::kThreads);
  const int64_t wanted = smaller(kWorkgroupsPerProcessor * search.device.processors / patches,
                                 thread_blocks / kFewestBlocks);
  Plan plan;
  plan.splits =
      clamped(smaller(wanted, search.options.workspace_limit / partial_sum_bytes(problem, 1, taps)),
              1, blocks);
  plan.workspace_bytes = partial_sum_bytes(problem, plan.splits, taps);
  plan.launches = 2;
  const double workgroups = product(patches, plan.splits);
  const double instructions =
      product(patches, thread_blocks, WeightLanes::kThreads, kDirectRows,
              kColumnShapes[column_shape(problem)].taps, direct_instructions(problem)) +
      workgroups * kWorkgroupInstructions;
  plan.seconds = kLaunchSeconds + partial_sum_seconds(search.device, plan.workspace_bytes) +
                 overlapped(issue_seconds(search.device, instructions) *
                                larger(1.0, 2 * search.device.processors / workgroups),
                            memory_seconds(search.device, search.tensor_bytes()));
  search.offer(plan, true);
}

void offer_direct_points(Search& search) {
  constexpr double kSetupInstructions = 150;
  constexpr double kTapInstructions = 20;
  constexpr double kBlockCycles = 500;  // of one thread, for the loads that it has in flight
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  if (!search.offsets_fit_32_bits() ||
      (problem.transposed() && larger(geometry.y.stride, geometry.x.stride) > 1))
    return;
  const auto blocks = [&](const Axis& axis, int taps) {
    return ceil_div(smaller(axis.kernel, ceil_div(problem.source_size(axis), axis.dilation)), taps);
  };
  const double all_blocks =
      product(problem.sources(), blocks(geometry.y, kPointRows), blocks(geometry.x, kPointColumns));
  const double results = product(geometry.batch, geometry.groups, problem.targets(),
                                 problem.target_size(geometry.y), problem.target_size(geometry.x));
  Plan plan{Algorithm::kDirect, Variant::kPoints};
  plan.launches = 1;
  plan.seconds =
      kShortLaunchSeconds +
      overlapped(all_blocks * kBlockCycles * kCycleSeconds,
                 issue_seconds(search.device, results * (kSetupInstructions +
                                                         all_blocks * kPointRows * kPointColumns *
                                                             kTapInstructions)));
  search.offer(plan);
}

void offer_direct_stencil(Search& search) {
  constexpr double kIssueEfficiency = 0.85;  // with no barriers to wait at
  // Of a thread, as counted in the compiled kernels.
  constexpr double kSetupInstructions = 200;
  constexpr double kTapInstructions = 4;
  constexpr double kRowInstructions = 15;
  // For each column that it reads or writes. Single columns of a planar image lie cache lines
  // apart.
  constexpr double kGroupedInstructions = 1.5;
  constexpr double kChannelsLastInstructions = 4;
  constexpr double kScatteredInstructions = 14;
  constexpr double kRowsPerWait = 2;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  if (!is_among(StencilSides{}, x.kernel) || y.kernel != x.kernel || problem.sources() > 1 ||
      problem.dtype == DType::kFloat64 || product(y.stride, x.stride, y.dilation, x.dilation) > 1 ||
      !search.offsets_fit_32_bits())
    return;
  const auto side = static_cast<int>(x.kernel);
  const double column_instructions = has_column_groups(problem)         ? kGroupedInstructions
                                     : problem.source().channels_last() ? kChannelsLastInstructions
                                                                        : kScatteredInstructions;
  const double row_instructions = kStencilColumns * side * side +
                                  (2 * kStencilColumns + side) * column_instructions +
                                  kRowInstructions;
  const double setup_instructions = kSetupInstructions + kTapInstructions * side * side;
  const int64_t height = problem.target_size(y);
  const double columns = product(geometry.batch, geometry.groups, problem.targets(),
                                 ceil_div(problem.target_size(x), kStencilColumns));
  Plan plan{Algorithm::kDirect, Variant::kStencil};
  plan.launches = 1;
  for (int64_t strips = 1; strips <= height; strips += 1 + strips / 3) {
    plan.band.rows = ceil_div(height, strips);
    const double rows = product(plan.band.rows + side - 1);
    plan.seconds =
        kShortLaunchSeconds +
        overlapped(
            workgroup_seconds(search.device,
                              product(columns, ceil_div(height, plan.band.rows)) / kStencilThreads,
                              stencil_workgroups(side),
                              (rows * row_instructions + setup_instructions) * kStencilThreads /
                                  (kLanesPerCycle * kIssueEfficiency),
                              (rows / kRowsPerWait + 2) * kMemoryLatencyCycles),
            memory_seconds(search.device, search.tensor_bytes()));
    search.offer(plan);
  }
}

}  // namespace

void offer_gpu_direct(Search& search) {
  if (!search.wants(Algorithm::kDirect)) return;
  const Problem& problem = search.problem;
  if (problem.result == Role::kWeight) return offer_direct_weight_gradient(search);
  offer_direct_points(search);
  offer_direct_stencil(search);
  constexpr double kInstructionsPerResult = 16;
  constexpr double kCyclesPerDependentLoad = 60;
  const Geometry& geometry = problem.geometry;
  const auto taps = [&](const Axis& axis) {
    return smaller(phases_of(axis, problem.transposed()).most_taps(), problem.source_size(axis));
  };
  const double terms = product(problem.sources(), taps(geometry.y), taps(geometry.x));
  // With channels in its lanes, each lane has a filter of its own, in another cache line.
  constexpr double kScatteredWeightsFactor = 2;
  const double wasted =
      problem.target().channels_last() && problem.sources() == 1 ? kScatteredWeightsFactor : 1;
  const double results = product(geometry.batch, geometry.groups, problem.targets(),
                                 round_up(problem.target_size(geometry.y), kDirectRows),
                                 problem.target_size(geometry.x));
  Plan plan;
  plan.launches = 1;
  // Its long set-up counts as a second launch.
  plan.seconds = 2 * kLaunchSeconds + terms * kCyclesPerDependentLoad * kCycleSeconds +
                 overlapped(issue_seconds(search.device,
                                          results * (terms * direct_instructions(problem) * wasted +
                                                     kInstructionsPerResult)),
                            memory_seconds(search.device, search.tensor_bytes()));
  search.offer(plan);
}

}  // namespace convkit
