// Long bfloat16 filters along one axis, on tiles of up to 65,536 samples that never leave the chip.
// Their transforms are float16 products on matrix cores.
#pragma once

#include "gpu/shared/line_deal.h"

namespace convkit::gpu {

struct MatrixLines {
  static constexpr Traits kTraits{"matrix_lines", "plain", Sums::kByTransform, Reading::kByPlanes};

  struct Config : LineConfig {};

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
