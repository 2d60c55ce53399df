// The cost of the stencil's products.
#pragma once

#include "cpu/shared/costs.h"
#include "cpu/stencil/algorithm.h"

namespace convkit::cpu {

inline const Cost kSlideCycles{"cpu.stencil.slide_cycles",
                               3};  // for each row of a piece of the filter
inline const Cost kSumCycles{"cpu.stencil.sum_cycles", 1.5};  // to add a piece's sum to a result
// The products of one sum wait for each other, which shows where a piece has few results.
inline const Cost kChainedProductCycles{"cpu.stencil.chained_product_cycles", 2.5};

// How many products of one axis have a sample, not padding.
inline double products_with_samples(const Comb& signal, const Coverage& cover) {
  const auto triangle = [](double side) { return side > 0 ? side * (side + 1) / 2 : 0; };
  const auto before = [&](double position) {
    return triangle(position) - triangle(position - cover.result) -
           triangle(position - cover.filter) + triangle(position - cover.result - cover.filter);
  };
  return before(signal.offset + signal.count) - before(signal.offset);
}

// For one tile and term.
inline double sliding_cycles(const Search& search, const Correlation& correlation) {
  const CostTable& costs = search.costs;
  const TileSet& signal = correlation.left;
  const TileSet& taps = correlation.right;
  const int64_t pieces = ceil_div(taps.x.span, kSlidingTaps);
  const int64_t results = even_piece(correlation.result.x.span, kSlidingResults);
  const double product_cycles =
      larger(costs[kAlignedProductCycles], costs[kChainedProductCycles] / product(results));
  return products_with_samples(signal.y, search.y) / signal.y.tiles *
             (products_with_samples(signal.x, search.x) / signal.x.tiles * product_cycles +
              product(pieces, ceil_div(correlation.result.x.span, kSlidingResults),
                      costs[kSlideCycles])) +
         product(pieces, ceil_div(taps.y.span, kSlidingRows), used_area(correlation.result),
                 costs[kSumCycles]);
}

// Whole rows, where they are short enough, are transposed as one run.
inline int sliding_width(const Search& search) {
  constexpr int kWidest = 256;
  return smaller(search.x.result, kWidest);
}

inline bool has_sliding_planes(const Search& search) {
  const Geometry& geometry = search.problem.geometry;
  const auto is_plain = [](const Axis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  return search.has_coverage && is_plain(geometry.y) && is_plain(geometry.x) && geometry.groups > 1;
}

}  // namespace convkit::cpu
