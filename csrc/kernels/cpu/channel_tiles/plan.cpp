#include "cpu/channel_tiles/algorithm.h"
#include "cpu/shared/costs.h"
#include "cpu/shared/line_costs.h"
#include "mending/mending.h"

namespace convkit::cpu {
namespace {

const Cost kRowCycles{"cpu.channel_tiles.row_cycles", 40};  // of the calls and loops for one row
// Each sweep is in the second-level cache while that holds most of the spectra, or beyond it.
const Cost kCoreCacheBytesPerCycle{"cpu.channel_tiles.core_cache_bytes_per_cycle", 64};

void offer_tile(Search& search, const LineLength& column, const LineLength& row) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Tile tile{2 * column.length, row.length};
  const bool is_weight = problem.result == Role::kWeight;
  const std::optional<Extents> whole = search.extents(tile);
  if (!whole) return;
  const ChannelTileLayout layout(tile, problem.result, whole->terms, vector_bytes(search.device));

  const double sweep_cycles =
      product(layout.values, 2, vector_bytes(search.device), kSweeps) /
      (layout.thread_bytes <= 2 * kCoreCacheBytes ? costs[kCoreCacheBytesPerCycle]
       : search.device.processors * layout.thread_bytes <= kSharedCacheBytes
           ? costs[kSharedCacheBytesPerCycle]
           : costs[kMemoryBytesPerCycle]);
  const double spill_cycles = product(layout.values, 2, vector_bytes(search.device), kSweeps) *
                              spilled_share(product(layout.thread_bytes)) *
                              costs[kSpilledByteCycles];
  const Correlation correlation = correlation_of(problem, tile);
  const auto cycles = [&](const TileSet& set, const Strided& tensor) {
    return set.x.used().count * line_cycles(costs, column) +
           column.length * (line_cycles(costs, row) + costs[kRowCycles]) +
           group_tile_cycles(search, set, tensor) + sweep_cycles + spill_cycles +
           costs[kTileCycles];
  };
  const TileSet& filter = is_weight ? correlation.result : correlation.right;
  const double tile_cycles =
      cycles(correlation.left, problem.source()) +
      cycles(is_weight ? correlation.right : correlation.result, problem.target()) +
      product(layout.values, costs[kSpectrumProductCycles]);
  const double factor = is_weight ? costs[kWeightFactor] : 1;
  const GroupLaneWork work(correlation, lanes_of(search));
  const double probes =
      zero_test(correlation) == ZeroTest::kNone ? probe_cycles(search, correlation) : 0;
  offer_group_lanes<ChannelTiles>(
      search, tile, correlation, cycles(filter, problem.weight),
      factor * tile_cycles + probes / product(work.filters, work.tiles));
}

}  // namespace

bool ChannelTiles::supports(const Search& search) {
  const Problem& problem = search.problem;
  return search.has_coverage && problem.geometry.groups > 1 &&
         (problem.result == Role::kWeight || problem.sources() == 1);
}

void ChannelTiles::offer(Search& search) {
  // Longer lines make spectra too large for any core's cache.
  constexpr int kLongestSide = 256;
  static const std::vector<LineLength> lengths = [] {
    std::vector<LineLength> all = line_lengths();
    while (all.back().length > kLongestSide) all.pop_back();
    return all;
  }();
  const Tile forced = search.forced_tile();
  const auto candidates = [&](const Coverage& cover, int samples_per_value, int forced_side) {
    if (forced_side == 0) return promising_lengths(lengths, cover, samples_per_value, kFixedPasses);
    std::vector<LineLength> only;
    for (const LineLength& line : lengths) {
      if (line.length * samples_per_value == forced_side) only.push_back(line);
    }
    return only;
  };
  const std::vector<LineLength> rows = candidates(search.x, 1, forced.width);
  for (const LineLength& column : candidates(search.y, 2, forced.height)) {
    for (const LineLength& row : rows) offer_tile(search, column, row);
  }
}

Needs ChannelTiles::needs(const Problem& problem, const DeviceLimits& device,
                          const Config& config) {
  const int64_t terms = correlation_of(problem, config.tile).extents.terms;
  const ChannelTileLayout layout(config.tile, problem.result, terms, vector_bytes(device));
  return {1 + mending_launches(problem), config.threads.count() * layout.thread_bytes};
}

}  // namespace convkit::cpu
