// Candidates of the GPU engines whose tiles fit the chip.
#include "common/chip_tiles.h"
#include "common/chunks.h"
#include "common/gpu_costs.h"

namespace convkit {
namespace {

// A lone wavefront issues one instruction in about this many cycles.
constexpr double kCyclesPerInstruction = 2.2;
// The share of cycles in which a full processor issues.
constexpr double kIssueEfficiency = 0.8;
// Finding a workgroup's tiles, before its first round.
constexpr double kSetupInstructions = 400;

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

// Side 84 leaves a thread the fewest registers for temporaries; larger ones have some to spare.
constexpr double register_factor(int side) { return side < 84 ? 1 : side == 84 ? 1.2 : 0.92; }

// Nothing hides a thread's wait for ready spectra.
constexpr double kReadyFactor = 1.35;

// One tile size under consideration.
struct Candidate {
  Search& search;
  int side;
  Extents extents;
  // Threads of a tile that have samples to load or to store.
  double left_columns;
  double right_columns;
  double result_columns;
  double load_column = kLoadColumn.at(side);
  double transform_line = kTransformLine.at(side);
  double invert_line = kInvertLine.at(side);
  double store_column = kStoreColumn.at(side);
  double tensor_seconds;

  Candidate(Search& in, int tile_side, const Extents& all)
      : search(in), side(tile_side), extents(all) {
    const Problem& problem = search.problem;
    const Correlation correlation = correlation_of(problem, tile());
    const auto columns = [](const TileSet& set) { return set.x.used().count; };
    left_columns = columns(correlation.left);
    right_columns = columns(correlation.right);
    result_columns = columns(correlation.result);
    tensor_seconds =
        memory_seconds(search.device, search.tensor_bytes()) * row_access_waste(problem);
  }

  Tile tile() const { return {side, side}; }
  int most_slots() const {
    return smaller(chip_tile_threads(side), search.device.max_workgroup_size) / side;
  }

  // Cycles in which `threads` threads, in whole wavefronts, issue `instructions` each.
  double issue(double threads, double instructions) const {
    const double lanes = search.device.wavefront_size;
    return std::ceil(threads / lanes) * lanes * instructions / (kLanesPerCycle * kIssueEfficiency);
  }

  double kernel_seconds(double workgroups, int slots, int shared_bytes, double busy, double alone,
                        double sample_bytes) const {
    const DeviceLimits& device = search.device;
    const int resident =
        resident_workgroups(device, slots * side, chip_tile_threads(side), shared_bytes);
    // Barriers idle a processor that has no other workgroup, the more so between short passes.
    constexpr double kSidesLostToBarriers = 8;
    // What shared memory leaves is the first-level cache, which overlapping tiles need.
    constexpr double kLargestShareWithCache = 0.9;
    constexpr double kWithoutCacheFactor = 1.15;
    if (resident * shared_bytes > kLargestShareWithCache * device.shared_bytes_per_processor)
      busy *= kWithoutCacheFactor;
    // Workgroups that are out of step each fetch the long code of a large tile.
    constexpr int kSmallestLongCode = 64;
    constexpr double kLostPerWorkgroup = 0.04;
    if (side >= kSmallestLongCode) busy *= 1 + (resident - 1) * kLostPerWorkgroup;
    busy *= register_factor(side);
    // A lone workgroup waits for all its samples at once.
    constexpr double kSampleCyclesPerByte = 1.0 / 90;
    if (resident == 1) busy += sample_bytes / workgroups * kSampleCyclesPerByte;
    return workgroup_seconds(
        device, workgroups, resident,
        busy * (1 + kSidesLostToBarriers / (side * resident)) +
            issue(slots * side, kSetupInstructions / 2),
        alone + kSetupInstructions * kCyclesPerInstruction + kMemoryLatencyCycles);
  }

