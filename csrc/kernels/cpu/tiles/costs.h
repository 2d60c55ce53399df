// The cost of one tile's transform.
#pragma once

#include "cpu/shared/line_costs.h"

namespace convkit::cpu {

// Under stride or dilation, the samples of one operand lie apart in its tiles.
inline const Cost kSpreadRowCycles{"cpu.tiles.spread_row_cycles", 4};
// For a value of a channels-last tensor, whose line has left the core's cache when its channel
// comes.
inline const Cost kFarValueCycles{"cpu.tiles.far_value_cycles", 4};

struct TileCosts {
  Search& search;
  Tiling tiling;
  LineLength column;
  LineLength row;
  const CostTable& costs = search.costs;
  int lanes = lanes_of(search);
  int blocks = ceil_div(column.length, lanes);
  double image_cycles = tile_cycles(search.x.result, image_row_cycles());
  double filter_cycles = tile_cycles(search.x.filter, filter_row_cycles());

  // To move two rows of a strip.
  double image_row_cycles() const {
    const Problem& problem = search.problem;
    // A weight's gradient goes through all samples before it comes to the next channel.
    const int64_t parts = problem.result == Role::kWeight ? 1 : problem.geometry.batch;
    const double far = spilled_share(search.tensor_bytes() / product(parts));
    const auto moving = [&](const Strided& tensor) {
      const int64_t gap =
          smaller((tensor.column - 1) * element_bytes(problem.dtype), kCacheLineBytes);
      return pixel_vector_cycles(search, tensor) +
             product(larger(gap, 0), lanes, far, costs[kFarValueCycles]) / kCacheLineBytes;
    };
    return moving(problem.input) + moving(problem.output) +
           (problem.geometry.x.stride > 1 ? costs[kSpreadRowCycles] : 0);
  }
  double filter_row_cycles() const {
    const double filled =
        tiling.is_wound() ? product(search.y.filter, search.x.filter) / product(tiling.tile.area())
                          : product(search.y.filter) / tiling.tile.height;
    return 2 * filled *
           (pixel_vector_cycles(search, search.problem.weight, kCacheLineBytes) +
            (search.problem.geometry.x.dilation > 1 ? costs[kSpreadRowCycles] : 0));
  }

  // For a tile that holds `samples` columns.
  double tile_cycles(int samples, double row_cycles) const {
    const bool wound = tiling.is_wound();
    const double sample_cycles = row_cycles + costs[kStripRowCycles];
    const double bytes = product(blocks, row.length, 2, vector_bytes(search.device));
    const int strips = ceil_div(wound ? row.length : smaller(samples, row.length), lanes);
    return strips * (line_cycles(costs, column) + column.length * sample_cycles +
                     product(blocks, lanes, costs[kTransposeCycles])) +
           blocks * (line_cycles(costs, row) +
                     (wound ? row.length * costs[kSpectrumProductCycles] : 0)) +
           kSweeps * bytes * spilled_share(2 * bytes) * costs[kSpilledByteCycles] +
           costs[kTileCycles];
  }
};

// Calls visit(costs, extents) for the tiles that are worth costing. A wound one cannot fold.
template <class Visit>
void for_each_tiling(Search& search, const Visit& visit) {
  const int lanes = lanes_of(search);
  const bool is_forced = search.forced_tile().height > 0;
  const std::vector<LineLength> columns = column_lengths(lanes, is_forced ? 0 : search.y.whole, 2);
  for_each_line_pair(search, columns, line_lengths(), kFixedPasses,
                     [&](const LineLength& column, const LineLength& row, Tile piece) {
                       const Tiling tiling{{2 * column.length, row.length}, piece};
                       if (tiling.is_wound() && folds_margins(search.problem)) return;
                       if (const std::optional<Extents> whole = search.extents(tiling.grid()))
                         visit(TileCosts{search, tiling, column, row}, *whole);
                     });
}

}  // namespace convkit::cpu
