#include "gpu/chip/fused_costs.h"
#include "gpu/fused_tiles/algorithm.h"

namespace convkit::gpu {
namespace {

template <class Algorithm>
void offer_tile(const chip::FusedCandidate& tile) {
  Search& search = tile.search;
  const Extents& extents = tile.extents;
  const int side = tile.side;
  const double filters = product(extents.groups, extents.columns);
  if (!tile.makes_sense() ||
      tile.is_hopeless((tile.is_ready() ? 1 : 2) * filters * product(extents.rows)))
    return;
  const chip::Candidate::Columns columns = tile.columns();
  const double fixed = tile.fixed_seconds();
  const double column = tile.is_ready() ? 0 : tile.load_column;
  const double lines =
      (tile.is_ready() ? chip::kMoveBins.at(side) : tile.transform_line) + tile.invert_line;
  const double alone =
      (column + lines + tile.store_column) * search.costs[chip::kCyclesPerInstruction] +
      search.costs[kMemoryLatencyCycles];
  tile.for_each_slot_count(1, [&](int slots) {
    const auto round = [&](double used) {
      return tile.issue(used * columns.left, column) + tile.issue(used * side, lines) +
             tile.issue(used * columns.result, tile.store_column);
    };
    const double full_round = round(slots);
    tile.for_each_share(extents.rows, filters, [&](int64_t share) {
      const int shared_bytes = fused_shared_bytes(side, slots, share);
      if (shared_bytes > search.device.shared_bytes) return;
      const int64_t items = share + 1;
      const int64_t splits = ceil_div(extents.rows, share);
      const double seconds =
          fixed +
          tile.fused_seconds(product(filters, splits), slots, shared_bytes,
                             product(items / slots, full_round) + round(product(items % slots)),
                             product(ceil_div(items, slots), alone));
      search.offer<Algorithm>({{side, tile.ready, slots, share, splits}}, seconds);
    });
  });
}

}  // namespace

bool FusedTiles::supports(const Search& search) {
  return search.problem.result != Role::kWeight && search.problem.sources() == 1 &&
         chip::has_kernels(search);
}

void FusedTiles::offer(Search& search) {
  chip::for_each_candidate(search, ChipTileSides{}, [](const chip::Candidate& tile) {
    offer_tile<FusedTiles>({tile, Ready::kNone});
  });
}

// The filter stays in shared memory anyway.
void ReadyFusedTiles::offer(Search& search) {
  chip::for_each_candidate(search, ReadyTileSides{}, [](const chip::Candidate& tile) {
    offer_tile<ReadyFusedTiles>({tile, Ready::kLeft});
  });
}

Needs FusedTiles::needs(const Problem& problem, const DeviceLimits& /*device*/,
                        const Config& config) {
  if (config.ready == Ready::kNone) return {1};
  const Extents whole = correlation_of(problem, config.tile()).extents;
  return {2, ReadyLayout(config.ready, whole, config.tile()).bytes};
}

}  // namespace convkit::gpu
