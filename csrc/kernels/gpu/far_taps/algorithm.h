// Dilated filters along lines, each result reading one channel. Taps that lie far apart share no
// samples within a segment, so nothing is staged: each tap reads its own through the cache.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct FarTaps {
  static constexpr Traits kTraits{"direct", "far_taps", Sums::kDirect, Reading::kByPlanes};

  struct Config {
    int64_t splits;  // of a weight gradient's sums

    Choices choices() const { return {{"splits", splits}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
