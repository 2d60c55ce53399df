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

// Of larger tiles, a workgroup holds too few to fill a memory sector.
using ChannelTileSides = std::integer_sequence<int, 14, 16, 20, 24, 28, 32, 42, 48, 64, 72>;
constexpr int kFewestChannelSlots = 4;

// For channels_last tensors as they lie.
struct ChannelFusedTiles : FusedTiles {
  static constexpr Traits kTraits{"fused_tiles", "channels", Sums::kByTransform};

  static bool supports(const Search& search);
  static void offer(Search& search);
};

// For many filters over the same tiles.
struct ReadyFusedTiles : FusedTiles {
  static constexpr Traits kTraits{"fused_tiles", "ready_spectra", Sums::kByTransform,
                                  Reading::kByPlanes};

  static void offer(Search& search);
};

}  // namespace convkit::gpu
