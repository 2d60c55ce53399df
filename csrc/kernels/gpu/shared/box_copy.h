#pragma once

#include "core/box_copy.h"
#include "gpu/device/queue.h"

namespace convkit::gpu {

constexpr int kCopiesInFlight = 4;  // of a thread

// Joins the elements of dense rows into the widest units that all rows are aligned to, and returns
// their size.
inline int join_elements(BoxCopy& copy) {
  const int size = element_bytes(copy.from_type);
  if (!copy.has_dense_rows()) return size;
  const auto addresses = static_cast<int64_t>(reinterpret_cast<uintptr_t>(copy.from) |
                                              reinterpret_cast<uintptr_t>(copy.to));
  int64_t offsets = addresses / size | copy.first | copy.dims[0].count | kVectorBytes / size;
  for (int dim = 1; dim < BoxCopy::kMostDims; ++dim)
    offsets |= copy.dims[dim].from | copy.dims[dim].to;
  const int64_t joined = offsets & -offsets;
  copy.first /= joined;
  copy.dims[0].count /= joined;
  for (int dim = 1; dim < BoxCopy::kMostDims; ++dim) {
    copy.dims[dim].from /= joined;
    copy.dims[dim].to /= joined;
  }
  return static_cast<int>(joined) * size;
}

void copy_box(const BoxCopy& copy, const Queue& queue);

}  // namespace convkit::gpu
