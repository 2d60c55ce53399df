// 16-bit depthwise layers on dense lines, as direct sums on the matrix cores. A line is cut into
// rows of 16 results, whose windows a banded matrix of the taps multiplies. Wherever a line starts,
// it moves in whole packets: the band takes up the shift.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct LineBands {
  static constexpr Traits kTraits{"implicit_gemm", "line_bands", Sums::kDirect, Reading::kByPlanes};

  struct Config {
    int tasks;  // of a segment
    int turns;  // the segments of one wavefront, all of one channel

    Choices choices() const { return {{"segment_tasks", tasks}, {"turns", turns}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
