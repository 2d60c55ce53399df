#include "gpu/chip/fused_costs.h"
#include "gpu/chip_stacks/algorithm.h"

namespace convkit::gpu {
namespace {

// Against the same steps in a fused kernel.
const Cost kTransformFactor{"gpu.chip_stacks.transform_factor", 1};
// A processor with a single workgroup loads, transforms and stores in turn.
const Cost kLoneFactor{"gpu.chip_stacks.lone_factor", 1.08};
const Cost kStageSeconds{"gpu.chip_stacks.stage_seconds", 2.5e-6};

void offer_pass(const chip::Candidate& tile, const StackPass& pass) {
  Search& search = tile.search;
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const int side = tile.side;
  if (fused_shared_bytes(side, 1, 1) > search.device.shared_bytes) return;
  const int64_t limit = search.options.workspace_limit;
  const StackExtents chunk = pass.fit(limit, limit, [&](const StackExtents& tried) {
    return ChipStackLayout(tile.tile(), pass, tried).bytes;
  });
  const StackSteps steps(pass, chunk);
  const double sums = product(steps.sums, depth_seconds(search, pass, chunk, tile.tile()));

  for (int slots = 1; slots <= tile.most_slots(); slots *= 2) {
    const int shared_bytes = spectra_shared_bytes(side, slots, pass.is_bounded());
    if (shared_bytes > search.device.shared_bytes || !search.allows("slots", slots)) continue;
    const bool is_lone =
        resident_workgroups(search.device, slots * side, tile.threads, shared_bytes) == 1;
    const auto seconds = [&](int64_t tiles, const TileSet& set, double column) {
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
    const Correlation& sets = pass.correlation;
    const double load_left = tile.load_column + tile.echo_column();
    const double store = tile.store_column + tile.fold_column() +
                         (pass.depth.folds.most_places() - 1) * chip::kMoveBins.at(side);
    const double transforms =
        product(steps.sums, seconds(pass.lefts(chunk), sets.left, load_left)) +
        product(steps.rights, seconds(pass.rights(chunk), sets.right, tile.load_column)) +
        product(steps.inverses, seconds(pass.results(chunk), sets.result, store));
    search.offer<ChipStacks>({side, slots, chunk}, product(pass.passes, transforms + sums) +
                                                       costs[kLaunchSeconds] +
                                                       dropped_tap_seconds(search));
  }
}

}  // namespace

bool ChipStacks::supports(const Search& search) {
  return StackPass::suits(search) && chip::has_kernels(search);
}

void ChipStacks::offer(Search& search) {
  chip::for_each_candidate(search, StoredTileSides{}, [&](const chip::Candidate& tile) {
    StackPass::for_each(search.problem, tile.tile(),
                        [&](const StackPass& pass) { offer_pass(tile, pass); });
  });
}

Needs ChipStacks::needs(const Problem& problem, const DeviceLimits& /*device*/,
                        const Config& config) {
  const StackPass pass(problem, config.tile(), config.chunk.targets);
  const StackSteps steps(pass, config.chunk);
  return {
      pass.passes * (2 * steps.sums + steps.rights + steps.inverses) + closing_launches(problem),
      ChipStackLayout(config.tile(), pass, config.chunk).bytes};
}

}  // namespace convkit::gpu
