#include "cpu/shared/costs.h"
#include "cpu/stencil/algorithm.h"

namespace convkit::cpu {
namespace {

const Cost kSlideCycles{"cpu.stencil.slide_cycles", 3};  // for each row of a piece of the filter
const Cost kSumCycles{"cpu.stencil.sum_cycles", 1.5};    // to add a piece's sum to a result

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
void offer_tile(Search& search, int height, int width) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Tile tile{height + search.y.filter - 1, width + search.x.filter - 1};
  if (!search.extents(tile)) return;
  const Correlation correlation = correlation_of(problem, tile);
  const bool is_weight = correlation.is_weight_gradient();
  const TileSet& signal = correlation.left;
  const TileSet& taps = correlation.right;
  const int64_t pieces = ceil_div(taps.x.span, kSlidingTaps);
  const double tile_cycles =
      products_with_samples(signal.y, search.y) / signal.y.tiles *
          (products_with_samples(signal.x, search.x) / signal.x.tiles *
               costs[kAlignedProductCycles] +
           product(pieces, ceil_div(correlation.result.x.span, kSlidingResults),
                   costs[kSlideCycles])) +
      product(pieces, ceil_div(taps.y.span, kSlidingRows), used_area(correlation.result),
              costs[kSumCycles]) +
      group_tile_cycles(search, signal, problem.source()) +
      group_tile_cycles(search, is_weight ? taps : correlation.result, problem.target()) +
      costs[kBandCycles];
  offer_group_lanes<Stencil>(
      search, tile, correlation,
      group_tile_cycles(search, is_weight ? correlation.result : taps, problem.weight),
      tile_cycles);
}

}  // namespace

bool Stencil::supports(const Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto is_plain = [](const Axis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  return search.has_coverage && is_plain(geometry.y) && is_plain(geometry.x) &&
         geometry.groups > 1 && (problem.result == Role::kWeight || problem.sources() == 1);
}

void Stencil::offer(Search& search) {
  // Whole rows, where they are short enough, are transposed as one run.
  constexpr int kWidest = 256;
  const int width = smaller(search.x.result, kWidest);
  // Samples and results share a core's cache with the tensors that stream through it.
  const auto cached_rows =
      static_cast<int>(kCoreCacheBytes / 3 / vector_bytes(search.device) / width);
  for (int height = smaller(search.y.result, cached_rows); height > 0; height /= 2)
    offer_tile(search, height, width);
}

Needs Stencil::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const SlidingLayout layout(correlation_of(problem, config.tile), vector_bytes(device));
  return {1, config.threads.count() * layout.thread_bytes};
}

}  // namespace convkit::cpu