  // Calls visit(share) for a few ways to deal `tiles` tiles to workgroups of which `others` more
  // run beside them: from as few workgroups as can be to many waves.
  template <class Visit>
  void for_each_share(int64_t tiles, double others, const Visit& visit) const {
    constexpr int kMostWorkgroupsPerProcessor = 32;
    const int64_t fewest = ceil_div(tiles, kMostTilesPerWorkgroup);
    if (search.options.splits > 0)
      return visit(ceil_div(tiles, larger(search.options.splits, fewest)));
    int64_t last_share = 0;
    for (int workgroups = 0; workgroups <= kMostWorkgroupsPerProcessor;
         workgroups += 1 + workgroups / 3) {
      const auto splits =
          static_cast<int64_t>(product(workgroups, search.device.processors) / others);
      const int64_t share = ceil_div(tiles, larger(splits, fewest));
      if (share != last_share) visit(share);
      last_share = share;
    }
  }

  // Slot counts that waste few lanes, in steps of about a fifth.
  template <class Visit>
  void for_each_slot_count(int multiple, const Visit& visit) const {
    int last = 0;
    for (int wavefronts = 1; last + multiple <= most_slots(); wavefronts += 1 + wavefronts / 5) {
      const int slots = smaller(wavefronts * search.device.wavefront_size / side, most_slots()) /
                        multiple * multiple;
      if (slots > last && search.wants_slots(slots)) visit(slots);
      last = slots;
    }
  }

  // Whether no plan that transforms or inverts this many tiles can be the fastest. Each takes a
  // line pass, and a column pass that is at least half full.
  bool is_hopeless(double tiles) const {
    const double transforms = 1.5 * tiles;
    return overlapped(
               issue_seconds(search.device, transforms * side * transform_line / kIssueEfficiency),
               tensor_seconds) > search.best_seconds();
  }

  // A fused plan without its division of work, or nothing if the variant makes no sense here.
  std::optional<Plan> fused_plan(Algorithm algorithm, Variant variant) const {
    Plan plan{algorithm, variant, kLaunchSeconds, 1, 0, tile()};
    if (!search.wants(algorithm) || !search.wants(variant)) return std::nullopt;
    if (variant == Variant::kPlain) return plan;
    const double most_tiles =
        product(extents.groups, larger(extents.rows, extents.columns), extents.terms);
    if (!is_among(ReadyTileSides{}, side) || most_tiles > kMaxExtent) return std::nullopt;
    const ReadyLayout ready(algorithm, extents, side);
    if ((ready.is_left ? extents.columns : extents.rows) == 1) return std::nullopt;
    const double line = load_column + transform_line;
    plan.launches = 2;
    plan.workspace_bytes = ready.bytes;
    plan.seconds +=
        kLaunchSeconds + (line * kCyclesPerInstruction + 3 * kMemoryLatencyCycles) * kCycleSeconds +
        issue_seconds(search.device, product(ready.box.count(), side, line) / kIssueEfficiency) +
        memory_seconds(search.device, product(ready.bytes));
    return plan;
  }

  void offer_fused_tiles(Variant variant) const {
    const double filters = product(extents.groups, extents.columns);
    const bool is_ready = variant == Variant::kReadySpectra;
    const std::optional<Plan> start = fused_plan(Algorithm::kFusedTiles, variant);
    if (!start || extents.terms > 1 || search.problem.result == Role::kWeight ||
        is_hopeless((is_ready ? 1 : 2) * filters * product(extents.rows)))
      return;
    const double column = is_ready ? 0 : load_column;
    const double lines = (is_ready ? kMoveBins.at(side) : transform_line) + invert_line;
    const double alone =
        (column + lines + store_column) * kCyclesPerInstruction + kMemoryLatencyCycles;
    for_each_slot_count(1, [&](int slots) {
      const auto round = [&](double used) {
        return issue(used * left_columns, column) + issue(used * side, lines) +
               issue(used * result_columns, store_column);
      };
      const double full_round = round(slots);
      for_each_share(extents.rows, filters, [&](int64_t share) {
        const int shared_bytes = fused_shared_bytes(side, slots, share);
        if (shared_bytes > search.device.shared_bytes) return;
        const int64_t items = share + 1;
        Plan plan = *start;
        plan.slots = slots;
        plan.chunk = {1, share, 1, 1};
        plan.splits = ceil_div(extents.rows, share);
        plan.seconds += overlapped(
            (is_ready ? kReadyFactor : 1) *
                kernel_seconds(product(filters, plan.splits), slots, shared_bytes,
                               product(items / slots, full_round) + round(product(items % slots)),
                               product(ceil_div(items, slots), alone), search.tensor_bytes()),
            tensor_seconds);
        search.offer(plan);
      });
    });
  }

