// One kernel loads, transforms, multiplies, inverts and stores: one filter for many tiles.
#pragma once

#include "gpu/chip/fused_layout.h"
#include "gpu/device/queue.h"

namespace convkit::gpu {

struct FusedTiles {
  static constexpr Traits kTraits =
      Traits{"fused_tiles", "plain", Sums::kByTransform, Reading::kByPlanes}.with(
          Follows::kAllEchoes);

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

// The workspace of a config that takes channels: the spectrum of each slot's filter, as the left
// halves of its lines and then the right ones. A half holds bin 0 of all lines, then bin 1.
struct FilterSpectra {
  // In complex values.
  template <class Index>
  CONVKIT_INLINE static constexpr Index first_bin(int side, Index filter, int line) {
    return (2 * filter + line % 2) * (side / 2) * (side / 2) + line / 2;
  }

  static int64_t bytes(int64_t filters, const FusedConfig& config) {
    return first_bin(config.side, round_up(filters, config.slots), 0) * 2 *
           element_bytes(DType::kFloat32);
  }
};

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
