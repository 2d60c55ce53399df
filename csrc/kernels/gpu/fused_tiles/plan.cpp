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
      const FusedTiles::Config config{tile.config(slots, share, extents.rows)};
      const int shared_bytes = config.shared_bytes();
      if (shared_bytes > search.device.shared_bytes) return;
      const int64_t items = share + 1;
      const double seconds =
          fixed +
          tile.fused_seconds(product(filters, config.splits), slots, shared_bytes,
                             product(items / slots, full_round) + round(product(items % slots)),
                             product(ceil_div(items, slots), alone));
      search.offer<Algorithm>(config, seconds);
    });
  });
}

// Of a processor, for each sector that its loads or its stores touch.
const Cost kSectorCycles{"gpu.fused_tiles.sector_cycles", 1.7};
const Cost kBrokenSectorFactor{"gpu.fused_tiles.broken_sector_factor", 1.2};
// Of the time of single channels' scraps, where a workgroup has less than a sector of each pixel.
const Cost kHalfSectorShare{"gpu.fused_tiles.half_sector_share", 0.03};
// For each bin of a filter's spectrum that a thread reads from the workspace.
const Cost kFilterInstructions{"gpu.fused_tiles.filter_instructions", 4};
// For each workgroup that writes the same spectra.
const Cost kSharerSeconds{"gpu.fused_tiles.sharer_seconds", 4e-8};
// Larger tiles leave a thread too few registers.
constexpr int kLargestRoomySide = 64;
const Cost kSpillFactor{"gpu.fused_tiles.spill_factor", 1.2};

void offer_channels(const chip::Candidate& planar) {
  Search& search = planar.search;
  const CostTable& costs = search.costs;
  const Extents& extents = planar.extents;
  const int side = planar.side;
  const int64_t filters = extents.groups * extents.columns;
  chip::FusedCandidate tile{planar.across(kWidestWavefront), Ready::kNone};
  tile.threads = channel_tile_threads(side);
  // The kernel counts the values of all filters' spectra in 32 bits.
  if (product(filters + kMaxWorkgroupSize, side, side) >= kMaxExtent ||
      tile.is_hopeless(product(2, filters, extents.rows)))
    return;
  const chip::Candidate::Columns columns = tile.columns();
  const Correlation work = tile.correlation();
  const auto pixels = [](const TileSet& set) {
    return product(ceil_div(set.y.used().count, set.y.step),
                   ceil_div(set.x.used().count, set.x.step));
  };
  const double fixed = tile.fixed_seconds();
  const double lines =
      tile.transform_line + tile.invert_line + side * costs[kFilterInstructions] / 2;
  const double alone =
      (tile.load_column + lines + tile.store_column) * costs[chip::kCyclesPerInstruction] +
      2 * costs[kMemoryLatencyCycles];
  const double spilling = side > kLargestRoomySide ? costs[kSpillFactor] : 1;
  const int size = element_bytes(search.problem.dtype);
  constexpr int kMostSlots = 32;
  for (int slots = kFewestChannelSlots; slots <= smaller(tile.most_slots(), kMostSlots);
       slots *= 2) {
    if (slots >= kFewestChannelSlots * filters || !search.allows("slots", slots)) continue;
    const int64_t alignment =
        common_divisor<int64_t>(common_divisor<int64_t>(slots, filters) * size, kSectorBytes);
    // Neighbouring pixels share their sectors if a workgroup has all channels.
    const double sectors = slots >= filters
                               ? product(filters, size) / kSectorBytes
                               : product(slots * size + kSectorBytes - alignment) / kSectorBytes *
                                     (alignment < kSectorBytes ? costs[kBrokenSectorFactor] : 1);
    const double first = tile.issue(slots * columns.right, tile.load_column) +
                         tile.issue(slots * side, tile.transform_line);
    const double round = tile.issue(slots * columns.left, tile.load_column) +
                         tile.issue(slots * side, lines) +
                         tile.issue(slots * columns.result, tile.store_column) +
                         (pixels(work.left) + pixels(work.result)) * sectors * costs[kSectorCycles];
    const double blocks = product(ceil_div(filters, slots));
    const double rereading = slots < filters && slots * size < kSectorBytes
                                 ? scrap_seconds(search) * costs[kHalfSectorShare]
                                 : 0;
    tile.for_each_share(extents.rows, blocks, [&](int64_t share) {
      const FusedTiles::Config config{
          {side, Ready::kNone, slots, share, ceil_div(extents.rows, share), true}};
      if (config.shared_bytes() > search.device.shared_bytes) return;
      search.offer<ChannelFusedTiles>(
          config,
          fixed + rereading +
              product(smaller(config.splits, search.device.processors * kSchedulers),
                      costs[kSharerSeconds]) +
              tile.fused_seconds(product(blocks, config.splits), slots, config.shared_bytes(),
                                 (first + product(share, round)) * spilling,
                                 (product(share) + 0.5) * alone));
    });
  }
}

}  // namespace

bool ChannelFusedTiles::supports(const Search& search) {
  const Problem& problem = search.problem;
  return FusedTiles::supports(search) && problem.geometry.groups > 1 &&
         problem.source().channels_last() && problem.target().channels_last();
}

void ChannelFusedTiles::offer(Search& search) {
  chip::for_each_candidate(search, ChannelTileSides{}, offer_channels);
}

bool FusedTiles::supports(const Search& search) {
  return search.problem.result != Role::kWeight && search.problem.sources() == 1 &&
         chip::has_kernels(search);
}

void FusedTiles::offer(Search& search) {
  chip::for_each_plain_candidate(
      search, [](const chip::Candidate& tile) { offer_tile<FusedTiles>({tile, Ready::kNone}); });
}

// The filter stays in shared memory anyway.
void ReadyFusedTiles::offer(Search& search) {
  chip::for_each_candidate(search, ReadyTileSides{}, [](const chip::Candidate& tile) {
    offer_tile<ReadyFusedTiles>({tile, Ready::kLeft});
  });
}

Needs FusedTiles::needs(const Problem& problem, const DeviceLimits& /*device*/,
                        const Config& config) {
  if (config.takes_channels) return {1, FilterSpectra::bytes(problem.geometry.filters(), config)};
  if (config.ready == Ready::kNone) return {1};
  const Extents whole = correlation_of(problem, config.tile()).extents;
  return {2, ReadyLayout(config.ready, whole, config.tile()).bytes};
}

}  // namespace convkit::gpu
