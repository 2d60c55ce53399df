// Depthwise layers with a stride, which are also the gradients of depthwise upsampling. However
// long the stride, lanes read neighbouring values, and each value serves two taps that lie a stride
// apart.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct Decimation {
  static constexpr Traits kTraits{"direct", "decimation", Sums::kDirect};

  struct Config {
    int sharers;  // the threads that share out the columns of a result's window

    Choices choices() const { return {{"sharers", sharers}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct DecimationWeight {
  static constexpr Traits kTraits = Decimation::kTraits;

  struct Config {
    int64_t splits;

    Choices choices() const { return {{"splits", splits}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
