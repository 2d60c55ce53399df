// The cost of the passes over large tiles.
#pragma once

#include <map>

#include "gpu/large_tiles/layout.h"
#include "gpu/shared/costs.h"
#include "plan/line_search.h"

namespace convkit::gpu::large {

// Instructions for each complex value of a line: of a middle pass; of a column's other passes, and
// the tensor's side; and of a row's.
inline const Cost kPassInstructions{"gpu.large_tiles.pass_instructions", 25};
inline const Cost kColumnInstructions{"gpu.large_tiles.column_instructions", 38};
inline const Cost kRowInstructions{"gpu.large_tiles.row_instructions", 25};
// Of a workgroup that has a processor to itself, and that it waits for memory and barriers.
inline const Cost kCyclesPerInstruction{"gpu.large_tiles.cycles_per_instruction", 4};
inline const Cost kRoundCycles{"gpu.large_tiles.round_cycles", 3000};
inline const Cost kColdCodeSeconds{"gpu.large_tiles.cold_code_seconds", 3.8e-6};  // of each launch
// Further ones of a column, where a stride leaves gaps between its samples.
inline const Cost kGapInstructions{"gpu.large_tiles.gap_instructions", 20};
// Shared by the columns of a workgroup, whose values lie together in memory.
inline const Cost kRunInstructions{"gpu.large_tiles.run_instructions", 60};
// For each further sector that a column's samples take, as in channels_last.
inline const Cost kScatteredInstructions{"gpu.large_tiles.scattered_instructions", 8};
inline const Cost kScatteredShare{"gpu.large_tiles.scattered_share", 0.3};  // of the tensor's bytes
inline const Cost kFloat64Factor{"gpu.large_tiles.float64_factor", 1.5};
// That a thread waits for one inner block of an echo.
inline const Cost kEchoCycles{"gpu.large_tiles.echo_cycles", 600};
// What a line costs beside its middle passes, in such passes.
constexpr double kFixedPasses = 2.5;

// Those whose lines fit shared memory. Only middle passes are counted.
inline const std::vector<LineLength>& line_lengths(DType real, const DeviceLimits& device) {
  thread_local std::map<std::pair<DType, int>, std::vector<LineLength>> known;
  std::vector<LineLength>& lengths = known[{real, device.shared_bytes}];
  if (lengths.empty()) {
    lengths = lengths_of(kInnerRadix, kLongestLine, [&](int length) {
      if (line_bytes(length, real) > device.shared_bytes) return -1;
      return outer_radices(length, real).count - 1;
    });
  }
  return lengths;
}

// Short lines leave part of a team idle in the inner pass.
inline double idle_factor(const LineLength& line, int lines_per_workgroup) {
  return product(round_up(line.length, kLargeTileThreads / lines_per_workgroup * kInnerRadix)) /
         line.length;
}

// For one tile. `column` and `row` are complex lengths.
struct PassCosts {
  Search& search;
  const LargeShape& shape;
  LineLength column;
  LineLength row;
  const CostTable& costs = search.costs;

  // All launches of one kernel. Values are complex ones.
  struct Work {
    int64_t launches;
    double workgroups;
    int shared_bytes;
    double instructions;
    double moved_values;
    double tensor_bytes = 0;
    double rounds = 1;  // of a workgroup
  };

  double seconds(const Work& work) const {
    const DeviceLimits& device = search.device;
    const bool is_double = shape.real == DType::kFloat64;
    const int resident = resident_workgroups(
        device, kLargeTileThreads, kLargeTileThreads * (is_double ? 1 : kLargeTileWorkgroups),
        work.shared_bytes);
    const double each =
        work.instructions / work.workgroups * (is_double ? costs[kFloat64Factor] : 1);
    const double bytes =
        product(work.moved_values, 2, element_bytes(shape.real)) + work.tensor_bytes;
    const double computing = workgroup_seconds(
        search, work.workgroups / product(work.launches), resident, each / kLanesPerCycle,
        each / kLargeTileThreads * costs[kCyclesPerInstruction] +
            work.rounds * costs[kRoundCycles]);
    return product(work.launches, costs[kLaunchSeconds] + costs[kColdCodeSeconds]) +
           overlapped(product(work.launches, computing), memory_seconds(search, bytes));
  }

  Work column_work(int64_t launches, double columns, double tensor_bytes) const {
    const double values = columns * column.length;
    const double sectors = larger(
        1.0, product(kSectorBytes) / product(shape.columns, element_bytes(search.problem.dtype)));
    const Geometry& geometry = search.problem.geometry;
    const bool has_gaps = product(geometry.y.stride, geometry.x.stride) > 1;
    const double waste = row_access_waste(search.problem) - 1;
    const double each = costs[kColumnInstructions] + waste * costs[kScatteredInstructions] +
                        column.passes * costs[kPassInstructions] +
                        (has_gaps ? costs[kGapInstructions] : 0) +
                        costs[kRunInstructions] / shape.columns;
    return {launches,
            columns / shape.columns,
            shape.columns * line_bytes(column.length, shape.real),
            values * each * idle_factor(column, shape.columns) * sectors,
            values,
            tensor_bytes * (1 + waste * costs[kScatteredShare])};
  }

  // By which the column with most echoes holds up one launch of the inverse.
  double folding_seconds(const TileSet& result, const Echoes& slices = {}) const {
    const int echoes = result.x.echoes.most_places() * slices.most_places() - 1;
    const int blocks = ceil_div(column.length / kInnerRadix * shape.columns, kLargeTileThreads);
    return product(echoes, blocks, costs[kEchoCycles], costs[kCycleSeconds]);
  }

  // Of one spectrum's rows, one way.
  double row_instructions(int teams) const {
    return product(column.length, row.length,
                   costs[kRowInstructions] + row.passes * costs[kPassInstructions],
                   idle_factor(row, teams));
  }

  Work finishing_work(int64_t launches, double spectra, const HeldColumns& held) const {
    const RowTeams teams = shape.lone_teams(static_cast<int64_t>(spectra) / launches);
    return {launches, spectra * column.length / teams.rows,
            teams.lines * line_bytes(row.length, shape.real),
            spectra * row_instructions(teams.rows),
            product(spectra, column.length, held.used.count + row.length)};
  }
};

// Echoes may lie a whole image from their tile.
inline bool has_kernels(const Search& search) {
  const Problem& problem = search.problem;
  return search.has_coverage &&
         (problem.boundary == Boundary::kZeros || search.offsets_fit_32_bits());
}

// Calls visit(column, row, tiling) for the tiles that are worth costing. A wound one cannot fold.
template <class Visit>
void for_each_tiling(Search& search, const Visit& visit) {
  constexpr int kFewestLaunches = 3;
  const CostTable& costs = search.costs;
  if (search.bar() < kFewestLaunches * (costs[kLaunchSeconds] + costs[kColdCodeSeconds])) return;
  const std::vector<LineLength>& lengths =
      line_lengths(arithmetic_type(search.problem.dtype), search.device);
  for_each_line_pair(search, lengths, lengths, kFixedPasses,
                     [&](const LineLength& column, const LineLength& row, Tile wound) {
                       const Tiling tiling{{2 * column.length, row.length}, wound};
                       if (tiling.is_wound() && folds_margins(search.problem)) return;
                       if (search.extents(tiling.grid())) visit(column, row, tiling);
                     });
}

}  // namespace convkit::gpu::large
