// 16-bit depthwise layers in channels_last, on the matrix cores. A word of a pixel holds a pair of
// channels, and is an operand as it lies: the filter's zeros keep the two channels apart.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct ChannelPairs {
  static constexpr Traits kTraits{"implicit_gemm", "pairs", Sums::kDirect};

  // The box of results that a workgroup takes; for a weight gradient, of the output's.
  struct Config {
    int octets;  // of channels
    int samples;
    int slices;
    int rows;
    int columns;
    int turns;  // the boxes of one workgroup
    int slots;  // in shared memory; with two, the next box is loaded during the products

    Choices choices() const {
      return {{"box_octets", octets}, {"box_samples", samples}, {"box_slices", slices},
              {"box_rows", rows},     {"box_columns", columns}, {"turns", turns},
              {"box_slots", slots}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct VolumeChannelPairs : ChannelPairs {
  static constexpr Traits kTraits{"implicit_gemm", "volume_pairs", Sums::kDirect,
                                  Reading::kAnyLayout, Takes::kVolumes};

  static void offer(Search& search);
};

}  // namespace convkit::gpu
