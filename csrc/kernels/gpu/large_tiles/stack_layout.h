// The shapes and the workspace of large tiles that are stacked (spectral/stack_pass.h).
#pragma once

#include "gpu/large_tiles/layout.h"
#include "gpu/shared/depth_sums.h"

namespace convkit::gpu {

// All three kinds of spectra are finished, and so take the tile's whole width.
inline LargeShape stack_shape(const LargeStacks::Config& config, const StackPass& pass,
                              const DeviceLimits& device) {
  Correlation slices = pass.correlation;
  slices.extents.terms = larger(pass.sources * pass.depth.sources, 2);
  LargeShape shape({config, false, config.columns}, slices, arithmetic_type(slices.left.dtype),
                   device);
  shape.result.pitch = config.tile.width;
  return shape;
}

// Byte offsets.
struct StackLayout {
  Sections sections;
  StackSpectra spectra;
  int64_t flag_count;  // one for each workgroup of the left columns
  int64_t flags;
  int64_t overflow_flag;
  int64_t bytes;

  StackLayout(const LargeShape& shape, const StackPass& pass, const StackExtents& chunk)
      : spectra(sections, pass, chunk, shape.tile.area() * element_bytes(shape.real)),
        flag_count(pass.lefts(chunk) * (shape.left.used.count / shape.columns)),
        flags(sections.add(flag_count * static_cast<int64_t>(sizeof(int)))),
        overflow_flag(sections.add(sizeof(int))),
        bytes(sections.total()) {}
};

}  // namespace convkit::gpu
