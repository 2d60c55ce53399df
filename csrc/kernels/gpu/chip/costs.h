// The cost of transforms on the chip, for the algorithms that use them.
#pragma once

#include "gpu/chip/layout.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu::chip {

// A lone wavefront issues one instruction in about this many cycles.
inline const Cost kCyclesPerInstruction{"gpu.chip.cycles_per_instruction", 2.2};
// The share of cycles in which a full processor issues.
inline const Cost kIssueEfficiency{"gpu.chip.issue_efficiency", 0.8};
// Finding a workgroup's tiles, before its first round.
inline const Cost kSetupInstructions{"gpu.chip.setup_instructions", 400};
// Side 84 leaves a thread the fewest registers for temporaries; larger ones have some to spare.
constexpr int kTightestSide = 84;
inline const Cost kTightFactor{"gpu.chip.tight_registers_factor", 1.2};
inline const Cost kRoomyFactor{"gpu.chip.roomy_registers_factor", 0.92};
// Barriers idle a processor that has no other workgroup, the more so between short passes.
inline const Cost kSidesLostToBarriers{"gpu.chip.sides_lost_to_barriers", 8};
inline const Cost kWithoutCacheFactor{"gpu.chip.without_cache_factor", 1.15};
inline const Cost kLostPerWorkgroup{"gpu.chip.lost_per_workgroup", 0.04};
// A lone workgroup waits for all its samples at once.
inline const Cost kSampleCyclesPerByte{"gpu.chip.sample_cycles_per_byte", 1.0 / 90};
// For each sample of a column that is loaded or stored, by its size.
inline const Cost kInstructionsPerByte{"gpu.chip.instructions_per_byte", 0.25};
// Further ones, if each lane needs a cache line of its own.
inline const Cost kScatteredLoadInstructions{"gpu.chip.scattered_load_instructions", 30};
inline const Cost kScatteredStoreInstructions{"gpu.chip.scattered_store_instructions", 30};

// A thread's instructions for one step, as counted in the compiled kernels.
struct StepCost {
  double transforms;
  double per_side;
  double fixed;

  double at(int side) const {
    constexpr double kPerValueAndLevel = 1.6;
    return (transforms * kPerValueAndLevel * std::log2(side / 2) + per_side) * side + fixed;
  }
};
constexpr StepCost kLoadColumn{1, 4.5, 60};
constexpr StepCost kTransformLine{1, 2, 30};
constexpr StepCost kInvertLine{1.1, 3, 20};
constexpr StepCost kStoreColumn{1.1, 5.5, 60};
constexpr StepCost kAddProduct{0, 3.5, 0};
constexpr StepCost kMoveBins{0, 3, 0};  // to or from the workspace
constexpr StepCost kFindEchoes{0, 0.5, 150};
constexpr StepCost kAddColumn{0, 3, 30};
constexpr StepCost kFoldRows{0, 5, 40};

// One tile size under consideration.
struct Candidate {
  Search& search;
  const CostTable& costs = search.costs;
  int side;
  Extents extents;
  double load_column = kLoadColumn.at(side);
  double transform_line = kTransformLine.at(side);
  double invert_line = kInvertLine.at(side);
  double store_column = kStoreColumn.at(side);
  int threads = chip_tile_threads(side);  // that a processor's registers hold
  double access_waste;
  double tensor_seconds;

  // So many neighbouring lanes take neighbouring channels, where those are interleaved.
  Candidate(Search& in, int tile_side, const Extents& all, int channel_lanes = 1)
      : search(in),
        side(tile_side),
        extents(all),
        access_waste(row_access_waste(search.problem, channel_lanes)),
        tensor_seconds(memory_seconds(search, search.tensor_bytes()) * access_waste) {
    const Problem& problem = search.problem;
    const auto of = [&](const Strided& tensor) {
      const bool is_served = &tensor != &problem.weight || problem.weight_source_stride() == 1;
      return scatter(tensor.column, problem.dtype) /
             (is_served && tensor.channels_last() ? channel_lanes : 1);
    };
    const bool is_weight = problem.result == Role::kWeight;
    const double loads = is_weight           ? (of(problem.input) + of(problem.output)) / 2
                         : extents.terms > 1 ? (of(problem.source()) + of(problem.weight)) / 2
                                             : of(problem.source());
    const double moves = element_bytes(problem.dtype) * costs[kInstructionsPerByte];
    load_column += side * (moves + loads * costs[kScatteredLoadInstructions]);
    const double stores = of(is_weight ? problem.weight : problem.target());
    store_column += side * (moves + stores * costs[kScatteredStoreInstructions]);
  }

