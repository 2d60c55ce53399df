// A thread sums the taps that reach a few results. Between them, these two take any problem.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct Direct {
  static constexpr Traits kTraits{"direct", "plain", Sums::kDirect};

  struct Config {
    static Choices choices() { return {}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct DirectWeight {
  static constexpr Traits kTraits{"direct", "plain", Sums::kDirect};

  struct Config {
    int64_t splits;  // workgroups that share one sum

    Choices choices() const { return {{"splits", splits}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
