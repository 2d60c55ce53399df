// Short filters along lines, each result reading one channel: 1-D depthwise layers, and those with
// a filter of one row or column. A team of threads stages a segment of a line in shared memory.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct DirectLines {
  static constexpr Traits kTraits{
      "direct", "lines", Sums::kDirect, Reading::kAnyLayout, Takes::kImages, Weights::kAlsoWide};

  struct Config {
    int team;        // a power of two
    int64_t splits;  // of the batch; for a weight gradient, of all its segments

    Choices choices() const { return {{"team", team}, {"splits", splits}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
