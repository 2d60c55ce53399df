// One kernel loads, transforms, multiplies, inverts and stores: one filter for many tiles.
#pragma once

#include "gpu/chip/fused_layout.h"
#include "gpu/device/queue.h"

namespace convkit::gpu {

struct FusedTiles {
  static constexpr Traits kTraits{"fused_tiles", "plain", Sums::kByTransform, Reading::kByPlanes};

  struct Config : FusedConfig {};

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

// For many filters over the same tiles.
struct ReadyFusedTiles : FusedTiles {
  static constexpr Traits kTraits{"fused_tiles", "ready_spectra", Sums::kByTransform,
                                  Reading::kByPlanes};

  static void offer(Search& search);
};

}  // namespace convkit::gpu
