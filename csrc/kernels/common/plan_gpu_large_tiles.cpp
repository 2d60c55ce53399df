// Candidates of the GPU engine whose tiles pass through the workspace.
#include <map>

#include "common/chunks.h"
#include "common/gpu_costs.h"
#include "common/large_tiles.h"
#include "common/line_search.h"

namespace convkit {
namespace {

// Instructions for each complex value of a line.
constexpr double kPassInstructions = 35;    // of a middle pass
constexpr double kColumnInstructions = 85;  // of the other passes, and the tensor's side
constexpr double kRowInstructions = 55;
constexpr double kProductInstructions = 10;
constexpr double kIssueEfficiency = 0.85;
constexpr double kAloneFactor = 1.5;  // for a workgroup that has a processor to itself

// Only middle passes are counted.
const std::vector<LineLength>& line_lengths(int largest_first) {
  thread_local std::map<int, std::vector<LineLength>> known;
  std::vector<LineLength>& lengths = known[largest_first];
  if (lengths.empty()) {
    lengths = lengths_of(kInnerRadix, kLongestLine, [&](int length) {
      return outer_radices(length, largest_first).count - 1;
    });
  }
  return lengths;
}

// Short lines leave part of a team idle in the inner pass.
double idle_factor(const LineLength& line, int lines_per_workgroup) {
  return product(round_up(line.length, kLargeTileThreads / lines_per_workgroup * kInnerRadix)) /
         line.length;
}

// `column` and `row` are complex lengths.
void offer_tile(Search& search, const LineLength& column, const LineLength& row, bool wound,
                bool is_smallest) {
  const DeviceLimits& device = search.device;
  const Problem& problem = search.problem;
  const DType real = arithmetic_type(problem.dtype);
  const Tile tile{2 * column.length, row.length};
  const std::optional<Extents> extents =
      search.extents(wound ? Tile{1, static_cast<int>(tile.area())} : tile);
  if (!extents || !search.wants(tile) ||
      line_bytes(larger(column.length, row.length), real) > device.shared_bytes)
    return;

  const double left = product(extents->groups, extents->rows, extents->terms);
  const double right = product(extents->groups, extents->columns, extents->terms);
  const double results = product(extents->groups, extents->rows, extents->columns);
  const double products = product(results, extents->terms);
  const bool fuses_rows = extents->terms == 1;
  const int columns = columns_per_workgroup(tile, real, device);
  const int column_bytes = columns * line_bytes(column.length, real);
  const int resident = resident_workgroups(device, kLargeTileThreads,
                                           kLargeTileThreads * kLargeTileWorkgroups, column_bytes);
  const double column_cost =
      (kColumnInstructions + column.passes * kPassInstructions) * idle_factor(column, columns) *
      (resident > 1 ? 1 : kAloneFactor) *
      larger(1.0, product(kSectorBytes) / product(columns, element_bytes(problem.dtype)));
  const double row_cost = (kRowInstructions + row.passes * kPassInstructions) *
                          idle_factor(row, rows_per_workgroup(tile, real, device));
  const double values = product(tile.area() / 2);
  const double precision = product(element_bytes(real)) / sizeof(float);
  const double waste = (row_access_waste(problem.input, problem.dtype) +
                        row_access_waste(problem.output, problem.dtype)) /
                       2;

  const int64_t cache_bytes = kCacheBytesPerProcessor * device.processors;
  for (const int64_t limit :
       {cache_bytes, kDefaultWorkspaceLimit / 4, search.options.workspace_limit}) {
    if (limit > search.options.workspace_limit) continue;
    Plan plan{Algorithm::kLargeTiles};
    plan.tile = tile;
    plan.wound = wound;
    const auto bytes = [&](const Extents& chunk) {
      return LargeLayout(tile, chunk, *extents, real).bytes;
    };
    plan.chunk = fit_chunk(*extents, limit, bytes);
    plan.workspace_bytes = bytes(plan.chunk);
    const ChunkCounts counts(*extents, plan.chunk);
    plan.launches = 2 * counts.right_steps + (fuses_rows ? 1 : 2) * counts.left_steps +
                    counts.multiply_steps + counts.invert_steps +
                    (problem.result != Role::kWeight || has_dropped_taps(problem) ? 1 : 0);
    const double lefts = product(left, counts.left_passes);
    const double rights = product(right, counts.right_passes);
    const double rows =
        (fuses_rows ? results : lefts) + rights + product(results, counts.result_passes);
    const double instructions = values * precision *
                                ((lefts + rights + results) * column_cost + rows * row_cost +
                                 products * kProductInstructions);
    const double traffic = values * 2 * element_bytes(real) *
                           ((fuses_rows ? 1 : 3) * lefts + 3 * rights + products + 2 * results);
    const double cached =
        plan.workspace_bytes <= cache_bytes ? kMemoryBytesPerCycle / kCacheBytesPerCycle : 1;
    constexpr double kMissedShare =
        0.75;  // each kernel finds the end of the last one's work in the cache
    // A launch that does not fill the GPU still takes a workgroup's time.
    constexpr double kDrainSeconds = 8e-6;
    plan.seconds =
        product(plan.launches, kLaunchSeconds + kDrainSeconds) +
        product(counts.invert_steps, extents->terms, 2, kMemoryLatencyCycles, kCycleSeconds) +
        overlapped(issue_seconds(device, instructions / kIssueEfficiency),
                   memory_seconds(device,
                                  traffic * cached * kMissedShare + search.tensor_bytes() * waste));
    search.offer(plan, is_smallest && is_single(plan.chunk));
    if (counts.multiply_steps == 1) break;
  }
}

}  // namespace

void offer_gpu_large_tiles(Search& search) {
  constexpr int kFewestLaunches = 5;
  if (!search.wants(Algorithm::kLargeTiles) ||
      search.best_seconds() < kFewestLaunches * kLaunchSeconds)
    return;
  const std::vector<LineLength>& lengths =
      line_lengths(largest_first_radix(arithmetic_type(search.problem.dtype), search.device));
  for_each_line_pair(
      search, lengths, lengths, kColumnInstructions / kPassInstructions,
      [&](const LineLength& column, const LineLength& row, bool wound, bool is_smallest) {
        offer_tile(search, column, row, wound, is_smallest);
      });
}

}  // namespace convkit
