// A weight gradient that several workgroups sum in parts.
#pragma once

#include <utility>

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

  // Of the taps that meet the image.
  static PartialSums of_useful_taps(void* data, const Geometry& geometry, int64_t splits) {
    return packed(data, geometry, splits, useful_taps(geometry.y), useful_taps(geometry.x));
  }

  // Makes the first split, in float32, the result of a weight gradient's correlation.
  void receive(TileSet& result, const Geometry& geometry) const {
    result.data = sums.data;
    result.dtype = DType::kFloat32;
    result.group_stride = geometry.outputs * sums.outer;
    result.major_stride = sums.channel;
    result.minor_stride = sums.outer;
    result.y.stride = sums.row;
    result.x.stride = sums.column;
  }

  int64_t bytes(DType dtype) const {
    return round_up(splits * split_stride * element_bytes(arithmetic_type(dtype)),
                    kWorkspaceAlignment);
  }
};

// To add up partial sums, the slices of a weight gradient, which is dense, count as further rows.
inline Problem with_stacked_slices(Problem problem) {
  Geometry& geometry = problem.geometry;
  if (geometry.y.kernel == 1) problem.weight.row = problem.weight.slice;
  geometry.y.kernel *= std::exchange(geometry.z, kAbsentAxis).kernel;
  return problem;
}

// Adds the splits in a fixed order and writes the weight gradient, with zeros at all other taps.
void add_partial_sums(const Problem& problem, const PartialSums& partial, const Queue& queue);

// The same for `splits` plain rows of `count` sums.
void add_partial_rows(DType dtype, void* result, int64_t count, void* rows, int64_t splits,
                      const Queue& queue);

// Zeroes a weight gradient that has taps which never meet the image.
void zero_dropped_taps(const Problem& problem, const Queue& queue);

}  // namespace convkit::gpu
