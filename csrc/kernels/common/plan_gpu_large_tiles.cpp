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
constexpr double kPairInstructions = 35;  // of a product that passes through shared memory
constexpr double kIssueEfficiency = 0.85;
constexpr double kAloneFactor = 1.5;  // for a workgroup that has a processor to itself

// A launch that does not fill the GPU still takes a workgroup's time.
constexpr double kDrainSeconds = 6e-6;
// Each kernel finds the end of the last one's work in the cache.
constexpr double kMissedShare = 0.75;

// Those whose lines fit shared memory. Only middle passes are counted.
const std::vector<LineLength>& line_lengths(DType real, const DeviceLimits& device) {
  thread_local std::map<std::pair<int, int>, std::vector<LineLength>> known;
  const int largest_first = largest_first_radix(real, device);
  std::vector<LineLength>& lengths = known[{largest_first, device.shared_bytes}];
  if (lengths.empty()) {
    lengths = lengths_of(kInnerRadix, kLongestLine, [&](int length) {
      if (line_bytes(length, real) > device.shared_bytes) return -1;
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

// One tile and variant under consideration. `column` and `row` are complex lengths.
struct Candidate {
  Search& search;
  const LargeShape& shape;
  LineLength column;
  LineLength row;

  // For each complex value.
  double column_instructions() const {
    const int resident =
        resident_workgroups(search.device, kLargeTileThreads, kLargeTileThreads * kLargeTileWorkgroups,
                            shape.columns * line_bytes(column.length, shape.real));
    return (kColumnInstructions + column.passes * kPassInstructions) *
           idle_factor(column, shape.columns) * (resident > 1 ? 1 : kAloneFactor) *
           larger(1.0, product(kSectorBytes) /
                           product(shape.columns, element_bytes(search.problem.dtype)));
  }
  double row_instructions(int teams) const {
    return (kRowInstructions + row.passes * kPassInstructions) * idle_factor(row, teams);
  }

  // Fills in the launches and the time of a plan whose chunk is set.
  void estimate(Plan& plan) const {
    const DeviceLimits& device = search.device;
    const Problem& problem = search.problem;
    const Extents& whole = shape.whole;
    const ChunkCounts counts(whole, plan.chunk);
    const bool has_pairs = !shape.right_is_finished;
    const int64_t long_launches = 2 * counts.multiply_steps + counts.invert_steps +
                                  (shape.right_is_finished ? counts.right_steps : 0) +
                                  (shape.left_is_finished ? counts.left_steps : 0);
    plan.launches =
        long_launches + (problem.result != Role::kWeight || has_dropped_taps(problem) ? 1 : 0);

    const double lefts = product(whole.groups, whole.rows, whole.terms, counts.left_passes);
    const double rights = product(whole.groups, whole.columns, whole.terms, counts.right_passes);
    const double results = product(whole.groups, whole.rows, whole.columns);
    const double products = product(results, whole.terms);
    const double sums = product(results, counts.result_passes);
    const double left_rows = shape.left_is_finished ? lefts : products;
    const double right_rows = shape.right_is_finished ? rights : products;
    const RowTeams teams = shape.product_teams(
        plan.chunk.groups * plan.chunk.rows * plan.chunk.columns, plan.chunk.terms);
    const double columns = lefts * shape.left.used.count + rights * shape.right.used.count +
                           results * shape.result.used.count;
    const double instructions =
        columns * column_instructions() +
        row.length * ((left_rows + right_rows) *
                          row_instructions(has_pairs ? 2 * teams.rows * teams.terms : teams.rows) +
                      sums * row_instructions(teams.rows) +
                      products * (has_pairs ? kPairInstructions : kProductInstructions));
    const double finished = (shape.left_is_finished ? lefts + products : 0) +
                            (shape.right_is_finished ? rights + products / 2 : 0);
    const double moved = columns + left_rows * shape.left.used.count +
                         right_rows * shape.right.used.count + sums * shape.result.used.count +
                         finished * row.length;
    const double precision = product(element_bytes(shape.real)) / sizeof(float);
    const double cached = plan.workspace_bytes <= kCacheBytesPerProcessor * device.processors
                              ? kMemoryBytesPerCycle / kCacheBytesPerCycle
                              : 1;
    const double waste = (row_access_waste(problem.input, problem.dtype) +
                          row_access_waste(problem.output, problem.dtype)) /
                         2;
    // A workgroup takes its terms one after the other.
    const double round_seconds = has_pairs ? kDrainSeconds / teams.terms
                                           : 2 * kMemoryLatencyCycles * kCycleSeconds;
    plan.seconds =
        product(plan.launches, kLaunchSeconds) + product(long_launches, kDrainSeconds) +
        product(counts.invert_steps, whole.terms - 1, round_seconds) +
        overlapped(issue_seconds(device, column.length * instructions * precision / kIssueEfficiency),
                   memory_seconds(device, product(shape.tile.height, element_bytes(shape.real),
                                                  moved, cached, kMissedShare) +
                                              search.tensor_bytes() * waste));
  }

  void offer(Plan plan, bool is_smallest) const {
    const RowTeams teams = shape.product_teams(1, shape.whole.terms);
    Extents most = shape.whole;
    most.terms = even_piece(most.terms, int64_t{kLongestPlainSum} * teams.terms);
    const auto bytes = [&](const Extents& chunk) { return LargeLayout(shape, chunk).bytes; };
    for (const int64_t limit : {kCacheBytesPerProcessor * search.device.processors,
                                kDefaultWorkspaceLimit / 4, search.options.workspace_limit}) {
      if (limit > search.options.workspace_limit) continue;
      plan.chunk = fit_chunk(most, limit, bytes);
      plan.workspace_bytes = bytes(plan.chunk);
      estimate(plan);
      search.offer(plan, is_smallest && is_single(plan.chunk));
      if (bytes(most) <= limit) break;
    }
  }
};

void offer_tile(Search& search, const LineLength& column, const LineLength& row, Tile wound,
                bool is_smallest) {
  const DType real = arithmetic_type(search.problem.dtype);
  Plan plan{Algorithm::kLargeTiles};
  plan.tile = {2 * column.length, row.length};
  plan.wound = wound;
  if (!search.extents(plan.grid()) || !search.wants(plan.tile)) return;
  const Correlation correlation = correlation_of(search.problem, plan.grid());
  for (const Variant variant : {Variant::kPlain, Variant::kRowPairs}) {
    plan.variant = variant;
    const LargeShape shape(plan, correlation, real, search.device);
    if (variant == Variant::kPlain || shape.has_room_for_pairs())
      Candidate{search, shape, column, row}.offer(plan, is_smallest);
  }
}

}  // namespace

void offer_gpu_large_tiles(Search& search) {
  constexpr int kFewestLaunches = 3;
  if (!search.wants(Algorithm::kLargeTiles) ||
      search.best_seconds() < kFewestLaunches * (kLaunchSeconds + kDrainSeconds))
    return;
  const std::vector<LineLength>& lengths =
      line_lengths(arithmetic_type(search.problem.dtype), search.device);
  for_each_line_pair(
      search, lengths, lengths, kColumnInstructions / kPassInstructions,
      [&](const LineLength& column, const LineLength& row, Tile wound, bool is_smallest) {
        offer_tile(search, column, row, wound, is_smallest);
      });
}

}  // namespace convkit
