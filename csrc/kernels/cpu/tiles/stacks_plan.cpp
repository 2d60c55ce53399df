#include "cpu/tiles/costs.h"
#include "cpu/tiles/stack_layout.h"
#include "mending/mending.h"

namespace convkit::cpu {
namespace {

// For each complex vector: of a product along the depth, and to gather it for those or put it back.
const Cost kDepthProductCycles{"cpu.tiles.depth_product_cycles", 2.4};
const Cost kGatherCycles{"cpu.tiles.depth_gather_cycles", 8};
// For each tap of a weight gradient: to zero it if it is dropped, and to look at it afterwards.
const Cost kGradientTapCycles{"cpu.tiles.gradient_tap_cycles", 12};

int64_t parallel_steps(const StackPass& pass, const StackExtents& chunk) {
  // A chunk has its sources, its sums and its targets; a chunk of groups has their filters.
  return pass.group_chunks(chunk) * (3 * pass.steps(chunk) + 1);
}

double estimate(const TileCosts& tile, const StackPass& pass, const StackedTiles::Config& config) {
  const Search& search = tile.search;
  const CostTable& costs = search.costs;
  const StackExtents& chunk = config.chunk;
  const StackLayout layout(config, pass, vector_bytes(search.device));
  const auto turns = [&](int64_t tiles) { return product(ceil_div(tiles, config.threads)); };
  const int64_t targets = chunk.groups * chunk.targets * chunk.stacks * chunk.slices;
  const int64_t filters = chunk.groups * chunk.targets * pass.sources * pass.depth.taps;
  const double spectra = product(pass.lefts(chunk) + pass.rights(chunk) + pass.results(chunk));
  // Each is written once and read once.
  const double traffic =
      product(2, spectra, layout.bins, 2, vector_bytes(search.device)) /
      costs[layout.bytes <= kSharedCacheBytes ? kSharedCacheBytesPerCycle : kMemoryBytesPerCycle];
  const double chunk_cycles =
      (turns(pass.lefts(chunk)) + turns(targets)) * tile.image_cycles +
      (product(layout.bins,
               pass.products(chunk, kDepthBlock, kDepthBlock - 1) * costs[kDepthProductCycles] +
                   spectra * costs[kGatherCycles]) +
       traffic) /
          config.threads;
  const double cycles = product(pass.group_chunks(chunk), product(pass.steps(chunk), chunk_cycles) +
                                                              turns(filters) * tile.filter_cycles) +
                        product(parallel_steps(pass, chunk), step_cycles(costs, config.threads));
  const Geometry& geometry = search.problem.geometry;
  const double gradient_taps = pass.is_weight ? product(geometry.filters(), geometry.taps()) : 0;
  return (product(pass.passes, cycles) + gradient_taps * costs[kGradientTapCycles] +
          fresh_workspace_cycles(search.costs, layout.bytes) / config.threads) *
         costs[kCycleSeconds];
}

}  // namespace

bool StackedTiles::supports(const Search& search) { return StackPass::suits(search); }

void StackedTiles::offer(Search& search) {
  for_each_tiling(search, [&](const TileCosts& tile, const Extents& /*whole*/) {
    StackPass::for_each(search.problem, tile.tiling.grid(), [&](const StackPass& pass) {
      const auto with = [&](const StackExtents& chunk) {
        return Config{tile.tiling, search.device.processors, chunk};
      };
      const Config config =
          with(pass.fit(static_cast<int64_t>(kKeptWorkspaceBytes), search.options.workspace_limit,
                        [&](const StackExtents& chunk) {
                          return StackLayout(with(chunk), pass, vector_bytes(search.device)).bytes;
                        }));
      search.offer<StackedTiles>(config, estimate(tile, pass, config));
    });
  });
}

Needs StackedTiles::needs(const Problem& problem, const DeviceLimits& device,
                          const Config& config) {
  const StackPass pass(problem, config.grid(), config.chunk.targets);
  return {pass.passes * parallel_steps(pass, config.chunk) + mending_launches(problem),
          StackLayout(config, pass, vector_bytes(device)).bytes};
}

}  // namespace convkit::cpu
