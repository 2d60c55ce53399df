// Candidates of the CPU's spectral engines.
#include "common/cpu_channel_layout.h"
#include "common/cpu_costs.h"
#include "common/line_search.h"
#include "common/mending.h"
#include "common/split.h"

namespace convkit {
namespace {

using namespace cpu_costs;

constexpr int kLongestLine = 1 << 12;

const std::vector<LineLength>& line_lengths() {
  static const std::vector<LineLength> lengths = lengths_of(1, kLongestLine, [](int length) {
    return factorize(CpuRadices{}, length, kMostCpuPasses).count;
  });
  return lengths;
}

// For each complex vector of a line.
constexpr double kLevelCycles = 1.7;  // times log2 of the length
constexpr double kPassCycles = 3;
constexpr double kTransposeCycles = 18;
constexpr double kStripRowCycles = 12;  // to find and check its two rows of samples
constexpr double kProductCycles = 3;
constexpr double kTileCycles = 150;
constexpr double kSweeps = 3;  // over a spectrum: for its columns, its rows and the product

// What a line costs beside its passes, in passes.
constexpr double kFixedPasses = 7;

double line_cycles(const LineLength& line) {
  return line.length * (kLevelCycles * std::log2(line.length) + kPassCycles * line.passes);
}

void offer_tile(Search& search, const LineLength& column, const LineLength& row, Tile piece,
                bool is_smallest) {
  const Problem& problem = search.problem;
  const DType real = arithmetic_type(problem.dtype);
  const int lanes = lanes_of(search);
  Plan plan;
  plan.tile = {2 * column.length, row.length};
  plan.wound = piece;
  const bool wound = plan.is_wound();
  const std::optional<Extents> whole = search.extents(plan.grid());
  if (!whole) return;
  const int blocks = ceil_div(column.length, lanes);
  const double sample_cycles = pixel_vector_cycles(search, problem.input) +
                               pixel_vector_cycles(search, problem.output) + kStripRowCycles;
  const auto tile_cycles = [&](int samples) {
    const int strips = ceil_div(wound ? row.length : smaller(samples, row.length), lanes);
    return strips * (line_cycles(column) + column.length * sample_cycles +
                     product(blocks, lanes, kTransposeCycles)) +
           blocks * (line_cycles(row) + (wound ? row.length * kProductCycles : 0)) + kTileCycles;
  };
  const bool is_weight = problem.result == Role::kWeight;
  const double image_cycles = tile_cycles(search.x.result);
  const double filter_cycles = tile_cycles(search.x.filter);
  const double bins = product(blocks, row.length);
  const double tile_bytes = product(bins, 2, vector_bytes(search));

  const int threads = search.device.processors;
  for (const Algorithm algorithm : {Algorithm::kFusedTiles, Algorithm::kStagedTiles}) {
    if (!search.wants(algorithm)) continue;
    const bool is_private = algorithm == Algorithm::kFusedTiles;
    const Split split = is_private ? split_2d(threads, whole->groups, whole->rows) : Split{1, 1};
    const Extents own{ceil_div(whole->groups, split.rows), ceil_div(whole->rows, split.columns),
                      whole->columns, whole->terms};
    plan.algorithm = algorithm;
    plan.slots = is_private ? static_cast<int>(split.rows * split.columns) : threads;
    const auto layout = [&](const Extents& chunk) {
      return CpuTileLayout(plan, chunk, *whole, real, vector_bytes(search));
    };
    const int64_t most = (search.options.workspace_limit - layout({1, 1, 1, 1}).winding_bytes) /
                         (is_private ? plan.slots : 1);
    for (const int64_t cache : {kCoreCacheBytes / 4, kCoreCacheBytes,
                                kSharedCacheBytes / (is_private ? threads : 1), most}) {
      plan.chunk =
          fit_chunk({own.groups, own.rows, own.columns, even_piece(own.terms, kLongestPlainSum)},
                    smaller(cache, most), [&](const Extents& chunk) {
                      return layout(chunk).chunk_bytes +
                             layout(chunk).scratch_bytes * (is_private ? 1 : threads);
                    });
      const CpuTileLayout chosen = layout(plan.chunk);
      plan.workspace_bytes = chosen.total_bytes(plan);
      const ChunkCounts counts(own, plan.chunk);
      plan.launches = (is_private ? 1 : chosen.staged_steps(counts)) + mending_launches(problem);
      const double lefts = product(own.groups, own.rows, own.terms, counts.left_passes);
      const double rights = product(own.groups, own.columns, own.terms, counts.right_passes);
      const double results = product(own.groups, own.rows, own.columns);
      const double products = product(results, own.terms);
      constexpr double kProductsPerLoad = 8;  // of blocks in registers
      const double moved = tile_bytes * (kSweeps * (lefts + rights + results) +
                                         (chosen.by_bins ? products / kProductsPerLoad : products));
      const double traffic =
          is_private && chosen.chunk_bytes <= kCoreCacheBytes
              ? 0
              : moved / (plan.workspace_bytes <= kSharedCacheBytes ? kSharedCacheBytesPerCycle
                                                                   : kMemoryBytesPerCycle);
      // Spectra that threads share pass between their caches.
      constexpr double kSharingFactor = 1.5;
      const double cycles =
          lefts * image_cycles + rights * (is_weight ? image_cycles : filter_cycles) +
          results * (is_weight ? filter_cycles : image_cycles) + products * bins * kProductCycles +
          traffic * (is_private ? 1 : kSharingFactor) +
          product(plan.workspace_bytes) / kMemoryBytesPerCycle;
      plan.seconds = (cycles / (is_private ? 1 : threads) +
                      product(is_private ? 1 : counts.steps(), kForkCycles)) *
                     kCycleSeconds;
      search.offer(plan, is_smallest && !is_private && is_single(plan.chunk));
      if (counts.multiply_steps == 1) break;
    }
  }
}

void offer_channel_tile(Search& search, const LineLength& column, const LineLength& row) {
  constexpr double kRowCycles = 40;  // of the calls and loops for one row
  const Problem& problem = search.problem;
  Plan plan{Algorithm::kFusedTiles, Variant::kChannelLanes};
  plan.tile = {2 * column.length, row.length};
  plan.launches = mending_launches(problem);
  const bool is_weight = problem.result == Role::kWeight;
  const std::optional<Extents> whole = search.extents(plan.tile);
  if (!whole || (!is_weight && whole->terms > 1)) return;
  const ChannelTileLayout layout(plan.tile, problem.result, whole->terms, vector_bytes(search));

  // Each sweep is in the second-level cache while that holds most of the spectra, or beyond it.
  constexpr double kCoreCacheBytesPerCycle = 64;
  const double sweep_cycles = product(layout.values, 2, vector_bytes(search), kSweeps) /
                              (layout.thread_bytes <= 2 * kCoreCacheBytes ? kCoreCacheBytesPerCycle
                               : search.device.processors * layout.thread_bytes <= kSharedCacheBytes
                                   ? kSharedCacheBytesPerCycle
                                   : kMemoryBytesPerCycle);
  const Correlation correlation = correlation_of(problem, plan.tile);
  const auto cycles = [&](const TileSet& set, const Strided& tensor) {
    return set.x.used().count * line_cycles(column) +
           column.length * (line_cycles(row) + kRowCycles) +
           group_tile_cycles(search, set, tensor) + sweep_cycles + kTileCycles;
  };
  const TileSet& filter = is_weight ? correlation.result : correlation.right;
  const double tile_cycles =
      cycles(correlation.left, problem.source()) +
      cycles(is_weight ? correlation.right : correlation.result, problem.target()) +
      product(layout.values, kProductCycles);
  offer_group_lanes(search, plan, correlation, layout.thread_bytes, cycles(filter, problem.weight),
                    tile_cycles);
}

void offer_channel_tiles(Search& search) {
  if (!search.wants(Algorithm::kFusedTiles) || search.problem.geometry.groups == 1) return;
  // Longer lines make spectra too large for any core's cache.
  constexpr int kLongestSide = 256;
  static const std::vector<LineLength> lengths = [] {
    std::vector<LineLength> all = line_lengths();
    while (all.back().length > kLongestSide) all.pop_back();
    return all;
  }();
  const Tile forced = search.options.tile;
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
    for (const LineLength& row : rows) offer_channel_tile(search, column, row);
  }
}

}  // namespace

void offer_cpu_tiles(Search& search) {
  offer_channel_tiles(search);
  const int lanes = lanes_of(search);
  // Columns fill whole vectors or nearly so, unless one tile holds the image.
  std::vector<LineLength> columns;
  for (const LineLength& line : line_lengths()) {
    constexpr int kManyVectors = 8;  // of which a partial one is a small share
    const bool wastes_little =
        round_up(line.length, lanes) - line.length <= 1 || line.length > kManyVectors * lanes;
    if (wastes_little || 2 * line.length >= search.y.whole || search.options.tile.height > 0)
      columns.push_back(line);
  }
  for_each_line_pair(
      search, columns, line_lengths(), kFixedPasses,
      [&](const LineLength& column, const LineLength& row, Tile piece, bool is_smallest) {
        offer_tile(search, column, row, piece, is_smallest);
      });
}

}  // namespace convkit
