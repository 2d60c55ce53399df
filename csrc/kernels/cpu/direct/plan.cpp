#include "cpu/direct/algorithm.h"
#include "cpu/shared/costs.h"

namespace convkit::cpu {
namespace {

constexpr int kSteps = 2;  // one for the weights, one for the bands

const Cost kFmaCycles{"cpu.direct.fma_cycles", 0.9};
// One target loads a vector for each multiply-add; several share it.
const Cost kLoadCycles{"cpu.direct.load_cycles", 2.2};
const Cost kWeightCycles{"cpu.direct.weight_cycles", 4};
const Cost kLaneSumCycles{"cpu.direct.lane_sum_cycles", 12};
// To start moving one row of a band, and to start a block of sums.
const Cost kRowCycles{"cpu.direct.row_cycles", 8};
const Cost kBlockCycles{"cpu.direct.block_cycles", 3};
// Phases that interleave in a tensor are written value by value, and read so unless they are two.
const Cost kInterleavedFactor{"cpu.direct.interleaved_factor", 9};
const Cost kAlternatingFactor{"cpu.direct.alternating_factor", 2};
// Each group passes over all lines of a channels-last tensor, which the shared cache may lose.
const Cost kFarLineCycles{"cpu.direct.far_line_cycles", 2.5};

// The largest that stays in a core's cache, and that leaves each thread some.
Band best_band(const Search& search) {
  constexpr int64_t kLongestBand = 4096;  // positions
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const int threads = search.device.processors;
  const auto layout = [&](const Band& band) {
    return BandLayout(problem, band, vector_bytes(search.device));
  };
  const BandLayout least = layout({1, 1, 1});
  const int64_t room =
      smaller(kCoreCacheBytes, (search.options.workspace_limit - least.weight_bytes) / threads);

  // Only a weight gradient gains from several samples: it ends each band with sums across lanes.
  Band band{1, least.y.phases.cells, even_piece(least.x.phases.cells, kWidestBand)};
  if (problem.result == Role::kWeight)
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
  return band;
}

}  // namespace

bool Direct::supports(const Search& /*search*/) { return true; }

void Direct::offer(Search& search) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const bool is_weight = problem.result == Role::kWeight;
  const int threads = search.device.processors;
  const Band band = best_band(search);
  const BandLayout chosen(problem, band, vector_bytes(search.device));
  const int64_t bands = chosen.bands(geometry.batch);
  const int64_t most_splits =
      is_weight ? larger((search.options.workspace_limit - threads * chosen.thread_bytes) /
                             larger(chosen.weight_bytes, 1),
                         1)
                : bands;
  const Split split = split_2d(threads, geometry.groups, smaller(bands, most_splits));

  const int lanes = lanes_of(search);
  const double vectors = product(ceil_div(chosen.positions(band), lanes));
  const auto copy_cycles = [&](const Strided& tensor, int64_t channels, double factor) {
    const int64_t together = smaller(channels, kChannelsAtOnce);
    const double cycles = pixel_vector_cycles(search, tensor, together) / lanes;
    if (tensor.column == 1) return cycles * factor;
    return cycles + (geometry.groups > 1 ? far_share(search.tensor_bytes()) : 0) *
                        line_share(search, tensor.column) / product(together) *
                        costs[kFarLineCycles];
  };
  const int64_t source_step = chosen.x.phases.cell_step;
  const double source_factor =
      source_step == 1 ? 1 : costs[source_step == 2 ? kAlternatingFactor : kInterleavedFactor];
  const double target_factor = chosen.x.phases.period == 1 ? 1 : costs[kInterleavedFactor];
  const double phases = product(chosen.y.phases.period, chosen.x.phases.period);
  const double rows = product(band.samples, product(chosen.sources, chosen.y.copies,
                                                    chosen.x.copies, band.rows + chosen.y.halo) +
                                                product(chosen.targets, phases, band.rows));
  const double band_cycles =
      vectors *
          product(chosen.terms, costs[kLoadCycles] + product(chosen.targets, costs[kFmaCycles])) +
      product(2, chosen.sources, chosen.channel_pitch,
              copy_cycles(problem.source(), chosen.sources, source_factor)) +
      product(chosen.targets, chosen.target_pitch, phases,
              copy_cycles(problem.target(), chosen.targets, target_factor)) +
      (is_weight ? product(chosen.terms, chosen.targets, costs[kLaneSumCycles])
                 : product(vectors, phases, chosen.targets, costs[kBlockCycles])) +
      far_weight_cycles(costs, product(chosen.weight_bytes) / product(geometry.groups)) +
      rows * costs[kRowCycles] + costs[kBandCycles];
  const double weight_cycles =
      product(geometry.groups, chosen.terms, chosen.targets, costs[kWeightCycles]) /
      product(split.count());
  const double seconds =
      (product(ceil_div(geometry.groups, split.rows), ceil_div(bands, split.columns), band_cycles) +
       weight_cycles + image_sharing(search, split).cycles_by_planes(costs) +
       product(kSteps, step_cycles(costs, split.count()))) *
      costs[kCycleSeconds];
  search.offer<Direct>({band, split}, seconds);
}

Needs Direct::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const BandLayout layout(problem, config.band, vector_bytes(device));
  return {kSteps, layout.buffers_offset(problem, config.threads, config.threads.count())};
}

}  // namespace convkit::cpu
