#include "cpu/channel_direct/algorithm.h"
#include "cpu/shared/costs.h"

namespace convkit::cpu {
namespace {

constexpr int kSteps = 2;  // one for the weights, one for the bands

// Of a row's source, beside the panel's multiply-adds. In a depthwise layer it is a whole vector.
const Cost kLoadCycles{"cpu.channel_direct.load_cycles", 0.2};
const Cost kDepthwiseLoadCycles{"cpu.channel_direct.depthwise_load_cycles", 0.2};
const Cost kResultCycles{"cpu.channel_direct.result_cycles", 4};
const Cost kWeightCycles{"cpu.channel_direct.weight_cycles", 14};
// For a vector of them, or of their gradient, that passes between the caches of threads.
const Cost kSharedWeightCycles{"cpu.channel_direct.shared_weight_cycles", 6};

// The largest band whose source and panel stay in a core's cache, and that leaves each thread some.
std::optional<Band> channel_band(const Search& search) {
  // More cells than this save nothing more on loading the weights.
  constexpr int64_t kMostCells = 512;
  // Narrower bands would leave the transposes' blocks half empty.
  constexpr int64_t kMostColumnsPerRow = 16;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto cells = [&](const Axis& axis) {
    return even_piece(phases_of(axis, problem.transposed()).cells, kMostCells);
  };
  Band band{even_piece(geometry.batch, kMostCells), cells(geometry.y), cells(geometry.x)};
  const ChannelBandLayout one(problem, {1, 1, 1}, vector_bytes(search.device));
  if (product(one.down.size, one.across.size, one.pixel_pitch, vector_bytes(search.device)) >
          kSharedCacheBytes ||
      product(larger(geometry.y.stride, geometry.x.stride)) > kMostCells)
    return std::nullopt;
  // A quarter of the cache is left for weights. A depthwise band is read only once or twice, so it
  // gains nothing from more than a quarter.
  const int64_t cached = larger(kCoreCacheBytes * (one.is_depthwise ? 1 : 3) / 4,
                                2 * one.thread_size() * vector_bytes(search.device));
  const int64_t weight_bytes = one.split_size(problem, 1) * vector_bytes(search.device);
  const int64_t room =
      smaller(cached, (search.options.workspace_limit - weight_bytes) / search.device.processors);
  while (true) {
    const ChannelBandLayout layout(problem, band, vector_bytes(search.device));
    const int64_t tasks = layout.bands(geometry.batch) * layout.units * layout.panels;
    if (layout.cells() == 1 ||
        (layout.cells() <= kMostCells &&
         layout.thread_size() * vector_bytes(search.device) <= room &&
         (tasks >= search.device.processors || layout.cells() <= kMostColumnsPerRow)))
      return band;
    int64_t& cut = band.samples > 1 ? band.samples
                   : band.rows == 1 || band.columns > kMostColumnsPerRow * band.rows / 2
                       ? band.columns
                       : band.rows;
    cut = ceil_div(cut, 2);
  }
}

}  // namespace

bool ChannelDirect::supports(const Search& search) { return search.has_coverage; }

void ChannelDirect::offer(Search& search) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const std::optional<Band> band = channel_band(search);
  if (!band) return;
  const ChannelBandLayout layout(problem, *band, vector_bytes(search.device));
  const bool is_weight = problem.result == Role::kWeight;
  const int64_t bands = layout.bands(geometry.batch);
  const int64_t panels = layout.units * layout.panels;

  const double phases = product(layout.y.phases.period, layout.x.phases.period);
  const auto move_cycles = [&](const Strided& tensor, int64_t vectors) {
    if (layout.is_depthwise) return group_vector_cycles(search, tensor, tensor.channel);
    return channel_vector_cycles(search, tensor, tensor.channel) +
           (geometry.groups > 1 ? lone_vector_cycles(search, tensor) / product(vectors) : 0);
  };
  const double source_cycles =
      product(layout.source_size, move_cycles(problem.source(), layout.source_vectors)) +
      costs[kBandCycles];
  const double width = product(layout.target_vectors) / product(layout.panels);
  const double panel_cycles =
      product(layout.cells(), layout.terms,
              width * costs[kAlignedProductCycles] +
                  costs[layout.is_depthwise ? kDepthwiseLoadCycles : kLoadCycles]) +
      product(layout.cells(), phases, width, move_cycles(problem.target(), layout.target_vectors)) +
      product(is_weight ? product(layout.terms) : product(layout.cells(), phases), width,
              costs[kResultCycles]) +
      costs[kBandCycles];
  // Threads that share a band each stage it; those that share a gradient each keep a copy.
  const int threads = search.device.processors;
  for (const Split split : {split_2d(threads, panels, bands), split_2d(threads, panels, 1),
                            split_2d(threads, layout.units, bands), split_2d(threads, 1, bands)}) {
    const int64_t own_panels = ceil_div(panels, split.rows);
    const double unit_bytes = product(smaller(own_panels, layout.panels), width, layout.terms,
                                      vector_bytes(search.device));
    const double seconds =
        (product(ceil_div(bands, split.columns),
                 product(ceil_div(own_panels, layout.panels),
                         source_cycles + far_weight_cycles(costs, unit_bytes)) +
                     product(own_panels, panel_cycles)) +
         product(layout.shared_size(problem, split.columns), costs[kWeightCycles]) /
             product(WeightShares(problem, layout, split.count()).threads.count()) +
         (split.columns > 1 ? product(own_panels, width, layout.terms, costs[kSharedWeightCycles])
                            : 0) +
         image_sharing(search, split).cycles(costs) +
         product(kSteps, step_cycles(costs, split.count()))) *
        costs[kCycleSeconds];
    search.offer<ChannelDirect>({*band, split}, seconds);
  }
}

Needs ChannelDirect::needs(const Problem& problem, const DeviceLimits& device,
                           const Config& config) {
  const ChannelBandLayout layout(problem, config.band, vector_bytes(device));
  const int64_t vectors = layout.buffers_offset(problem, config.threads, config.threads.count());
  return {kSteps, round_up(vectors * vector_bytes(device), kWorkspaceAlignment)};
}

}  // namespace convkit::cpu
