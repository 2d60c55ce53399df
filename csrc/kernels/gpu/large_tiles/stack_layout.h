// The shapes and the workspace of large tiles that are stacked (spectral/stacks.h).
#pragma once

#include "gpu/large_tiles/layout.h"

namespace convkit::gpu {

// The results of a thread, which share its loads.
constexpr int kDepthBlock = 8;
constexpr int kDepthThreads = 256;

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
