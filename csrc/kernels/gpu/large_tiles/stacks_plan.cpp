#include "gpu/large_tiles/costs.h"
#include "gpu/large_tiles/stack_layout.h"

namespace convkit::gpu {
namespace {

const Cost kTargetShare{"gpu.large_tiles.target_share", 0.2};
const Cost kInterleavedTargetShare{"gpu.large_tiles.interleaved_target_share", 0.5};

struct Candidate : large::PassCosts {
  const Stacks& stacks;

  double estimate(const StackExtents& chunk) const {
    const Problem& problem = search.problem;
    const StackSteps launches(stacks, chunk);
    const double lefts = product(launches.sums, stacks.lefts(chunk));
    const double rights = product(launches.rights, stacks.rights(chunk));
    const double results = product(launches.inverses, stacks.results(chunk));
    // Each target of a group reads the sources again, and takes its own scraps of shared sectors.
    const double targets = product(problem.targets());
    const double images =
        search.tensor_bytes() * row_access_waste(problem) / targets *
        (1 + (targets - 1) *
                 costs[problem.target().channels_last() ? kInterleavedTargetShare : kTargetShare]);
    const double written = stacks.is_weight ? 0 : images / 2;
    return product(
        problem.targets(),
        seconds(column_work(launches.sums,
                            lefts * shape.left.used.count + rights * shape.right.used.count,
                            images - written)) +
            seconds(finishing_work(launches.rights, rights, shape.right)) +
            seconds(finishing_work(launches.sums, lefts, shape.left)) +
            product(launches.sums, depth_seconds(search, stacks, chunk, shape.tile)) +
            seconds(finishing_work(launches.inverses, results, shape.result)) +
            seconds(column_work(launches.inverses, results * shape.result.used.count, written)) +
            costs[kLaunchSeconds]);
  }
};

}  // namespace

bool LargeStacks::supports(const Search& search) {
  return Stacks::suits(search) && large::has_kernels(search);
}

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
  const StackSteps steps(stacks, config.chunk);
  // Each sum comes after columns and left rows; an inverse has rows and columns.
  return {stack_launches(problem, 3 * steps.sums + steps.rights + 2 * steps.inverses),
          StackLayout(stack_shape(config, stacks, device), stacks, config.chunk).bytes};
}

}  // namespace convkit::gpu
