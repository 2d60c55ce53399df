// The sums along the depth of stacked spectra (spectral/stack_pass.h), whichever passes made them.
#pragma once

#include "core/workspace.h"
#include "gpu/shared/costs.h"
#include "gpu/shared/mend_results.h"
#include "gpu/shared/partial_sums.h"
#include "spectral/stack_pass.h"

namespace convkit::gpu {

// The results of a thread, which share its loads.
CONVKIT_INLINE constexpr int depth_block(int real_bytes) { return 32 / real_bytes; }
constexpr int kDepthBins = 32;  // of a team
constexpr int kDepthThreads = 256;
constexpr int kResidentDepthSums = 3;

// How the sums along the depth are dealt to workgroups, and what those stage at a time.
struct DepthShape {
  int block;
  int teams;
  int parts;  // of a stack's results
  int steps;
  int bytes;

  DepthShape(int64_t results, int64_t rights, DType real)
      : block(depth_block(element_bytes(real))) {
    // With this, any GPU's shared memory is enough, and a sum is short enough to be plain.
    constexpr int kMostTurns = 9;
    teams = static_cast<int>(even_piece(ceil_div(results, block), kDepthThreads / kDepthBins));
    parts = static_cast<int>(ceil_div(results, teams * block));
    steps = static_cast<int>(even_piece(rights, kMostTurns * block));
    bytes = (2 * steps + teams * block - 1) * kDepthBins * 2 * element_bytes(real);
  }

  CONVKIT_INLINE int results() const { return teams * block; }
};

struct DepthOperands {
  int64_t bins;  // even, and at least kDepthBins
  const void* left;
  const void* right;
  void* result;
  void* carries;  // may be null
};

void launch_depth_sums(const DepthSums& sums, const DepthOperands& operands, DType real,
                       const Queue& queue);

// Byte offsets of a chunk's spectra, each of `bytes`.
struct StackSpectra {
  int64_t left;
  int64_t right;
  int64_t result;
  int64_t carries;  // negative if there are none

  StackSpectra(Sections& sections, const StackPass& pass, const StackExtents& chunk, int64_t bytes)
      : left(sections.add(pass.lefts(chunk) * bytes)),
        right(sections.add(pass.rights(chunk) * bytes)),
        result(sections.add(pass.results(chunk) * bytes)),
        carries(pass.needs_carries(chunk) ? sections.add(pass.results(chunk) * bytes) : -1) {}

  DepthOperands in(char* workspace, int64_t bins) const {
    return {bins, workspace + left, workspace + right, workspace + result,
            carries < 0 ? nullptr : workspace + carries};
  }
};

// How often StackPass::run() takes each step.
struct StackSteps {
  int64_t sums;  // and transforms of the left operand
  int64_t rights;
  int64_t inverses;

  StackSteps(const StackPass& pass, const StackExtents& chunk)
      : sums(pass.group_chunks(chunk) * pass.steps(chunk)),
        rights(pass.is_weight ? sums : pass.group_chunks(chunk)),
        inverses(pass.is_weight ? pass.group_chunks(chunk) : sums) {}
};

// engine_for(pass) makes what StackPass::run() needs, and that also tells its troubles().
template <class Engines>
void run_stacks(const Problem& problem, Tile grid, const StackExtents& chunk, const Queue& queue,
                const Engines& engine_for) {
  zero_dropped_taps(problem, queue);
  StackPass pass(problem, grid, chunk.targets);
  auto engine = engine_for(pass);
  pass.run(chunk, engine);
  if (!pass.is_weight)
    return mend_results(pass.of_all_targets(), engine.troubles(), queue, pass.depth);
  if (needs_mending(problem)) mend_volume_filters(problem, queue);
}

// Three multiply-adds, and a share of the loads.
inline const Cost kDepthInstructions{"gpu.depth_sums.instructions", 4.5};
// That a workgroup waits for each further source channel.
inline const Cost kTermSeconds{"gpu.depth_sums.term_seconds", 0.5e-6};

// Of one launch.
inline double depth_seconds(const Search& search, const StackPass& pass, const StackExtents& chunk,
                            Tile tile) {
  const CostTable& costs = search.costs;
  const int real_bytes = element_bytes(arithmetic_type(search.problem.dtype));
  const double bins = product(tile.odd_bins());
  const int block = depth_block(real_bytes);
  const double threads = bins * product(pass.results(chunk)) / block;
  const double instructions = bins * pass.products(chunk, block, 0) * costs[kDepthInstructions] *
                              real_bytes / sizeof(float);
  // Each column reads its right lines; a weight gradient's are too many for the cache to keep.
  const int64_t rights = pass.rights(chunk) * (pass.is_weight ? pass.sources : 1);
  const double bytes =
      product(pass.lefts(chunk) + rights + pass.results(chunk), tile.area(), real_bytes);
  const double waits = pass.is_weight ? 0 : product(pass.sources - 1, costs[kTermSeconds]);
  const double crowding =
      larger(1.0, product(kResidentDepthSums, kDepthThreads, search.device.processors) / threads);
  return costs[kLaunchSeconds] + waits +
         overlapped(issue_seconds(search, instructions) * crowding, memory_seconds(search, bytes));
}

}  // namespace convkit::gpu
