// Small planes of a 16-bit layer as a matrix product, whose columns are the samples.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct Toeplitz {
  static constexpr Traits kTraits{"implicit_gemm", "toeplitz", Sums::kDirect, Reading::kByPlanes};

  struct Config {
    int slots;  // the samples of one workgroup

    Choices choices() const { return {{"slots", slots}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
