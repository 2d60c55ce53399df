#include "gpu/chip/fused_costs.h"
#include "gpu/chip_stacks/algorithm.h"

namespace convkit::gpu {
namespace {

// Against the same steps in a fused kernel.
const Cost kTransformFactor{"gpu.chip_stacks.transform_factor", 1};
// A processor with a single workgroup loads, transforms and stores in turn.
const Cost kLoneFactor{"gpu.chip_stacks.lone_factor", 1.08};
const Cost kStageSeconds{"gpu.chip_stacks.stage_seconds", 2.5e-6};

void offer_tile(const chip::Candidate& tile) {
  Search& search = tile.search;
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const int side = tile.side;
  if (fused_shared_bytes(side, 1, 1) > search.device.shared_bytes) return;
  const Stacks stacks(problem, tile.tile());
  if (stacks.is_bounded() && !is_among(BoundedTileSides{}, side)) return;
  const int64_t limit = search.options.workspace_limit;
  const StackExtents chunk = stacks.fit(limit, limit, [&](const StackExtents& tried) {
    return ChipStackLayout(tile.tile(), stacks, tried).bytes;
  });
  const StackSteps steps(stacks, chunk);
  const double others = product(steps.sums, depth_seconds(search, stacks, chunk, tile.tile())) +
                        costs[kLaunchSeconds];

  for (int slots = 1; slots <= tile.most_slots(); slots *= 2) {
    const int shared_bytes = spectra_shared_bytes(side, slots, stacks.is_bounded());
    if (shared_bytes > search.device.shared_bytes || !search.allows("slots", slots)) continue;
    const bool is_lone =
        resident_workgroups(search.device, slots * side, tile.threads, shared_bytes) == 1;
    const auto pass = [&](int64_t tiles, const TileSet& set, double column) {
      const double line = tile.transform_line + chip::kMoveBins.at(side);
      const double samples = product(set.x.used().count, set.y.used().count,
                                     element_bytes(problem.dtype), row_access_waste(problem));
      return costs[kStageSeconds] + side * costs[chip::kColdCodeSecondsPerSide] +
             (is_lone ? costs[kLoneFactor] : 1) *
                 overlapped(
                     costs[kTransformFactor] *
                         tile.kernel_seconds(
                             product(ceil_div(tiles, slots)), slots, shared_bytes,
                             tile.issue(product(slots, set.x.used().count), column) +
                                 tile.issue(product(slots, side), line),
                             (column + line) * costs[chip::kCyclesPerInstruction], 0),
                     memory_seconds(search, product(tiles, samples + product(tile.tile().area(),
                                                                             sizeof(float)))));
    };
    const Correlation& sets = stacks.correlation;
    const double load_left = tile.load_column + (stacks.is_bounded() ? tile.echo_column() : 0);
    const double transforms =
        product(steps.sums, pass(stacks.lefts(chunk), sets.left, load_left)) +
        product(steps.rights, pass(stacks.rights(chunk), sets.right, tile.load_column)) +
        product(steps.inverses, pass(stacks.results(chunk), sets.result, tile.store_column));
    search.offer<ChipStacks>({side, slots, chunk}, product(problem.targets(), transforms + others) +
                                                       dropped_tap_seconds(search));
  }
}

}  // namespace

bool ChipStacks::supports(const Search& search) {
  return Stacks::suits(search) && chip::has_kernels(search);
}

void ChipStacks::offer(Search& search) {
  chip::for_each_candidate(search, StoredTileSides{}, offer_tile);
}

Needs ChipStacks::needs(const Problem& problem, const DeviceLimits& /*device*/,
                        const Config& config) {
  const Stacks stacks(problem, config.tile());
  const StackSteps steps(stacks, config.chunk);
  return {stack_launches(problem, 2 * steps.sums + steps.rights + steps.inverses),
          ChipStackLayout(config.tile(), stacks, config.chunk).bytes};
}

}  // namespace convkit::gpu
