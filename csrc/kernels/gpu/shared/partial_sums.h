// A weight gradient that several workgroups sum in parts.
#pragma once

#include "gpu/device/queue.h"
#include "spectral/correlation.h"

namespace convkit::gpu {

// In the arithmetic type, for the taps `y` and `x`.
struct PartialSums {
  Strided sums;
  int64_t split_stride;
  int64_t splits;
  TapRange y;
  TapRange x;

  // Laid out like a contiguous weight, split after split. `data` may be null, to ask for bytes().
  static PartialSums packed(void* data, const Geometry& geometry, int64_t splits, TapRange y,
                            TapRange x) {
    const int64_t taps = y.count * x.count;
    return {
        {data, geometry.inputs * taps, taps, x.count, 1}, geometry.filters() * taps, splits, y, x};
  }
  static PartialSums of_all_taps(void* data, const Geometry& geometry, int64_t splits) {
    return packed(data, geometry, splits, {0, geometry.y.kernel}, {0, geometry.x.kernel});
  }

  int64_t bytes(DType dtype) const {
    return round_up(splits * split_stride * element_bytes(arithmetic_type(dtype)),
                    kWorkspaceAlignment);
  }
};

// Adds the splits in a fixed order and writes the weight gradient, with zeros at all other taps.
void add_partial_sums(const Problem& problem, const PartialSums& partial, const Queue& queue);

// Zeroes a weight gradient that has taps which never meet the image.
void zero_dropped_taps(const Problem& problem, const Queue& queue);

}  // namespace convkit::gpu
