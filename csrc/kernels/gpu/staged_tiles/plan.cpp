#include "gpu/chip/costs.h"
#include "gpu/shared/gemm_costs.h"
#include "gpu/shared/mend_results.h"
#include "gpu/staged_tiles/algorithm.h"
#include "gpu/staged_tiles/layout.h"
#include "plan/fit_chunk.h"

namespace convkit::gpu {
namespace {

const Cost kResultCycles{"gpu.staged_tiles.result_cycles", 0.06};
// Against the same steps in a fused kernel.
const Cost kTransformFactor{"gpu.staged_tiles.transform_factor", 1};
// Of the tensors' traffic, which the transforms partly hide.
const Cost kExposedTrafficShare{"gpu.staged_tiles.exposed_traffic_share", 0.5};
// Likewise of the bytes that come with those of a few channels, unless the cache holds the tensors.
const Cost kExposedScrapShare{"gpu.staged_tiles.exposed_scrap_share", 0.3};
// Scraps of sectors cost both their bytes and their requests, so their waste counts about twice.
const Cost kWasteExponent{"gpu.staged_tiles.waste_exponent", 1.7};
// Where a processor has one strip, which loads, transforms and stores in turn.
const Cost kLoneFactor{"gpu.staged_tiles.lone_factor", 1.1};
const Cost kStageSeconds{"gpu.staged_tiles.stage_seconds", 2.5e-6};

// The tiles of one side.
struct Staging {
  const chip::Candidate& tile;
  Search& search = tile.search;
  const Extents& whole = tile.extents;
  double left_tiles = product(whole.groups, whole.rows, whole.terms);
  double right_tiles = product(whole.groups, whole.columns, whole.terms);
  double result_tiles = product(whole.groups, whole.rows, whole.columns);
  bool is_bounded = search.problem.boundary != Boundary::kZeros;

  // The channels of a group are neighbouring slots, but in a weight gradient.
  chip::Candidate with_slots(int slots) const {
    const int64_t channels = smaller(whole.terms, whole.columns);
    return tile.across(
        search.problem.result == Role::kWeight ? 1 : static_cast<int>(smaller(channels, slots)));
  }

  // Of all launches of the transforms and their inverse, with the tensors' traffic.
  double transform_seconds(const StagedTiles::Config& config, const ChunkCounts& counts,
                           const chip::Candidate::Columns& used) const {
    const int slots = config.slots;
    const chip::Candidate moves = with_slots(slots);
    const int size = element_bytes(config.spectrum_type);
    const double tile_bytes = product(2, config.tile.odd_bins(), size);
    const auto pass = [&](double tiles, int64_t minors, double columns, int run_bytes,
                          double for_boundary) {
      const double column = moves.load_column + for_boundary;
      const double filled = product(minors) / product(round_up(minors, slots));
      const double line = tile.transform_line + chip::kMoveBins.at(tile.side);
      // Below half a sector the requests count, so 16-bit values lose no more than float32 ones.
      const int in_word = larger(static_cast<int>(sizeof(float)) / run_bytes, 1);
      const int64_t run =
          smaller(minors, larger(slots, smaller(slots * in_word, kSectorBytes / run_bytes / 2)));
      const double waste = larger(1.0, product(kSectorBytes) / product(run, run_bytes));
      return (resident_strips(tile.side) == 1 ? search.costs[kLoneFactor] : 1) *
             overlapped(
                 search.costs[kTransformFactor] *
                     tile.kernel_seconds(
                         tiles / (slots * filled), slots,
                         staged_shared_bytes(tile.side, slots, is_bounded),
                         tile.issue(slots * columns, column) + tile.issue(slots * tile.side, line),
                         (column + line) * search.costs[chip::kCyclesPerInstruction], 0),
                 memory_seconds(
                     search, tiles * tile_bytes * std::pow(waste, search.costs[kWasteExponent])));
    };
    const Extents& chunk = config.chunk;
    const double bytes = search.tensor_bytes();
    const double scraps = memory_seconds(search, bytes) * (moves.access_waste - 1) *
                          larger(1 - kCachedTensorBytes / bytes, 0.0);
    return pass(product(left_tiles, counts.left_passes), chunk.terms, used.left, size,
                tile.echo_column()) +
           pass(product(right_tiles, counts.right_passes), chunk.terms, used.right, size, 0) +
           pass(result_tiles, chunk.columns, used.result, 2 * size, tile.fold_column()) +
           moves.tensor_seconds * search.costs[kExposedTrafficShare] +
           scraps * search.costs[kExposedScrapShare];
  }

  void offer(DType type) const {
    if (tile.side > kLargestStagedTile ||
        with_slots(kMostStagedSlots).is_hopeless(left_tiles + right_tiles + result_tiles))
      return;
    StagedTiles::Config config{tile.tile(), type};
    config.chunk = fit_chunk(whole, search.options.workspace_limit, [&](const Extents& chunk) {
      return StagedLayout(config.tile, chunk, whole, type).bytes;
    });
    const ChunkCounts counts(whole, config.chunk);
    // Sums over several chunks would be rounded again and again.
    if (type != DType::kFloat32 && counts.result_passes > 1) return;

    const chip::Candidate::Columns used = tile.columns();
    double transforms = std::numeric_limits<double>::infinity();
    StagedTiles::Config tried = config;
    for (tried.slots = 1; tried.slots <= smaller(kMostStagedSlots, tile.most_slots());
         tried.slots *= 2) {
      if (staged_shared_bytes(tile.side, tried.slots, is_bounded) > search.device.shared_bytes ||
          !search.allows("slots", tried.slots))
        continue;
      if (const double seconds = transform_seconds(tried, counts, used); seconds < transforms) {
        transforms = seconds;
        config = tried;
      }
    }
    const Needs needs = StagedTiles::needs(search.problem, search.device, config);
    const double closing = probe_seconds(search, tile.correlation()) + dropped_tap_seconds(search);
    const GemmWork work{type,
                        product(config.tile.odd_bins(), config.chunk.groups),
                        2 * config.chunk.rows,
                        2 * config.chunk.columns,
                        product(ceil_div(config.chunk.terms * element_bytes(type), kStepBytes)),
                        0,
                        0,
                        sizeof(float),
                        search.costs[kResultCycles]};
    for_each_gemm_shape(search, work, [&](const GemmShape& shape) {
      config.gemm = shape;
      const double step = overlapped(gemm_seconds(search, work, shape),
                                     memory_seconds(search, product(needs.workspace_bytes)));
      search.offer<StagedTiles>(config, product(needs.launches, search.costs[kStageSeconds]) +
                                            transforms + closing +
                                            product(counts.multiply_steps, step));
    });
  }
};

}  // namespace

bool StagedTiles::supports(const Search& search) { return chip::has_kernels(search); }

void StagedTiles::offer(Search& search) {
  chip::for_each_candidate(search, ChipTileSides{}, [&](const chip::Candidate& tile) {
    const Staging staging{tile};
    if (search.problem.dtype == DType::kBFloat16) staging.offer(DType::kBFloat16);
    staging.offer(DType::kFloat32);
  });
}

Needs StagedTiles::needs(const Problem& problem, const DeviceLimits& /*device*/,
                         const Config& config) {
  const Extents whole = correlation_of(problem, config.tile).extents;
  const ChunkCounts counts(whole, config.chunk);
  return {counts.within_stages(counts.steps() + closing_launches(problem)),
          StagedLayout(config.tile, config.chunk, whole, config.spectrum_type).bytes};
}

}  // namespace convkit::gpu
