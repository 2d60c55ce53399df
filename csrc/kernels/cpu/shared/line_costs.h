// The cost of transforms, for the algorithms that use them.
#pragma once

#include "cpu/shared/costs.h"
#include "cpu/shared/radices.h"
#include "mending/mending.h"
#include "plan/line_search.h"

namespace convkit::cpu {

// For each complex vector of a line.
inline const Cost kLevelCycles{"cpu.line.level_cycles", 1.7};  // times log2 of the length
inline const Cost kPassCycles{"cpu.line.pass_cycles", 3};
inline const Cost kSpectrumProductCycles{"cpu.line.product_cycles", 3};

// For each complex vector of a tile's column.
inline const Cost kTransposeCycles{"cpu.tiles.transpose_cycles", 18};
// To find and check its two rows of samples.
inline const Cost kStripRowCycles{"cpu.tiles.strip_row_cycles", 12};

inline const Cost kTileCycles{"cpu.line.tile_cycles", 150};

// A weight gradient screens no samples, and stores and mends few results.
inline const Cost kWeightFactor{"cpu.line.weight_factor", 1};
// For each byte of a sweep, times the share of one tile's spectra that a core's cache cannot hold.
inline const Cost kSpilledByteCycles{"cpu.line.spilled_byte_cycles", 0.02};

inline double spilled_share(double bytes) { return larger(1 - kCoreCacheBytes / bytes, 0); }

constexpr double kSweeps = 3;  // over a spectrum: for its columns, its rows and the product

// What a line costs beside its passes, in passes.
constexpr double kFixedPasses = 7;

inline const std::vector<LineLength>& line_lengths() {
  constexpr int kLongestLine = 1 << 12;
  static const std::vector<LineLength> lengths = lengths_of(1, kLongestLine, [](int length) {
    return factorize(CpuRadices{}, length, kMostCpuPasses).count;
  });
  return lengths;
}

// A tile's columns fill whole vectors or nearly so, unless they hold all `whole` samples.
inline std::vector<LineLength> column_lengths(int lanes, int whole, int samples_per_value) {
  std::vector<LineLength> columns;
  for (const LineLength& line : line_lengths()) {
    constexpr int kManyVectors = 8;  // of which a partial one is a small share
    const bool wastes_little =
        round_up(line.length, lanes) - line.length <= 1 || line.length > kManyVectors * lanes;
    if (wastes_little || samples_per_value * line.length >= whole) columns.push_back(line);
  }
  return columns;
}

inline double line_cycles(const CostTable& costs, const LineLength& line) {
  return line.length *
         (costs[kLevelCycles] * std::log2(line.length) + costs[kPassCycles] * line.passes);
}

inline const Cost kProbeCycles{"cpu.probe_cycles", 20};  // for one cell

// To rule out silence, where it is presumed.
inline double probe_cycles(const Search& search, const Correlation& correlation) {
  return probed_cells(correlation) * search.costs[kProbeCycles];
}

}  // namespace convkit::cpu
