#include <map>

#include "gpu/large_tiles/layout.h"
#include "gpu/shared/costs.h"
#include "gpu/shared/mend_results.h"
#include "plan/fit_chunk.h"
#include "plan/line_search.h"

namespace convkit::gpu {
namespace {

// Instructions for each complex value of a line.
const Cost kPassInstructions{"gpu.large_tiles.pass_instructions", 25};  // of a middle pass
const Cost kColumnInstructions{"gpu.large_tiles.column_instructions",
                               38};  // of the other passes, and the tensor's side
const Cost kRowInstructions{"gpu.large_tiles.row_instructions", 25};
const Cost kProductInstructions{"gpu.large_tiles.product_instructions", 10};
const Cost kPairInstructions{"gpu.large_tiles.pair_instructions",
                             55};  // of a product that passes through shared memory
const Cost kCyclesPerInstruction{"gpu.large_tiles.cycles_per_instruction",
                                 4};  // of a workgroup that has a processor to itself
const Cost kRoundCycles{"gpu.large_tiles.round_cycles",
                        3000};  // that it waits for memory and barriers
const Cost kColdCodeSeconds{"gpu.large_tiles.cold_code_seconds", 3.8e-6};  // of each launch
constexpr double kCachedBytes = 20e6;
// What a line costs beside its middle passes, in such passes.
constexpr double kFixedPasses = 2.5;

// Those whose lines fit shared memory. Only middle passes are counted.
const std::vector<LineLength>& line_lengths(DType real, const DeviceLimits& device) {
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
    const double each = work.instructions / work.workgroups * (is_double ? 2 : 1);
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
    return {launches,
            columns / shape.columns,
            shape.columns * line_bytes(column.length, shape.real),
            values * (costs[kColumnInstructions] + column.passes * costs[kPassInstructions]) *
                idle_factor(column, shape.columns) * sectors,
            values,
            tensor_bytes};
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

  Work product_work(const ChunkCounts& counts, const Extents& chunk) const {
    const Extents& whole = shape.whole;
    const RowTeams teams =
        shape.product_teams(chunk.groups * chunk.rows * chunk.columns, chunk.terms);
    const double products = product(whole.groups, whole.rows, whole.columns, whole.terms);
    const double sums = product(whole.groups, whole.rows, whole.columns, counts.result_passes);
    const double values = product(column.length, row.length);
    Work work{counts.multiply_steps, sums * column.length / teams.rows,
              teams.lines * line_bytes(row.length, shape.real), sums * row_instructions(teams.rows),
              product(sums, column.length, shape.result.used.count)};
    // Of one operand's spectra. If they fit the cache, all reads but the first are cheaper.
    const auto reads = [&](int64_t majors, int64_t uses) {
      const double spectra = product(majors, whole.terms);
      const bool fit = product(spectra, values, 2, element_bytes(shape.real)) <= kCachedBytes;
      return product(
          whole.groups, spectra,
          1 + product(uses - 1,
                      fit ? costs[kMemoryBytesPerCycle] / costs[kCacheBytesPerCycle] : 1));
    };
    if (shape.right_is_finished) {
      work.instructions += products * (values * costs[kProductInstructions] +
                                       (shape.left_is_finished ? 0 : row_instructions(teams.rows)));
      work.moved_values += reads(whole.rows, whole.columns) * column.length * shape.left.pitch +
                           product(whole.groups, whole.columns, whole.terms, values);
      work.rounds = product(1 + chunk.terms);
    } else {
      work.rounds = product(ceil_div(chunk.terms, teams.terms));
      work.instructions +=
          sums * work.rounds * teams.terms *
          (values * costs[kPairInstructions] + 2 * row_instructions(2 * teams.rows * teams.terms));
      work.moved_values +=
          column.length * (reads(whole.rows, whole.columns) * shape.left.used.count +
                           reads(whole.columns, whole.rows) * shape.right.used.count);
    }
    return work;
  }

  double estimate(const Extents& chunk) const {
    const Problem& problem = search.problem;
    const Extents& whole = shape.whole;
    const ChunkCounts counts(whole, chunk);
    const double lefts = product(whole.groups, whole.rows, whole.terms, counts.left_passes);
    const double rights = product(whole.groups, whole.columns, whole.terms, counts.right_passes);
    const double images = search.tensor_bytes() * row_access_waste(problem);
    const double written = problem.result == Role::kWeight ? 0 : images / 2;
    double total = closing_launches(problem) * costs[kLaunchSeconds];
    const auto add = [&](const Work& work) { total += seconds(work); };
    add(column_work(counts.multiply_steps,
                    lefts * shape.left.used.count + rights * shape.right.used.count,
                    images - written));
    if (shape.right_is_finished) add(finishing_work(counts.right_steps, rights, shape.right));
    if (shape.left_is_finished) add(finishing_work(counts.left_steps, lefts, shape.left));
    add(product_work(counts, chunk));
    add(column_work(counts.invert_steps,
                    product(whole.groups, whole.rows, whole.columns, shape.result.used.count),
                    written));
    return total;
  }

  template <class Algorithm>
  void offer(LargeTiles::Config config) const {
    const RowTeams teams = shape.product_teams(1, shape.whole.terms);
    Extents most = shape.whole;
    most.terms = even_piece(most.terms, int64_t{kLongestPlainSum} * teams.terms);
    const auto bytes = [&](const Extents& chunk) { return LargeLayout(shape, chunk).bytes; };
    config.columns = shape.columns;
    config.chunk = fit_chunk(most, search.options.workspace_limit, bytes);
    // Large images are where memory runs short, so a little time is given up to save much of it.
    constexpr double kAmpleWorkspace = 4.0 / 3;  // of the tensors' bytes
    constexpr double kTimeGivenUp = 1.08;
    const bool is_lavish = product(bytes(config.chunk)) > kAmpleWorkspace * search.tensor_bytes();
    search.offer<Algorithm>(config, estimate(config.chunk) * (is_lavish ? kTimeGivenUp : 1));
  }
};

template <class Algorithm>
void offer_tiles(Search& search, bool pairs_rows) {
  constexpr int kFewestLaunches = 3;
  const CostTable& costs = search.costs;
  if (search.bar() < kFewestLaunches * (costs[kLaunchSeconds] + costs[kColdCodeSeconds])) return;
  const DType real = arithmetic_type(search.problem.dtype);
  const std::vector<LineLength>& lengths = line_lengths(real, search.device);
  for_each_line_pair(search, lengths, lengths, kFixedPasses,
                     [&](const LineLength& column, const LineLength& row, Tile wound) {
                       const LargeTiles::Config config{{{2 * column.length, row.length}, wound},
                                                       pairs_rows};
                       if (!search.extents(config.grid())) return;
                       const LargeShape shape(config, correlation_of(search.problem, config.grid()),
                                              real, search.device);
                       if (!pairs_rows || shape.has_room_for_pairs())
                         Candidate{search, shape, column, row}.offer<Algorithm>(config);
                     });
}

}  // namespace

bool LargeTiles::supports(const Search& search) { return search.has_coverage; }

void LargeTiles::offer(Search& search) { offer_tiles<LargeTiles>(search, false); }

void LargeRowPairs::offer(Search& search) { offer_tiles<LargeRowPairs>(search, true); }

Needs LargeTiles::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const LargeShape shape(config, correlation_of(problem, config.grid()),
                         arithmetic_type(problem.dtype), device);
  return {shape.launches({shape.whole, config.chunk}) + closing_launches(problem),
          LargeLayout(shape, config.chunk).bytes};
}

}  // namespace convkit::gpu
