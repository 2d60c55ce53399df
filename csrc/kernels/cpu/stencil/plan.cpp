#include "cpu/stencil/costs.h"

namespace convkit::cpu {
namespace {

// `height` and `width` count the results of one tile.
void offer_tile(Search& search, int height, int width) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Tile tile{height + search.y.filter - 1, width + search.x.filter - 1};
  if (!search.extents(tile)) return;
  const Correlation correlation = correlation_of(problem, tile);
  const bool is_weight = correlation.is_weight_gradient();
  const TileSet& signal = correlation.left;
  const TileSet& taps = correlation.right;
  const double tile_cycles =
      sliding_cycles(search, correlation) + group_tile_cycles(search, signal, problem.source()) +
      group_tile_cycles(search, is_weight ? taps : correlation.result, problem.target()) +
      costs[kBandCycles];
  offer_group_lanes<Stencil>(
      search, tile, correlation,
      group_tile_cycles(search, is_weight ? correlation.result : taps, problem.weight),
      tile_cycles);
}

}  // namespace

bool Stencil::supports(const Search& search) {
  const Problem& problem = search.problem;
  return has_sliding_planes(search) && (problem.result == Role::kWeight || problem.sources() == 1);
}

void Stencil::offer(Search& search) {
  const int width = sliding_width(search);
  // Samples and results share a core's cache with the tensors that stream through it.
  const auto cached_rows =
      static_cast<int>(kCoreCacheBytes / 3 / vector_bytes(search.device) / width);
  for (int height = smaller(search.y.result, cached_rows); height > 0; height /= 2)
    offer_tile(search, height, width);
}

Needs Stencil::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const SlidingLayout layout(correlation_of(problem, config.tile), vector_bytes(device));
  return {1, config.threads.count() * layout.thread_bytes};
}

}  // namespace convkit::cpu
