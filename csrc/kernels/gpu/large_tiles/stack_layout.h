// The shapes and the workspace of large tiles that are stacked (spectral/stacks.h).
#pragma once

#include "gpu/large_tiles/layout.h"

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
    steps = static_cast<int>(even_piece(ceil_div(rights + block - 1, block), kMostTurns)) * block;
    bytes = (right_rows() + left_rows()) * kDepthBins * 2 * element_bytes(real);
  }

  CONVKIT_INLINE int right_rows() const { return steps + block - 1; }
  CONVKIT_INLINE int left_rows() const { return steps + (teams - 1) * block; }
};

struct DepthOperands {
  int64_t bins;  // a multiple of kDepthBins
  const void* left;
  const void* right;
  void* result;
  void* carries;  // may be null
};

void launch_depth_sums(const DepthSums& sums, const DepthOperands& operands, DType real,
                       const Queue& queue);

// All three kinds of spectra are finished, and so take the tile's whole width.
inline LargeShape stack_shape(const LargeStacks::Config& config, const Stacks& stacks,
                              const DeviceLimits& device) {
  Correlation slices = stacks.correlation;
  slices.extents.terms = larger(stacks.depth.sources, 2);
  LargeShape shape({config, false, config.columns}, slices, arithmetic_type(slices.left.dtype),
                   device);
  shape.result.pitch = config.tile.width;
  return shape;
}

// Byte offsets.
struct StackLayout {
  int64_t left;
  int64_t right;
  int64_t result;
  int64_t carries;  // negative if there are none
  int64_t flags;    // one for each workgroup of the left columns
  int64_t flag_count;
  int64_t overflow_flag;
  int64_t bytes;

  StackLayout(const LargeShape& shape, const Stacks& stacks, const StackExtents& chunk) {
    Sections sections;
    const auto add = [&](int64_t spectra) {
      return sections.add(spectra * shape.tile.area() * element_bytes(shape.real));
    };
    left = add(stacks.lefts(chunk));
    right = add(stacks.rights(chunk));
    result = add(stacks.results(chunk));
    carries = stacks.needs_carries(chunk) ? add(stacks.results(chunk)) : -1;
    flag_count = stacks.lefts(chunk) * (shape.left.used.count / shape.columns);
    flags = sections.add(flag_count * static_cast<int64_t>(sizeof(int)));
    overflow_flag = sections.add(sizeof(int));
    bytes = sections.total();
  }
};

}  // namespace convkit::gpu