  Candidate across(int channel_lanes) const { return {search, side, extents, channel_lanes}; }

  Correlation correlation() const { return correlation_of(search.problem, tile()); }

  // Threads of a tile that have samples to load or to store.
  struct Columns {
    double left;
    double right;
    double result;
  };

  Columns columns() const {
    const Correlation work = correlation();
    const auto used = [](const TileSet& set) { return product(set.x.used().count); };
    return {used(work.left), used(work.right), used(work.result)};
  }

  // What a boundary adds to load_column, and to store_column.
  double echo_column() const {
    return search.problem.boundary == Boundary::kZeros ? 0 : kFindEchoes.at(side);
  }
  double fold_column() const {
    const Problem& problem = search.problem;
    if (!folds_margins(problem)) return 0;
    // A wavefront reads as many columns as any of its lanes.
    return (echoes_of(problem, problem.geometry.x).most_places() - 1) * kAddColumn.at(side) +
           (echoes_of(problem, problem.geometry.y).exist() ? kFoldRows.at(side) : 0);
  }

  Tile tile() const { return {side, side}; }
  int most_slots() const { return smaller(threads, search.device.max_workgroup_size) / side; }

  // Cycles in which `count` threads, in whole wavefronts, issue `instructions` each.
  double issue(double count, double instructions) const {
    const double lanes = search.device.wavefront_size;
    return std::ceil(count / lanes) * lanes * instructions /
           (kLanesPerCycle * costs[kIssueEfficiency]);
  }

  double register_factor() const {
    return side < kTightestSide ? 1 : costs[side == kTightestSide ? kTightFactor : kRoomyFactor];
  }

  double kernel_seconds(double workgroups, int slots, int shared_bytes, double busy, double alone,
                        double sample_bytes) const {
    const DeviceLimits& device = search.device;
    const int resident = resident_workgroups(device, slots * side, threads, shared_bytes);
    // What shared memory leaves is the first-level cache, which overlapping tiles need.
    constexpr double kLargestShareWithCache = 0.9;
    if (resident * shared_bytes > kLargestShareWithCache * device.shared_bytes_per_processor)
      busy *= costs[kWithoutCacheFactor];
    // Workgroups that are out of step each fetch the long code of a large tile.
    constexpr int kSmallestLongCode = 64;
    if (side >= kSmallestLongCode) busy *= 1 + (resident - 1) * costs[kLostPerWorkgroup];
    busy *= register_factor();
    if (resident == 1) busy += sample_bytes / workgroups * costs[kSampleCyclesPerByte];
    return workgroup_seconds(search, workgroups, resident,
                             busy * (1 + costs[kSidesLostToBarriers] / (side * resident)) +
                                 issue(slots * side, costs[kSetupInstructions] / 2),
                             alone + costs[kSetupInstructions] * costs[kCyclesPerInstruction] +
                                 costs[kMemoryLatencyCycles]);
  }

  // Whether no plan that transforms or inverts this many tiles can be the fastest. Each takes a
  // line pass, and a column pass that is at least half full.
  bool is_hopeless(double tiles) const {
    const double transforms = 1.5 * tiles;
    return overlapped(
               issue_seconds(search, transforms * side * transform_line / costs[kIssueEfficiency]),
               tensor_seconds) > search.bar();
  }
};

inline bool has_kernels(const Search& search) {
  const Problem& problem = search.problem;
  // The kernels keep strides in bytes, in 32 bits.
  const auto is_near = [&](const Strided& tensor) {
    return larger(tensor.row, tensor.column) < kMaxExtent / element_bytes(problem.dtype);
  };
  return search.has_coverage && problem.dtype != DType::kFloat64 && is_near(problem.input) &&
         is_near(problem.weight) && is_near(problem.output);
}

// Calls visit(candidate) for each of `sides` that can hold the problem, the default tile first.
template <class Sides, class Visit>
void for_each_candidate(Search& search, Sides sides, const Visit& visit) {
  const auto try_side = [&](int side) {
    if (!search.allows("tile_width", side) ||
        (search.problem.boundary != Boundary::kZeros && !is_among(BoundedTileSides{}, side)))
      return;
    if (const std::optional<Extents> extents = search.extents({side, side}))
      visit(Candidate(search, side, *extents));
  };
  const Geometry& geometry = search.problem.geometry;
  const int first = default_tile(geometry.y.input, geometry.x.input).width;
  if (is_among(sides, first)) try_side(first);
  apply_values(sides, [&](auto... each) {
    for (const int side : {each...}) {
      if (side != first) try_side(side);
    }
  });
}

}  // namespace convkit::gpu::chip
