#include "cpu/stencil/costs.h"
#include "cpu/stencil/volume_algorithm.h"

namespace convkit::cpu {
namespace {

const Cost kTermCycles{"cpu.stencil.volume_term_cycles", 150};
// Of the tensors' traffic, where a thread uses only part of each cache line.
const Cost kPartialLinePasses{"cpu.stencil.partial_line_passes", 1};

// The slices of the source that all slices of the target meet.
double terms_of(const Depth& depth) {
  Comb source{};
  source.count = depth.sources;
  source.offset = depth.lead;
  Coverage cover{};
  cover.filter = depth.taps;
  cover.result = depth.targets;
  return products_with_samples(source, cover);
}

void offer_tile(Search& search, Tile tile, int64_t strands) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Stacks stacks(problem, tile);
  const Correlation& work = stacks.correlation;
  const Depth& depth = stacks.depth;
  const RingLayout layout(stacks, strands, vector_bytes(search.device));
  const double terms = terms_of(depth);
  const double moved =
      product(depth.sources, layout.source_area) + product(depth.targets, layout.target_area);
  const bool splits_lines =
      problem.source().channels_last() && strands * lanes_of(search) < problem.geometry.groups &&
      strands * lanes_of(search) * element_bytes(problem.dtype) < kCacheLineBytes;
  // A ring that the core's cache does not hold is read from the shared one, for each term.
  const double spilled =
      layout.thread_bytes > kCoreCacheBytes ? terms * product(layout.source_area) : 0;
  const double stack_cycles =
      terms * (sliding_cycles(search, work) + costs[kTermCycles]) +
      product(depth.sources, group_tile_cycles(search, work.left, problem.source())) +
      product(depth.targets, group_tile_cycles(search, stacks.is_weight ? work.right : work.result,
                                               problem.target())) +
      product(
          vector_bytes(search.device),
          spilled / costs[kSharedCacheBytesPerCycle] +
              (splits_lines ? moved * costs[kPartialLinePasses] / costs[kMemoryBytesPerCycle] : 0));
  const double filter_cycles = product(
      depth.taps,
      group_tile_cycles(search, stacks.is_weight ? work.result : work.right, problem.weight));

  const int64_t vectors = ceil_div(problem.geometry.groups, lanes_of(search));
  const int64_t bundles = ceil_div(vectors, strands) * problem.targets();
  const int64_t tiles = stacks.count;
  const auto offer = [&](Split split) {
    const double cycles =
        product(ceil_div(bundles, split.rows), strands,
                filter_cycles + product(ceil_div(tiles, split.columns), stack_cycles)) +
        product(depth.targets, image_sharing(search, split).cycles(costs)) +
        step_cycles(costs, split.count());
    search.offer<VolumeStencil>({{{tile, split}}, strands}, cycles * costs[kCycleSeconds]);
  };
  const int threads = search.device.processors;
  const Split even = split_2d(threads, bundles, stacks.is_weight ? 1 : tiles);
  offer(even);
  if (image_sharing(search, even).meetings > 0) offer(split_2d(threads, 1, tiles));
}

}  // namespace

bool VolumeStencil::supports(const Search& search) {
  return has_sliding_planes(search) && search.problem.sources() == 1 && Stacks::suits(search);
}

void VolumeStencil::offer(Search& search) {
  constexpr int64_t kMostStrands = 8;
  const Problem& problem = search.problem;
  const int width = sliding_width(search);
  const int64_t most_strands =
      problem.source().channels_last()
          ? smaller(ceil_div(problem.geometry.groups, lanes_of(search)), kMostStrands)
          : 1;
  for (int height = search.y.result; height > 0; height = height == 1 ? 0 : ceil_div(height, 2)) {
    const Tile tile{height + search.y.filter - 1, width + search.x.filter - 1};
    if (!search.extents(tile)) continue;
    for (int64_t strands = 1; strands <= most_strands; strands *= 2)
      offer_tile(search, tile, strands);
  }
}

Needs VolumeStencil::needs(const Problem& problem, const DeviceLimits& device,
                           const Config& config) {
  const RingLayout layout(Stacks(problem, config.tile), config.strands, vector_bytes(device));
  return {1, config.threads.count() * layout.thread_bytes};
}

}  // namespace convkit::cpu
