// Candidates of the CPU engines. Costs count cycles of one core with two vector units.
#include "common/chunks.h"
#include "common/cpu_layout.h"
#include "common/line_search.h"
#include "common/split.h"

namespace convkit {
namespace {

constexpr double kCycleSeconds = 1 / 3e9;
constexpr double kForkCycles = 6000;            // to hand work to the pool and wait for it
constexpr int64_t kCoreCacheBytes = 640 << 10;  // that one thread's data can count on
constexpr int64_t kSharedCacheBytes = 16 << 20;
constexpr double kSharedCacheBytesPerCycle = 16;
constexpr double kMemoryBytesPerCycle = 5;
constexpr int kLongestLine = 1 << 12;

int vector_bytes(const Search& search) {
  return search.device.wavefront_size * static_cast<int>(sizeof(float));
}

const std::vector<LineLength>& line_lengths() {
  static const std::vector<LineLength> lengths = lengths_of(1, kLongestLine, [](int length) {
    return factorize(CpuRadices{}, length, Radices::kMost - 1).count;
  });
  return lengths;
}

// For each complex vector of a line.
constexpr double kLevelCycles = 1.7;  // times log2 of the length
constexpr double kPassCycles = 3;
constexpr double kTransposeCycles = 7;
constexpr double kSampleCycles = 5;  // to load or store it
constexpr double kProductCycles = 3;
constexpr double kTileCycles = 150;

double line_cycles(const LineLength& line) {
  return line.length * (kLevelCycles * std::log2(line.length) + kPassCycles * line.passes);
}

void offer_tile(Search& search, const LineLength& column, const LineLength& row, bool wound,
                bool is_smallest) {
  const Problem& problem = search.problem;
  const DType real = arithmetic_type(problem.dtype);
  const int lanes = vector_bytes(search) / element_bytes(real);
  Plan plan;
  plan.tile = {2 * column.length, row.length};
  plan.wound = wound;
  const std::optional<Extents> whole =
      search.extents(wound ? Tile{1, static_cast<int>(plan.tile.area())} : plan.tile);
  if (!whole) return;
  const int blocks = ceil_div(column.length, lanes);
  const auto tile_cycles = [&](int samples) {
    const int strips = ceil_div(wound ? row.length : smaller(samples, row.length), lanes);
    return strips * (line_cycles(column) + column.length * kSampleCycles +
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
      return CpuTileLayout(plan, chunk, real, vector_bytes(search));
    };
    const int64_t most = (search.options.workspace_limit - layout({1, 1, 1, 1}).winding_bytes) /
                         (is_private ? plan.slots : 1);
    for (const int64_t cache : {kCoreCacheBytes / 4, kCoreCacheBytes,
                                kSharedCacheBytes / (is_private ? threads : 1), most}) {
      plan.chunk = fit_chunk(own, smaller(cache, most), [&](const Extents& chunk) {
        return layout(chunk).chunk_bytes + layout(chunk).scratch_bytes * (is_private ? 1 : threads);
      });
      const CpuTileLayout chosen = layout(plan.chunk);
      plan.workspace_bytes = chosen.total_bytes(plan);
      const ChunkCounts counts(own, plan.chunk);
      plan.launches = is_private ? 1
                                 : counts.left_steps + counts.right_steps + counts.multiply_steps +
                                       counts.invert_steps;
      const double lefts = product(own.groups, own.rows, own.terms, counts.left_passes);
      const double rights = product(own.groups, own.columns, own.terms, counts.right_passes);
      const double results = product(own.groups, own.rows, own.columns);
      const double products = product(results, own.terms);
      const double moved = tile_bytes * (3 * (lefts + rights + results) +
                                         (chosen.by_bins ? products / 8 : products));
      const double traffic =
          is_private && chosen.chunk_bytes <= kCoreCacheBytes
              ? 0
              : moved / (plan.workspace_bytes <= kSharedCacheBytes ? kSharedCacheBytesPerCycle
                                                                   : kMemoryBytesPerCycle);
      const double cycles =
          lefts * image_cycles + rights * (is_weight ? image_cycles : filter_cycles) +
          results * (is_weight ? filter_cycles : image_cycles) + products * bins * kProductCycles +
          traffic + product(plan.workspace_bytes) / kMemoryBytesPerCycle;
      plan.seconds = (cycles / (is_private ? 1 : threads) + product(plan.launches, kForkCycles)) *
                     kCycleSeconds;
      search.offer(plan, is_smallest && !is_private && is_single(plan.chunk));
      if (counts.multiply_steps == 1) break;
    }
  }
}

}  // namespace

void offer_cpu_tiles(Search& search) {
  const int lanes = vector_bytes(search) / element_bytes(arithmetic_type(search.problem.dtype));
  // Columns fill whole vectors or nearly so, unless one tile holds the image.
  std::vector<LineLength> columns;
  for (const LineLength& line : line_lengths()) {
    const bool wastes_little =
        round_up(line.length, lanes) - line.length < 2 || line.length > 8 * lanes;
    if (wastes_little || 2 * line.length >= search.y.whole || search.options.tile.height > 0)
      columns.push_back(line);
  }
  for_each_line_pair(
      search, columns, line_lengths(),
      (kTransposeCycles + kSampleCycles + 5 * kLevelCycles) / kPassCycles,
      [&](const LineLength& column, const LineLength& row, bool wound, bool is_smallest) {
        offer_tile(search, column, row, wound, is_smallest);
      });
}

void offer_cpu_direct(Search& search) {
  if (!search.wants(Algorithm::kDirect)) return;
  constexpr int64_t kLongestBand = 4096;  // positions
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const bool is_weight = problem.result == Role::kWeight;
  const int threads = search.device.processors;
  const auto layout = [&](const Band& band) {
    return BandLayout(problem, band, vector_bytes(search));
  };
  const BandLayout least = layout({1, 1, 1});
  const int64_t room =
      smaller(kCoreCacheBytes, (search.options.workspace_limit - least.weight_bytes) / threads);

  // Only a weight gradient gains from several samples: it ends each band with sums across lanes.
  Band band{1, least.y.phases.cells, even_piece(least.x.phases.cells, kWidestBand)};
  if (is_weight)
    band.samples = clamped(kLongestBand / (band.rows * band.columns), 1, geometry.batch);
  band.rows = even_piece(band.rows, larger(kLongestBand / band.columns, least.y.halo));
  // Short bands would spend their time on the halo and on loading weights.
  constexpr int64_t kShortestBand = 256;
  while (true) {
    const BandLayout now = layout(band);
    const bool is_over_limit =
        least.weight_bytes + threads * now.thread_bytes > search.options.workspace_limit;
    const bool is_short =
        now.positions(band) <= kShortestBand || (band.samples == 1 && band.rows <= now.y.halo);
    const bool is_enough = now.bands(geometry.batch) * geometry.groups >= threads;
    if (!is_over_limit && (is_short || (now.thread_bytes <= room && is_enough))) break;
    int64_t& cut = band.samples > 1 ? band.samples : band.rows > 1 ? band.rows : band.columns;
    if (cut == 1) break;
    cut = ceil_div(cut, 2);
  }

  const BandLayout chosen = layout(band);
  const int64_t bands = chosen.bands(geometry.batch);
  const int64_t most_splits =
      is_weight ? larger((search.options.workspace_limit - threads * chosen.thread_bytes) /
                             larger(chosen.weight_bytes, 1),
                         1)
                : bands;
  const Split split = split_2d(threads, geometry.groups, smaller(bands, most_splits));
  Plan plan;
  plan.band = band;
  plan.launches = 2;
  plan.slots = static_cast<int>(split.rows * split.columns);
  plan.splits = split.columns;
  plan.workspace_bytes =
      chosen.weight_bytes * (is_weight ? plan.splits : 1) + plan.slots * chosen.thread_bytes;

  // One target loads a vector for each multiply-add; several share it.
  constexpr double kLoadCycles = 1;
  constexpr double kFmaCycles = 0.55;
  constexpr double kCopyCycles = 0.4;  // for each value
  constexpr double kWeightCycles = 2;
  constexpr double kBandCycles = 300;
  const int lanes = vector_bytes(search) / element_bytes(arithmetic_type(problem.dtype));
  const double vectors = product(ceil_div(chosen.positions(band), lanes));
  const double band_cycles =
      vectors * product(chosen.terms, larger(kLoadCycles, product(chosen.targets, kFmaCycles))) +
      kCopyCycles * (product(chosen.sources, chosen.channel_pitch) +
                     product(chosen.targets, chosen.target_pitch, chosen.y.phases.period,
                             chosen.x.phases.period)) +
      (is_weight ? product(chosen.terms, chosen.targets, kWeightCycles) : 0) + kBandCycles;
  plan.seconds =
      (product(geometry.groups,
               product(bands, band_cycles) + product(chosen.terms, chosen.targets, kWeightCycles)) /
           plan.slots +
       product(plan.launches, kForkCycles)) *
      kCycleSeconds;
  search.offer(plan, true);
}

}  // namespace convkit
