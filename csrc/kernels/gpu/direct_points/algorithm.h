// A thread for each result, in very little code: for problems too small to fill the GPU.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

// A thread takes its taps in blocks of this size.
constexpr int kPointRows = 4;
constexpr int kPointColumns = 4;

struct DirectPoints {
  static constexpr Traits kTraits{"direct", "points", Sums::kDirect};

  struct Config {
    static Choices choices() { return {}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