  void offer_fused_sum(Variant variant) const {
    const Problem& problem = search.problem;
    const bool may_split = problem.result == Role::kWeight;
    const bool is_ready = variant == Variant::kReadySpectra;
    const int slots_per_pair = is_ready ? 1 : 2;
    const double sums = product(extents.groups, extents.rows, extents.columns);
    const std::optional<Plan> start = fused_plan(Algorithm::kFusedSum, variant);
    if (!start || (!may_split && extents.terms > kMostTilesPerWorkgroup) ||
        is_hopeless(slots_per_pair * sums * product(extents.terms)))
      return;
    const int64_t taps =
        useful_taps(problem.geometry.y).count * useful_taps(problem.geometry.x).count;
    const double add = kAddProduct.at(side) + (is_ready ? 2 * kMoveBins.at(side) : 0);
    const double alone =
        (load_column + transform_line + add) * kCyclesPerInstruction + kMemoryLatencyCycles;
    for_each_slot_count(2, [&](int slots) {
      const auto round = [&](double pairs) {
        return issue(slots_per_pair * pairs * larger(left_columns, right_columns), load_column) +
               issue(slots_per_pair * pairs * side, transform_line + add);
      };
      const int pairs = slots / slots_per_pair;
      const double full_round = round(pairs);
      const auto offer = [&](int64_t share) {
        const int shared_bytes = fused_shared_bytes(side, slots, share);
        if (shared_bytes > search.device.shared_bytes) return;
        Plan plan = *start;
        plan.slots = slots;
        plan.chunk = {1, 1, 1, share};
        plan.splits = ceil_div(extents.terms, share);
        if (plan.splits > 1 || has_dropped_taps(problem)) {
          const int64_t bytes = plan.splits > 1 ? partial_sum_bytes(problem, plan.splits, taps) : 0;
          plan.workspace_bytes += bytes;
          plan.seconds += partial_sum_seconds(search.device, bytes);
          ++plan.launches;
        }
        const double finish = invert_line + store_column;
        plan.seconds +=
            overlapped((is_ready ? kReadyFactor : 1) *
                           kernel_seconds(product(sums, plan.splits), slots, shared_bytes,
                                          product(share / pairs, full_round) +
                                              round(product(share % pairs)) + issue(side, finish),
                                          product(ceil_div(share, pairs), alone) +
                                              finish * kCyclesPerInstruction,
                                          search.tensor_bytes()),
                       tensor_seconds);
        search.offer(plan);
      };
      if (may_split) {
        for_each_share(extents.terms, sums, offer);
      } else {
        offer(extents.terms);
      }
    });
  }

