// Upsampling whose kernel is its stride: each pixel's channels times one matrix. A workgroup keeps
// some columns of that in shared memory, and the pixels stream past them.
#pragma once

#include "gpu/device/queue.h"
#include "gpu/shared/gemm_shape.h"

namespace convkit::gpu {

struct KeptWeights {
  static constexpr Traits kTraits{"implicit_gemm", "kept_weights", Sums::kDirect};

  struct Config {
    int stages;  // of pixels, in shared memory at a time
    int splits;  // the workgroups that keep the same columns

    Choices choices() const {
      return {{"stages", stages}, {"splits", splits}, {"matrix_cores", 1}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct VolumeKeptWeights : KeptWeights {
  static constexpr Traits kTraits{"implicit_gemm", "volume_kept_weights", Sums::kDirect,
                                  Reading::kAnyLayout, Takes::kVolumes};

  static void offer(Search& search);
};

}  // namespace convkit::gpu
