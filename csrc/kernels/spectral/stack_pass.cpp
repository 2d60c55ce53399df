#include "spectral/stack_pass.h"

namespace convkit {

// The parts of so many channels are added plainly.
bool StackPass::suits(const Search& search) {
  return Stacks::suits(search) && !needs_folds(search.problem.sources());
}

int64_t StackPass::most_targets(const Problem& problem) {
  // More targets would save little of the sources' transforms, and each takes its room.
  constexpr int64_t kMostTargets = 8;
  // A CPU's thread keeps a few bins of each filter in its cache.
  constexpr int64_t kMostFilters = 64;
  int64_t most = smaller(kMostFilters / problem.sources(), kMostTargets);
  while (problem.targets() % most != 0) --most;
  return most;
}

StackPass::StackPass(const Problem& problem, Tile tile, int64_t targets)
    : Stacks(problem, tile),
      sets(correlation),
      whole{problem.geometry.groups, targets, count,
            depth.folds.before + depth.targets + depth.folds.after},
      sources(problem.sources()),
      passes(problem.targets() / targets),
      is_transposed(problem.transposed()),
      filter_stride(problem.weight_target_stride()),
      target_stride(problem.target().channel) {
  TileSet& filters = is_weight ? sets.result : sets.right;
  TileSet& target = is_weight ? sets.right : sets.result;
  sets.left.group_stride = problem.source().channel;
  target.group_stride = passes * target_stride;
  filters.group_stride = (is_transposed ? 1 : passes) * problem.weight.outer;
  filters.major_stride = (is_transposed ? passes : 1) * problem.weight.channel;
  sets.bias.columns = passes;
}

Correlation StackPass::of_all_targets() const {
  Correlation all = correlation;
  all.result.minor_stride = target_stride;
  all.extents.columns = passes * whole.targets;
  return all;
}

bool StackPass::advance() {
  if (index + 1 == passes) return false;
  ++index;
  const auto skip = [](auto& operand, int64_t elements) {
    operand.data = advanced(operand.data, elements, operand.dtype);
  };
  skip(is_weight ? sets.result : sets.right, filter_stride);
  skip(is_weight ? sets.right : sets.result, target_stride);
  skip(sets.bias, 1);
  return true;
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
