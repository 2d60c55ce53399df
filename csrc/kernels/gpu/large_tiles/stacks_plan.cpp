#include "gpu/large_tiles/costs.h"
#include "gpu/large_tiles/stack_layout.h"
#include "gpu/shared/mend_results.h"

namespace convkit::gpu {
namespace {

// Four multiply-adds, and a share of the loads.
const Cost kDepthInstructions{"gpu.large_tiles.depth_instructions", 6.5};

// Of one target channel.
struct Launches {
  int64_t steps;
  int64_t rights;
  int64_t inverses;

  Launches(const Stacks& stacks, const StackExtents& chunk)
      : steps(stacks.group_chunks(chunk) * stacks.steps(chunk)),
        rights(stacks.is_weight ? steps : stacks.group_chunks(chunk)),
        inverses(stacks.is_weight ? stacks.group_chunks(chunk) : steps) {}

  // A step has columns, left rows and sums; an inverse has rows and columns.
  int64_t total() const { return 3 * steps + rights + 2 * inverses; }
};

struct Candidate : large::PassCosts {
  const Stacks& stacks;

  double depth_seconds(const StackExtents& chunk, int64_t steps) const {
    const double bins = product(column.length, row.length);
    const int block = depth_block(element_bytes(shape.real));
    const double threads = bins * product(stacks.results(chunk)) / block;
    const double instructions = bins * stacks.products(chunk, block) * costs[kDepthInstructions] *
                                element_bytes(shape.real) / sizeof(float);
    const double bytes = product(stacks.lefts(chunk) + stacks.rights(chunk) + stacks.results(chunk),
                                 shape.tile.area(), element_bytes(shape.real));
    const double crowding =
        larger(1.0, product(kResidentDepthSums, kDepthThreads, search.device.processors) / threads);
    return product(
        steps, costs[kLaunchSeconds] + overlapped(issue_seconds(search, instructions) * crowding,
                                                  memory_seconds(search, bytes)));
  }

  double estimate(const StackExtents& chunk) const {
    const Problem& problem = search.problem;
    const Launches launches(stacks, chunk);
    const double lefts = product(launches.steps, stacks.lefts(chunk));
    const double rights = product(launches.rights, stacks.rights(chunk));
    const double results = product(launches.inverses, stacks.results(chunk));
    const double images =
        search.tensor_bytes() * row_access_waste(problem) / product(problem.targets());
    const double written = stacks.is_weight ? 0 : images / 2;
    return product(
        problem.targets(),
        seconds(column_work(launches.steps,
                            lefts * shape.left.used.count + rights * shape.right.used.count,
                            images - written)) +
            seconds(finishing_work(launches.rights, rights, shape.right)) +
            seconds(finishing_work(launches.steps, lefts, shape.left)) +
            depth_seconds(chunk, launches.steps) +
            seconds(finishing_work(launches.inverses, results, shape.result)) +
            seconds(column_work(launches.inverses, results * shape.result.used.count, written)) +
            costs[kLaunchSeconds]);
  }
};

}  // namespace

bool LargeStacks::supports(const Search& search) { return Stacks::suits(search); }

void LargeStacks::offer(Search& search) {
  large::for_each_tiling(search, [&](LineLength column, LineLength row, const Tiling& tiling) {
    const Stacks stacks(search.problem, tiling.grid());
    Config config{tiling};
    const LargeShape shape = stack_shape(config, stacks, search.device);
    config.columns = shape.columns;
    const int64_t limit = search.options.workspace_limit;
    config.chunk = stacks.fit(limit, limit, [&](const StackExtents& chunk) {
      return StackLayout(shape, stacks, chunk).bytes;
    });
    search.offer<LargeStacks>(
        config, Candidate{{search, shape, column, row}, stacks}.estimate(config.chunk) +
                    dropped_tap_seconds(search));
  });
}

Needs LargeStacks::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const Stacks stacks(problem, config.grid());
  // An output is mended channel by channel.
  const int64_t closing = stacks.is_weight ? closing_launches(problem) : problem.targets();
  return {problem.targets() * Launches(stacks, config.chunk).total() + closing,
          StackLayout(stack_shape(config, stacks, device), stacks, config.chunk).bytes};
}

}  // namespace convkit::gpu
