#include "gpu/chip/fused_costs.h"
#include "gpu/fused_sum/algorithm.h"

namespace convkit::gpu {
namespace {

// Of the cache's time for the rest of each sample's sector, which comes again for every sum.
const Cost kScrapShare{"gpu.fused_sum.scrap_share", 0.3};

// The launch that adds up partial sums also zeroes dropped taps.
bool has_last_launch(const Problem& problem, const FusedConfig& config) {
  return config.splits > 1 || has_dropped_taps(problem);
}

template <class Algorithm>
void offer_tile(const chip::FusedCandidate& tile) {
  Search& search = tile.search;
  const Problem& problem = search.problem;
  const Extents& extents = tile.extents;
  const int side = tile.side;
  const int slots_per_pair = tile.is_ready() ? 1 : 2;
  const double sums = product(extents.groups, extents.rows, extents.columns);
  if (!tile.makes_sense() || tile.is_hopeless(slots_per_pair * sums * product(extents.terms)))
    return;
  const chip::Candidate::Columns columns = tile.columns();
  const double scraps =
      product(sums, extents.terms, slots_per_pair, columns.left, columns.left,
              element_bytes(problem.dtype), tile.access_waste - 1, search.costs[kScrapShare]);
  const double fixed = tile.fixed_seconds() + cache_seconds(search, scraps);
  const double per_instruction = search.costs[chip::kCyclesPerInstruction];
  const double add =
      chip::kAddProduct.at(side) + (tile.is_ready() ? 2 * chip::kMoveBins.at(side) : 0);
  const double alone = (tile.load_column + tile.transform_line + add) * per_instruction +
                       search.costs[kMemoryLatencyCycles];
  const double finish = tile.invert_line + tile.store_column;
  tile.for_each_slot_count(2, [&](int slots) {
    const auto round = [&](double pairs) {
      return tile.issue(slots_per_pair * pairs * larger(columns.left, columns.right),
                        tile.load_column) +
             tile.issue(slots_per_pair * pairs * side, tile.transform_line + add);
    };
    const int pairs = slots / slots_per_pair;
    const double full_round = round(pairs);
    const auto offer = [&](int64_t share) {
      const FusedSum::Config config{tile.config(slots, share, extents.terms)};
      const int shared_bytes = config.shared_bytes();
      if (shared_bytes > search.device.shared_bytes) return;
      double seconds =
          fixed +
          tile.fused_seconds(product(sums, config.splits), slots, shared_bytes,
                             product(share / pairs, full_round) + round(product(share % pairs)) +
                                 tile.issue(side, finish),
                             product(ceil_div(share, pairs), alone) + finish * per_instruction);
      if (seconds < search.bar() && has_last_launch(problem, config)) {
        const FusedSumLayout layout(problem, config, extents);
        seconds += partial_sum_seconds(search, layout.bytes - layout.sums_offset) +
                   dropped_tap_seconds(search);
      }
      search.offer<Algorithm>(config, seconds);
    };
    if (problem.result == Role::kWeight) {
      tile.for_each_share(extents.terms, sums, offer);
    } else {
      offer(extents.terms);
    }
  });
}

}  // namespace

bool FusedSum::supports(const Search& search) {
  // Only a weight gradient's sum can be split.
  const Problem& problem = search.problem;
  return (problem.result == Role::kWeight || problem.sources() <= kMostTilesPerWorkgroup) &&
         chip::has_kernels(search);
}

void FusedSum::offer(Search& search) {
  chip::for_each_plain_candidate(
      search, [](const chip::Candidate& tile) { offer_tile<FusedSum>({tile, Ready::kNone}); });
}

void ReadyFusedSum::offer(Search& search) {
  chip::for_each_candidate(search, ReadyTileSides{}, [](const chip::Candidate& tile) {
    offer_tile<ReadyFusedSum>(
        {tile, tile.extents.columns > tile.extents.rows ? Ready::kLeft : Ready::kRight});
  });
}

Needs FusedSum::needs(const Problem& problem, const DeviceLimits& /*device*/,
                      const Config& config) {
  return {1 + (config.ready == Ready::kNone ? 0 : 1) + (has_last_launch(problem, config) ? 1 : 0),
          FusedSumLayout(problem, config, correlation_of(problem, config.tile()).extents).bytes};
}

}  // namespace convkit::gpu
