// A small square filter stays in registers, and slides down a few columns.
#pragma once

#include "gpu/device/queue.h"
#include "gpu/shared/stencils.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

// The workgroups that a processor's registers hold.
CONVKIT_INLINE constexpr int stencil_workgroups(int side) { return side > 5 ? 4 : 6; }

struct DirectStencil {
  static constexpr Traits kTraits{"direct", "stencil", Sums::kDirect};

  struct Config {
    int64_t rows;  // of a thread

    Choices choices() const { return {{"rows", rows}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
