// A GPU's part in Framing and Extension.
#pragma once

#include "boundaries/frame.h"
#include "boundaries/margin_copy.h"
#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

constexpr int kMarginElements = 8;  // of a thread

// A thread's elements lie down a column, or along a row where there are few of those.
inline bool walks_along_rows(const MarginCopy& copy) {
  return copy.count(copy.y) < smaller(kMarginElements, copy.count(copy.x));
}

// An extension in channels_last moves so many channels as one.
inline int joined_channels(const MarginCopy& copy) {
  if (copy.folds || copy.signal.channel != 1 || copy.extended.channel != 1) return 1;
  int64_t bits = copy.channels | packet_size(copy.dtype);
  for (const Strided& tensor : {copy.signal, copy.extended}) {
    bits |=
        static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) / element_bytes(copy.dtype)) |
        tensor.outer | tensor.slice | tensor.row | tensor.column;
  }
  return static_cast<int>(bits & -bits);
}

double copy_seconds(const Search& search, const MarginCopy& copy);
double copy_seconds(const Search& search, const Frame& frame);

void copy_margins(const MarginCopy& copy, const Queue& queue);
void write_frame(const Frame& frame, const Queue& queue);

}  // namespace convkit::gpu
