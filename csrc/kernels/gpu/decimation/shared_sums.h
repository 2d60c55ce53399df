// The end of a weight gradient's workgroup, several of whose threads have summed the same taps.
#pragma once

#include "gpu/device/short_moves.h"

namespace convkit::gpu {

// Leaves the totals with the first of `sharers` threads, which lie `distance` apart. All threads
// call it, and shared memory has room for the sums of each.
template <int kThreads, int kTaps, int kWidth>
CONVKIT_DEVICE void add_up_sharers(float (&sums)[kTaps][kWidth], int sharer, int sharers,
                                   int distance) {
  float* const table = &shared_at<float>(shared_start()) + thread_index();
#pragma unroll 1
  for (int count = sharers; count > 1; count = ceil_div(count, 2)) {
    const int half = ceil_div(count, 2);
    if (sharer >= half && sharer < count) {
      static_for<kTaps * kWidth>(
          [&](int i) CONVKIT_FLATTENED { table[i * kThreads] = sums[i / kWidth][i % kWidth]; });
    }
    __syncthreads();
    if (sharer + half < count) {
      static_for<kTaps * kWidth>([&](int i) CONVKIT_FLATTENED {
        sums[i / kWidth][i % kWidth] += table[i * kThreads + half * distance];
      });
    }
  }
}

}  // namespace convkit::gpu
