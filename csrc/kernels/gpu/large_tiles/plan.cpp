#include "gpu/large_tiles/costs.h"
#include "gpu/shared/mend_results.h"
#include "plan/fit_chunk.h"

namespace convkit::gpu {
namespace {

// For each complex value: of a product, and of one that passes through shared memory.
const Cost kProductInstructions{"gpu.large_tiles.product_instructions", 10};
const Cost kPairInstructions{"gpu.large_tiles.pair_instructions", 55};
// The share of its repeated reads for which a right spectrum comes from memory again.
const Cost kRereadShare{"gpu.large_tiles.reread_share", 0.1};
// In rounds: a workgroup's wait for the two finished spectra of one term.
const Cost kTermRounds{"gpu.large_tiles.term_rounds", 1.5};
constexpr double kCachedBytes = 20e6;

// One tile and variant under consideration.
struct Candidate : large::PassCosts {
  const TileSet& result;
  double closing;  // the seconds of the closing launches, beyond their start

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
      work.instructions +=
          products * (values * costs[kProductInstructions] * large::idle_factor(row, teams.rows) +
                      (shape.left_is_finished ? 0 : row_instructions(teams.rows)));
      work.moved_values +=
          reads(whole.rows, whole.columns) * column.length * shape.left.pitch +
          product(whole.groups, whole.columns, whole.terms, values,
                  1 + (whole.terms > 1 ? product(whole.rows - 1, costs[kRereadShare]) : 0));
      work.rounds = 1 + product(chunk.terms, costs[kTermRounds]);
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
    double total = closing_launches(problem) * costs[kLaunchSeconds] + closing;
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
    return total + product(counts.invert_steps, folding_seconds(result));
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
  const Problem& problem = search.problem;
  large::for_each_tiling(search, [&](LineLength column, LineLength row, const Tiling& tiling) {
    const LargeTiles::Config config{tiling, pairs_rows};
    const Correlation correlation = correlation_of(problem, tiling.grid());
    const LargeShape shape(config, correlation, arithmetic_type(problem.dtype), search.device);
    if (pairs_rows && !shape.has_room_for_pairs()) return;
    const double closing = probe_seconds(search, correlation) + dropped_tap_seconds(search);
    Candidate{{search, shape, column, row}, correlation.result, closing}.offer<Algorithm>(config);
  });
}

}  // namespace

bool LargeTiles::supports(const Search& search) { return large::has_kernels(search); }

void LargeTiles::offer(Search& search) { offer_tiles<LargeTiles>(search, false); }

void LargeRowPairs::offer(Search& search) { offer_tiles<LargeRowPairs>(search, true); }

Needs LargeTiles::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const LargeShape shape(config, correlation_of(problem, config.grid()),
                         arithmetic_type(problem.dtype), device);
  return {shape.launches({shape.whole, config.chunk}) + closing_launches(problem),
          LargeLayout(shape, config.chunk).bytes};
}

}  // namespace convkit::gpu