  void offer_staged(DType type) const {
    constexpr double kResultCycles = 0.06;
    const DeviceLimits& device = search.device;
    const Problem& problem = search.problem;
    const double bins = product(tile().area() / 2);
    const double left_tiles = product(extents.groups, extents.rows, extents.terms);
    const double right_tiles = product(extents.groups, extents.columns, extents.terms);
    const double result_tiles = product(extents.groups, extents.rows, extents.columns);
    if (side > kLargestStagedTile || is_hopeless(left_tiles + right_tiles + result_tiles)) return;
    Plan plan{Algorithm::kStagedTiles};
    plan.tile = tile();
    plan.spectrum_type = type;
    plan.chunk = fit_chunk(extents, search.options.workspace_limit, [&](const Extents& chunk) {
      return StagedLayout(tile(), chunk, extents, type).bytes;
    });
    plan.workspace_bytes = StagedLayout(tile(), plan.chunk, extents, type).bytes;
    const ChunkCounts counts(extents, plan.chunk);
    // Sums over several chunks would be rounded again and again.
    if (type != DType::kFloat32 && counts.result_passes > 1) return;
    plan.launches = staged_launches(problem, plan);

    const int size = element_bytes(type);
    const double tile_bytes = 2 * bins * size;
    double transforms = std::numeric_limits<double>::infinity();
    for (int slots = 1; slots <= smaller(kMostStagedSlots, most_slots()); slots *= 2) {
      const int shared_bytes = staged_shared_bytes(side, slots);
      if (shared_bytes > device.shared_bytes || !search.wants_slots(slots)) continue;
      const auto pass = [&](double tiles, int64_t minors, double columns, int run_bytes) {
        const double filled = product(minors) / product(round_up(minors, slots));
        const double line = transform_line + kMoveBins.at(side);
        // Scraps of sectors cost both their bytes and their requests, so this counts twice.
        const double waste =
            larger(1.0, product(kSectorBytes) / product(smaller(minors, slots), run_bytes));
        return overlapped(
            kernel_seconds(tiles / (slots * filled), slots, shared_bytes,
                           issue(slots * columns, load_column) + issue(slots * side, line),
                           (load_column + line) * kCyclesPerInstruction, 0),
            memory_seconds(device, tiles * tile_bytes * waste * waste));
      };
      const double seconds =
          pass(product(left_tiles, counts.left_passes), plan.chunk.terms, left_columns, size) +
          pass(product(right_tiles, counts.right_passes), plan.chunk.terms, right_columns, size) +
          pass(result_tiles, plan.chunk.columns, result_columns, 2 * size);
      if (seconds < transforms) {
        transforms = seconds;
        plan.slots = slots;
      }
    }
    const GemmWork work{type,
                        product(bins, plan.chunk.groups),
                        2 * plan.chunk.rows,
                        2 * plan.chunk.columns,
                        product(ceil_div(plan.chunk.terms * size, kStepBytes)),
                        0,
                        0,
                        sizeof(float),
                        kResultCycles};
    for_each_gemm_shape(search, work, [&](const GemmShape& shape) {
      plan.gemm = shape;
      plan.seconds = product(plan.launches, kLaunchSeconds) + transforms + tensor_seconds / 2 +
                     product(counts.multiply_steps,
                             overlapped(gemm_seconds(device, work, shape),
                                        memory_seconds(device, product(plan.workspace_bytes))));
      search.offer(plan);
    });
  }
};

void offer_side(Search& search, int side) {
  const std::optional<Extents> extents = search.extents({side, side});
  if (!extents || !search.wants(Tile{side, side})) return;
  const Candidate candidate(search, side, *extents);
  for (const Variant variant : {Variant::kPlain, Variant::kReadySpectra}) {
    candidate.offer_fused_tiles(variant);
    candidate.offer_fused_sum(variant);
  }
  if (search.wants(Algorithm::kStagedTiles)) {
    if (search.problem.dtype == DType::kBFloat16) candidate.offer_staged(DType::kBFloat16);
    candidate.offer_staged(DType::kFloat32);
  }
}

}  // namespace

int64_t staged_launches(const Problem& problem, const Plan& plan) {
  return ChunkCounts(correlation_of(problem, plan.tile).extents, plan.chunk).steps() +
         closing_launches(problem);
}

void offer_gpu_chip_tiles(Search& search) {
  const Problem& problem = search.problem;
  if (problem.dtype == DType::kFloat64) return;
  // The kernels keep strides in bytes, in 32 bits.
  for (const Strided& tensor : {problem.input, problem.weight, problem.output}) {
    if (larger(tensor.row, tensor.column) >= kMaxExtent / element_bytes(problem.dtype)) return;
  }
  const int first = default_tile(problem.geometry.y.input, problem.geometry.x.input).width;
  offer_side(search, first);
  apply_values(ChipTileSides{}, [&](auto... sides) {
    for (const int side : {sides...}) {
      if (side != first) offer_side(search, side);
    }
  });
}

}  // namespace convkit
