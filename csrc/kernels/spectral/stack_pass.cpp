#include "spectral/stack_pass.h"

namespace convkit {

StackPass::StackPass(const Problem& problem, Tile tile, int64_t targets, int64_t index)
    : Stacks(problem, tile, index),
      whole{problem.geometry.groups, targets, count,
            depth.folds.before + depth.targets + depth.folds.after},
      sources(problem.sources()),
      passes(problem.targets() / targets),
      is_transposed(problem.transposed()) {
  TileSet& filters = is_weight ? correlation.result : correlation.right;
  TileSet& target = is_weight ? correlation.right : correlation.result;
  correlation.left.group_stride = problem.source().channel;
  target.group_stride = passes * problem.target().channel;
  filters.group_stride = (is_transposed ? 1 : passes) * problem.weight.outer;
  filters.major_stride = (is_transposed ? passes : 1) * problem.weight.channel;
  correlation.bias.columns = passes;
}

double StackPass::products(const StackExtents& chunk, int block, int idle) const {
  const int64_t results = is_weight ? depth.taps : chunk.slices;
  const int64_t rights = is_weight ? chunk.slices : depth.taps;
  return product(chunk.groups, chunk.targets, sources, chunk.stacks, round_up(results, block),
                 smaller(rights + idle, held_sources(chunk) + block - 1 - idle));
}

DepthSums StackPass::sums_of(const TileBox& read, const TileBox& step) const {
  const auto channels = static_cast<int>(sources);
  const auto targets = static_cast<int>(whole.targets);
  const auto stacks = static_cast<int>(step.majors);
  const auto slices = static_cast<int>(step.minors);
  DepthSums sums{};
  sums.groups = static_cast<int>(step.groups);
  sums.rows = targets;
  sums.lefts = static_cast<int>(read.minors);
  sums.shift = static_cast<int>(read.first_minor - step.first_minor) + depth.lead;
  sums.is_weight = is_weight;
  sums.is_first_part = !is_weight || (step.first_major == 0 && step.first_minor == 0);
  if (is_weight) {
    sums.columns = channels;
    sums.terms = stacks;
    sums.left_lines = {channels * stacks, stacks, 1};
    sums.right_lines = {targets * stacks, stacks, 1};
    sums.rights = slices;
    sums.results = depth.taps;
  } else {
    sums.columns = stacks;
    sums.terms = channels;
    sums.left_lines = {channels * stacks, 1, stacks};
    sums.right_lines = is_transposed ? LineSteps{channels * targets, 1, targets}
                                     : LineSteps{channels * targets, channels, 1};
    sums.rights = depth.taps;
    sums.results = slices;
  }
  return sums;
}

}  // namespace convkit
