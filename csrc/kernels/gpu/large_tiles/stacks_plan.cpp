#include "gpu/large_tiles/costs.h"
#include "gpu/large_tiles/stack_layout.h"

namespace convkit::gpu {
namespace {

const Cost kTargetShare{"gpu.large_tiles.target_share", 0.2};
const Cost kInterleavedTargetShare{"gpu.large_tiles.interleaved_target_share", 0.5};

struct Candidate : large::PassCosts {
  const StackPass& pass;

  double estimate(const StackExtents& chunk) const {
    const Problem& problem = search.problem;
    const StackSteps launches(pass, chunk);
    const double lefts = product(launches.sums, pass.lefts(chunk));
    const double rights = product(launches.rights, pass.rights(chunk));
    const double results = product(launches.inverses, pass.results(chunk));
    // Each pass reads the sources again, and takes its own scraps of shared sectors.
    const double passes = product(pass.passes);
    const double images =
        search.tensor_bytes() * row_access_waste(problem) / passes *
        (1 + (passes - 1) *
                 costs[problem.target().channels_last() ? kInterleavedTargetShare : kTargetShare]);
    const double written = pass.is_weight ? 0 : images / 2;
    const double columns = lefts * shape.left.used.count + rights * shape.right.used.count;
    const double of_pass =
        seconds(column_work(launches.sums, columns, images - written)) +
        seconds(finishing_work(launches.rights, rights, shape.right)) +
        seconds(finishing_work(launches.sums, lefts, shape.left)) +
        product(launches.sums, depth_seconds(search, pass, chunk, shape.tile)) +
        seconds(finishing_work(launches.inverses, results, shape.result)) +
        seconds(column_work(launches.inverses, results * shape.result.used.count, written)) +
        product(launches.inverses, folding_seconds(pass.sets.result, pass.depth.folds));
    return passes * of_pass + costs[kLaunchSeconds];
  }
};

}  // namespace

bool LargeStacks::supports(const Search& search) {
  return StackPass::suits(search) && large::has_kernels(search);
}

void LargeStacks::offer(Search& search) {
  large::for_each_tiling(search, [&](LineLength column, LineLength row, const Tiling& tiling) {
    StackPass::for_each(search.problem, tiling.grid(), [&](const StackPass& pass) {
      Config config{tiling};
      const LargeShape shape = stack_shape(config, pass, search.device);
      config.columns = shape.columns;
      const int64_t limit = search.options.workspace_limit;
      config.chunk = pass.fit(limit, limit, [&](const StackExtents& chunk) {
        return StackLayout(shape, pass, chunk).bytes;
      });
      search.offer<LargeStacks>(
          config, Candidate{{search, shape, column, row}, pass}.estimate(config.chunk) +
                      dropped_tap_seconds(search));
    });
  });
}

Needs LargeStacks::needs(const Problem& problem, const DeviceLimits& device, const Config& config) {
  const StackPass pass(problem, config.grid(), config.chunk.targets);
  const StackSteps steps(pass, config.chunk);
  // Each sum comes after columns and left rows; an inverse has rows and columns.
  return {pass.passes * (3 * steps.sums + steps.rights + 2 * steps.inverses) +
              closing_launches(problem),
          StackLayout(stack_shape(config, pass, device), pass, config.chunk).bytes};
}

}  // namespace convkit::gpu
