#include "cpu/tiles/algorithm.h"
#include "cpu/tiles/costs.h"
#include "mending/mending.h"
#include "plan/fit_chunk.h"

namespace convkit::cpu {
namespace {

// Of a complex vector, in blocks that stay in registers.
const Cost kBlockProductCycles{"cpu.tiles.block_product_cycles", 3};
// Spectra that threads share pass between their caches.
const Cost kSharingFactor{"cpu.tiles.sharing_factor", 1.5};

// One tile under consideration.
struct Candidate : TileCosts {
  FusedTiles::Config config;  // but for its chunk
  Extents whole;
  Extents own;  // of a thread that has its own tiles; else the whole
  double mending_cycles;

  FusedTiles::Config with(const Extents& chunk) const {
    FusedTiles::Config complete = config;
    complete.chunk = chunk;
    return complete;
  }

  TileLayout layout(const Extents& chunk) const {
    return {with(chunk), whole, arithmetic_type(search.problem.dtype), vector_bytes(search.device)};
  }

  double seconds(const Extents& chunk, const ChunkCounts& counts) const {
    constexpr double kProductsPerLoad = 8;  // of blocks in registers
    const bool is_weight = search.problem.result == Role::kWeight;
    const bool is_staged = config.is_staged;
    const TileLayout chosen = layout(chunk);
    const double lefts = product(own.groups, own.rows, own.terms, counts.left_passes);
    const double rights = product(own.groups, own.columns, own.terms, counts.right_passes);
    const double results = product(own.groups, own.rows, own.columns);
    const double products = product(results, own.terms);
    const double moved = product(chosen.bins, 2, vector_bytes(search.device)) *
                         (kSweeps * (lefts + rights + results) +
                          (chosen.by_bins ? products / kProductsPerLoad : products));
    const double traffic =
        !is_staged && chosen.chunk_bytes <= kCoreCacheBytes
            ? 0
            : moved / costs[chosen.bytes <= kSharedCacheBytes ? kSharedCacheBytesPerCycle
                                                              : kMemoryBytesPerCycle];
    const double transforms =
        is_weight ? (lefts + rights) * image_cycles * costs[kWeightFactor] + results * filter_cycles
                  : (lefts + results) * image_cycles + rights * filter_cycles;
    const double cycles =
        transforms +
        product(products, chosen.bins,
                costs[chosen.by_bins ? kBlockProductCycles : kSpectrumProductCycles]) +
        traffic * (is_staged ? costs[kSharingFactor] : 1) +
        product(chosen.bytes) / costs[kMemoryBytesPerCycle] +
        fresh_workspace_cycles(search.costs,
                               is_staged ? chosen.bytes : chosen.bytes / config.threads);
    // Staged threads take runs of tiles, and meet where those are channels of the same pixels.
    const int64_t channels = chunk.groups * (chunk.rows < config.threads ? chunk.columns : 1);
    const Split sharing = is_staged ? split_2d(config.threads, channels, 1)
                                    : split_2d(config.threads, whole.groups, whole.rows);
    // The rows of a weight's gradient are its inputs.
    const int64_t sharing_inputs =
        is_staged ? clamped(config.threads / chunk.groups, 1, chunk.rows) : sharing.columns;
    return (cycles / (is_staged ? config.threads : 1) + mending_cycles +
            product(is_staged ? chosen.staged_steps(counts) : 1,
                    step_cycles(costs, config.threads)) +
            image_sharing(search, sharing).cycles_by_planes(costs) +
            weight_sharing(search, sharing_inputs).cycles_by_planes(costs)) *
           costs[kCycleSeconds];
  }

  // Chunks for each level of the caches.
  template <class Algorithm>
  void offer() const {
    const int threads = search.device.processors;
    const bool is_staged = config.is_staged;
    const int64_t most = (search.options.workspace_limit - layout({1, 1, 1, 1}).scratch_offset) /
                         (is_staged ? 1 : config.threads);
    for (const int64_t cache : {kCoreCacheBytes / 4, kCoreCacheBytes,
                                kSharedCacheBytes / (is_staged ? 1 : threads), most}) {
      const Extents chunk =
          fit_chunk({own.groups, own.rows, own.columns, even_piece(own.terms, kLongestPlainSum)},
                    smaller(cache, most), [&](const Extents& size) {
                      const TileLayout tried = layout(size);
                      return tried.chunk_bytes + tried.scratch_bytes * (is_staged ? threads : 1);
                    });
      const ChunkCounts counts(own, chunk);
      search.offer<Algorithm>(with(chunk), seconds(chunk, counts));
      if (counts.multiply_steps == 1) break;
    }
  }
};

template <class Algorithm>
void offer_tiles(Search& search, bool is_staged) {
  const int threads = search.device.processors;
  for_each_tiling(search, [&](const TileCosts& tile, const Extents& whole) {
    const Split split = is_staged ? Split{1, 1} : split_2d(threads, whole.groups, whole.rows);
    const Extents own{ceil_div(whole.groups, split.rows), ceil_div(whole.rows, split.columns),
                      whole.columns, whole.terms};
    const FusedTiles::Config config{tile.tiling, is_staged,
                                    is_staged ? threads : static_cast<int>(split.count())};
    const double probes = probe_cycles(search, correlation_of(search.problem, tile.tiling.grid()));
    Candidate{tile, config, whole, own, probes / threads}.offer<Algorithm>();
  });
}

}  // namespace

bool FusedTiles::supports(const Search& search) { return search.has_coverage; }

void FusedTiles::offer(Search& search) { offer_tiles<FusedTiles>(search, false); }

void StagedTiles::offer(Search& search) { offer_tiles<StagedTiles>(search, true); }

Needs FusedTiles::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const Extents whole = correlation_of(problem, config.grid()).extents;
  const TileLayout layout(config, whole, arithmetic_type(problem.dtype), vector_bytes(device));
  if (!config.is_staged) return {1 + mending_launches(problem), layout.bytes};
  const ChunkCounts counts(whole, config.chunk);
  return {counts.within_stages(layout.staged_steps(counts) + mending_launches(problem)),
          layout.bytes};
}

}  // namespace convkit::cpu
