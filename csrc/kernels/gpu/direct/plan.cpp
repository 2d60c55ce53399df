#include "gpu/direct/algorithm.h"
#include "gpu/direct/layout.h"
#include "gpu/shared/lane_scatter.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

// Of one thread, for one multiply-add.
const Cost kGeneralInstructions{"gpu.direct.general_instructions", 13};
const Cost kSharedLoadInstructions{"gpu.direct.shared_load_instructions", 7.5};
// For a load whose lanes all need cache lines of their own.
const Cost kScatteredSourceInstructions{"gpu.direct.scattered_source_instructions", 40};
const Cost kScatteredWeightInstructions{"gpu.direct.scattered_weight_instructions", 40};
// Further ones, where the cache must keep those lines while a thread goes through other channels.
const Cost kEvictedSourceInstructions{"gpu.direct.evicted_source_instructions", 30};
const Cost kResultInstructions{"gpu.direct.result_instructions", 16};
const Cost kGeneralResultInstructions{"gpu.direct.general_result_instructions", 40};
const Cost kSetupInstructions{"gpu.direct.setup_instructions", 400};
const Cost kPhaseInstructions{"gpu.direct.phase_instructions", 20};  // to try one first tap
const Cost kStartSeconds{"gpu.direct.start_seconds", 5e-6};
const Cost kDependentLoadCycles{"gpu.direct.dependent_load_cycles", 200};
// The same, where more threads wait their turn than a processor holds.
const Cost kCrowdedLoadCycles{"gpu.direct.crowded_load_cycles", 500};
// Of the tensors, for each further phase and row of a strided filter: the first-level cache cannot
// keep the rows that all threads read.
const Cost kStridedRereadShare{"gpu.direct.strided_reread_share", 0.2};
// Of a weight gradient, each of whose terms loads both factors.
const Cost kWeightLoadInstructions{"gpu.direct.weight_load_instructions", 6};
const Cost kWeightTermInstructions{"gpu.direct.weight_term_instructions", 3};
const Cost kWeightGeneralFactor{"gpu.direct.weight_general_factor", 1.3};
// Of the tensors, which each further patch of taps reads from memory again.
const Cost kWeightRereadShare{"gpu.direct.weight_reread_share", 0.5};
// Of the time of a column that a tap misses, which the other lanes of its wavefront may still take.
const Cost kMissedColumnShare{"gpu.direct.missed_column_share", 0.4};
const Cost kWorkgroupInstructions{"gpu.direct.weight_workgroup_instructions", 2e5};

double term_instructions(const Search& search) {
  return search
      .costs[column_shape(search.problem) == 0 ? kGeneralInstructions : kSharedLoadInstructions];
}

// Of one thread, for kDirectRows outputs.
double weight_block_instructions(const Search& search) {
  const Problem& problem = search.problem;
  const ColumnShape shape = kColumnShapes[column_shape(problem)];
  return (product(shape.rows() + kDirectRows, search.costs[kWeightLoadInstructions]) +
          product(kDirectRows, shape.taps, search.costs[kWeightTermInstructions])) *
         (shape.taps == 1 ? search.costs[kWeightGeneralFactor] : 1);
}

}  // namespace

bool Direct::supports(const Search& search) { return search.problem.result != Role::kWeight; }

void Direct::offer(Search& search) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const Phases y = phases_of(geometry.y, problem.transposed());
  const Phases x = phases_of(geometry.x, problem.transposed());
  const ColumnShape shape = kColumnShapes[column_shape(problem)];
  // Those that meet the source, for so many neighbouring cells.
  const auto live_taps = [&](const Phases& phases, int cells) {
    const int64_t reach = problem.source_size(phases.axis) + (cells - 1) * phases.cell_step;
    return smaller(phases.most_taps(), ceil_div(reach, std::abs(phases.source_step)));
  };
  const double pieces =
      product(problem.sources(), ceil_div(live_taps(y, kDirectRows), shape.taps), live_taps(x, 1));
  const LaneScatter lanes(search);
  const double words = product(larger(element_bytes(problem.dtype) / sizeof(float), 1));
  const double evicted = problem.sources() > 1 && x.cell_step > 1
                             ? lanes.source * costs[kEvictedSourceInstructions]
                             : 0;
  const double piece_instructions =
      product(kDirectRows, shape.taps, term_instructions(search)) +
      product(shape.rows(), words, lanes.source, costs[kScatteredSourceInstructions] + evicted) +
      product(shape.taps, words, lanes.weight, costs[kScatteredWeightInstructions]);
  const DirectStrips strips(problem, search.device);
  const double blocks = product(strips.cells) / kDirectRows;
  const double instructions =
      costs[kSetupInstructions] + product(y.tap_step + x.tap_step, costs[kPhaseInstructions]) +
      blocks *
          (pieces * piece_instructions +
           kDirectRows * costs[shape.taps == 1 ? kGeneralResultInstructions : kResultInstructions]);
  const double waiting = blocks * pieces * costs[kDependentLoadCycles] * costs[kCycleSeconds];
  const double waves =
      product(strips.threads) / product(kMaxWorkgroupSize, search.device.processors);
  const double crowded =
      waves * blocks * (pieces + 1) * costs[kCrowdedLoadCycles] * costs[kCycleSeconds];
  // Only the phases that share a sector read the same bytes.
  const int64_t sector_phases = ceil_div<int64_t>(
      kSectorBytes, larger(problem.source().column * element_bytes(problem.dtype), 1));
  const double readings =
      1 + product(smaller(smaller(x.cell_step, geometry.x.kernel), sector_phases) - 1,
                  ceil_div(live_taps(y, 1), shape.taps), costs[kStridedRereadShare]);
  search.offer<Direct>(
      {}, costs[kStartSeconds] + waiting +
              overlapped(
                  overlapped(issue_seconds(search, product(strips.threads, instructions)), crowded),
                  memory_seconds(search, search.tensor_bytes() * readings)));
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
  const int64_t allowed = clamped(
      search.forced("splits").value_or(smaller(wanted, search.options.workspace_limit / bytes(1))),
      1, blocks * ceil_div(geometry.x.output, lanes.columns));
  // Few blocks, as of a line, are each shared by equally many splits.
  const int64_t splits = allowed > blocks ? allowed - allowed % blocks : allowed;
  const double workgroups = product(patches, splits);
  const double met = smaller(product(geometry.x.input) / product(geometry.x.reach()), 1.0);
  const double instructions =
      product(patches, thread_blocks, WeightLanes::kThreads, weight_block_instructions(search),
              met + (1 - met) * costs[kMissedColumnShare]) +
      workgroups * costs[kWorkgroupInstructions];
  const int64_t readings = patches / ceil_div(geometry.filters(), lanes.pairs);
  const double traffic =
      search.tensor_bytes() * (1 + product(readings - 1, costs[kWeightRereadShare]));
  const double seconds = costs[kLaunchSeconds] + partial_sum_seconds(search, bytes(splits)) +
                         overlapped(issue_seconds(search, instructions) *
                                        larger(1.0, 2 * search.device.processors / workgroups),
                                    memory_seconds(search, traffic));
  search.offer<DirectWeight>({splits}, seconds);
}

Needs DirectWeight::needs(const Problem& problem, const DeviceLimits& /*device*/,
                          const Config& config) {
  return {2,
          PartialSums::of_all_taps(nullptr, problem.geometry, config.splits).bytes(problem.dtype)};
}

}  // namespace convkit::gpu
