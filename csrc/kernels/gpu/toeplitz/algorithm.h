// 16-bit layers with few channels in a group, as direct sums on the matrix cores: each row of the
// filter is a banded matrix, which multiplies rows of the source.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct Toeplitz {
  static constexpr Traits kTraits{"implicit_gemm", "toeplitz", Sums::kDirect, Reading::kByPlanes};

  // The box of results that a workgroup takes; for a weight gradient, of the output's.
  struct Config {
    int groups;
    int samples;
    int slices;
    int strips;  // of cells, in each class of rows
    int blocks;  // likewise, of columns
    int lead;    // the source columns by which the first window starts before the image
    int turns;   // the boxes of one workgroup
    int wavefronts;

    Choices choices() const {
      return {{"box_groups", groups}, {"box_samples", samples},  {"box_slices", slices},
              {"box_strips", strips}, {"box_blocks", blocks},    {"lead", lead},
              {"turns", turns},       {"wavefronts", wavefronts}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct VolumeToeplitz : Toeplitz {
  static constexpr Traits kTraits{"implicit_gemm", "volume_toeplitz", Sums::kDirect,
                                  Reading::kByPlanes, Takes::kVolumes};

  static void offer(Search& search);
};

}  // namespace convkit::gpu
