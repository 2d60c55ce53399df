// Candidates of the CPU's direct engines.
#include "common/cpu_channel_layout.h"
#include "common/cpu_costs.h"
#include "common/cpu_upsampling_layout.h"
#include "common/split.h"

namespace convkit {
namespace {

using namespace cpu_costs;

constexpr double kFmaCycles = 0.9;
constexpr double kProductCycles = 0.7;  // of the engines whose loads are all aligned
constexpr double kBandCycles = 300;

void offer_pixel_lanes(Search& search) {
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
  constexpr double kLoadCycles = 2.2;
  constexpr double kWeightCycles = 4;
  constexpr double kLaneSumCycles = 12;
  const int lanes = lanes_of(search);
  const double vectors = product(ceil_div(chosen.positions(band), lanes));
  // Phases that interleave in a tensor are not moved as vectors.
  constexpr double kInterleavedFactor = 9;
  const auto copy_cycles = [&](const Strided& tensor, int64_t step) {
    return pixel_vector_cycles(search, tensor) *
           (tensor.column == 1 && step > 1 ? kInterleavedFactor : 1) / lanes;
  };
  const double band_cycles =
      vectors * product(chosen.terms, kLoadCycles + product(chosen.targets, kFmaCycles)) +
      product(2, chosen.sources, chosen.channel_pitch,
              copy_cycles(problem.source(), chosen.x.phases.cell_step)) +
      product(chosen.targets, chosen.target_pitch, chosen.y.phases.period, chosen.x.phases.period,
              copy_cycles(problem.target(), chosen.x.phases.period)) +
      (is_weight ? product(chosen.terms, chosen.targets, kLaneSumCycles) : 0) + kBandCycles;
  plan.seconds =
      (product(geometry.groups,
               product(bands, band_cycles) + product(chosen.terms, chosen.targets, kWeightCycles)) /
           plan.slots +
       product(plan.launches, kForkCycles)) *
      kCycleSeconds;
  search.offer(plan, true);
}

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
  const ChannelBandLayout one(problem, {1, 1, 1}, vector_bytes(search));
  if (product(one.down.size, one.across.size, one.pixel_pitch, vector_bytes(search)) >
          kSharedCacheBytes ||
      product(larger(geometry.y.stride, geometry.x.stride)) > kMostCells)
    return std::nullopt;
  // A quarter of the cache is left for weights. A depthwise band is read only once or twice, so it
  // gains nothing from more than a quarter.
  const int64_t cached = larger(kCoreCacheBytes * (one.is_depthwise ? 1 : 3) / 4,
                                2 * one.thread_size() * vector_bytes(search));
  const int64_t weight_bytes = one.split_size(problem, 1) * vector_bytes(search);
  const int64_t room =
      smaller(cached, (search.options.workspace_limit - weight_bytes) / search.device.processors);
  while (true) {
    const ChannelBandLayout layout(problem, band, vector_bytes(search));
    const int64_t tasks = layout.bands(geometry.batch) * layout.units * layout.panels;
    if (layout.cells() == 1 ||
        (layout.cells() <= kMostCells && layout.thread_size() * vector_bytes(search) <= room &&
         (tasks >= search.device.processors || layout.cells() <= kMostColumnsPerRow)))
      return band;
    int64_t& cut = band.samples > 1 ? band.samples
                   : band.rows == 1 || band.columns > kMostColumnsPerRow * band.rows / 2
                       ? band.columns
                       : band.rows;
    cut = ceil_div(cut, 2);
  }
}

void offer_channel_lanes(Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const std::optional<Band> band = search.has_coverage ? channel_band(search) : std::nullopt;
  if (!band) return;
  const ChannelBandLayout layout(problem, *band, vector_bytes(search));
  const bool is_weight = problem.result == Role::kWeight;
  const int64_t bands = layout.bands(geometry.batch);
  const int64_t panels = layout.units * layout.panels;

  constexpr double kLoadCycles = 0.2;  // of a row's source, beside the panel's multiply-adds
  constexpr double kResultCycles = 4;
  constexpr double kWeightCycles = 14;
  const double phases = product(layout.y.phases.period, layout.x.phases.period);
  const double source_cycles =
      product(layout.source_size,
              channel_vector_cycles(search, problem.source(), problem.source().channel)) +
      kBandCycles;
  const double width = product(layout.target_vectors) / product(layout.panels);
  const double panel_cycles =
      product(layout.cells(), layout.terms, width * kProductCycles + kLoadCycles) +
      product(layout.cells(), phases, width,
              channel_vector_cycles(search, problem.target(), problem.target().channel)) +
      product(is_weight ? product(layout.terms) : product(layout.cells(), phases), width,
              kResultCycles) +
      kBandCycles;
  // Threads that share a band each stage it; those that share a gradient each keep a copy.
  const int threads = search.device.processors;
  for (const Split split : {split_2d(threads, panels, bands), split_2d(threads, panels, 1),
                            split_2d(threads, layout.units, bands)}) {
    Plan plan{Algorithm::kDirect, Variant::kChannelLanes};
    plan.band = *band;
    plan.launches = 2;
    plan.slots = static_cast<int>(split.rows * split.columns);
    plan.splits = split.columns;
    plan.workspace_bytes =
        round_up((layout.shared_size(problem, plan.splits) + plan.slots * layout.thread_size()) *
                     vector_bytes(search),
                 kWorkspaceAlignment);
    const int64_t own_panels = ceil_div(panels, split.rows);
    plan.seconds = (product(ceil_div(bands, split.columns),
                            product(ceil_div(own_panels, layout.panels), source_cycles) +
                                product(own_panels, panel_cycles)) +
                    product(layout.shared_size(problem, plan.splits), kWeightCycles) / plan.slots +
                    product(plan.launches, kForkCycles)) *
                   kCycleSeconds;
    search.offer(plan);
  }
}

// How many products of one axis have a sample, not padding.
double products_with_samples(const Comb& signal, const Coverage& cover) {
  const auto triangle = [](double side) { return side > 0 ? side * (side + 1) / 2 : 0; };
  const auto before = [&](double position) {
    return triangle(position) - triangle(position - cover.result) -
           triangle(position - cover.filter) + triangle(position - cover.result - cover.filter);
  };
  return before(signal.offset + signal.count) - before(signal.offset);
}

// `height` and `width` count the results of one tile.
void offer_stencil_tile(Search& search, int height, int width) {
  constexpr double kSlideCycles = 3;  // for each row of a piece of the filter
  constexpr double kSumCycles = 1.5;  // to add a piece's sum to a result
  const Problem& problem = search.problem;
  Plan plan{Algorithm::kDirect, Variant::kStencil};
  plan.band = {1, height + search.y.filter - 1, width + search.x.filter - 1};
  if (!search.extents(sliding_tile(plan))) return;
  const Correlation correlation = correlation_of(problem, sliding_tile(plan));
  const SlidingLayout layout(correlation, vector_bytes(search));
  const bool is_weight = correlation.is_weight_gradient();
  const TileSet& signal = correlation.left;
  const TileSet& taps = correlation.right;
  const int64_t pieces = ceil_div(taps.x.span, kSlidingTaps);
  const double tile_cycles =
      products_with_samples(signal.y, search.y) / signal.y.tiles *
          (products_with_samples(signal.x, search.x) / signal.x.tiles * kProductCycles +
           product(pieces, ceil_div(correlation.result.x.span, kSlidingResults), kSlideCycles)) +
      product(pieces, ceil_div(taps.y.span, kSlidingRows), used_area(correlation.result),
              kSumCycles) +
      group_tile_cycles(search, signal, problem.source()) +
      group_tile_cycles(search, is_weight ? taps : correlation.result, problem.target()) +
      kBandCycles;
  offer_group_lanes(
      search, plan, correlation, layout.thread_bytes,
      group_tile_cycles(search, is_weight ? correlation.result : taps, problem.weight),
      tile_cycles);
}

void offer_stencil(Search& search) {
  // Whole rows, where they are short enough, are transposed as one run.
  constexpr int kWidest = 256;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto is_plain = [](const Axis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  if (!search.has_coverage || !is_plain(geometry.y) || !is_plain(geometry.x) ||
      geometry.groups == 1 || (problem.result != Role::kWeight && problem.sources() > 1))
    return;
  const int width = smaller(search.x.result, kWidest);
  // Samples and results share a core's cache with the tensors that stream through it.
  const auto cached_rows = static_cast<int>(kCoreCacheBytes / 3 / vector_bytes(search) / width);
  for (int height = smaller(search.y.result, cached_rows); height > 0; height /= 2)
    offer_stencil_tile(search, height, width);
}

void offer_upsampling(Search& search) {
  constexpr int64_t kWidestStride = 64;
  constexpr int64_t kBandRows = 32;
  constexpr double kTermCycles = 0.8;
  constexpr double kRowCycles = 60;
  constexpr double kTapCycles = 2;  // for each lane
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  // A lane without a tap would need a zero weight, which spreads NaNs.
  if (!problem.transposed() || problem.sources() > 1 || larger(y.dilation, x.dilation) > 1 ||
      x.stride == 1 || x.kernel % x.stride != 0 || larger(y.stride, x.stride) > kWidestStride)
    return;
  const double terms = product(y.kernel, x.kernel) / product(y.stride, x.stride);
  if (product(ceil_div(y.kernel, y.stride), x.kernel / x.stride) > kLongestPlainSum) return;
  const int64_t lanes = lanes_of(search);
  Plan plan{Algorithm::kDirect, Variant::kUpsampling};
  plan.band = {1, even_piece(y.input, kBandRows * y.stride),
               round_up(even_piece(x.input, kWidestBand), x.stride * lanes)};
  const UpsamplingLayout layout(problem, plan.band, vector_bytes(search));
  const int64_t channels = geometry.groups * problem.targets();
  const int64_t bands = geometry.batch * layout.bands;
  const Split split = split_2d(search.device.processors, channels, bands);
  plan.launches = 1;
  plan.slots = static_cast<int>(split.rows * split.columns);
  plan.splits = split.columns;
  plan.workspace_bytes = plan.slots * layout.thread_bytes;
  const double vectors = product(ceil_div(smaller(plan.band.columns, x.input), lanes));
  const double band_cycles =
      product(plan.band.rows,
              product(layout.period, kRowCycles) +
                  vectors * (terms * kTermCycles + pixel_vector_cycles(search, problem.target()))) +
      product(ceil_div(plan.band.rows + y.kernel, y.stride), kRowCycles + product(layout.sources));
  plan.seconds = (product(ceil_div(channels, split.rows),
                          product(layout.weights, lanes, kTapCycles) +
                              product(ceil_div(bands, split.columns), band_cycles)) +
                  kForkCycles) *
                 kCycleSeconds;
  search.offer(plan);
}

}  // namespace

void offer_cpu_direct(Search& search) {
  if (!search.wants(Algorithm::kDirect)) return;
  offer_pixel_lanes(search);
  offer_channel_lanes(search);
  offer_stencil(search);
  offer_upsampling(search);
}

}  // namespace convkit
