// Long filters along one axis, on tiles of up to 16,384 samples that never leave the chip. One
// kernel loads, transforms, multiplies, inverts and stores.
#pragma once

#include "gpu/shared/line_deal.h"

namespace convkit::gpu {

struct FusedLines {
  static constexpr Traits kTraits =
      Traits{"fused_lines",          "plain",        Sums::kByTransform,
             Reading::kByPlanes,     Takes::kImages, Weights::kAlsoWide,
             Follows::kEchoesInLoads}
          .with(Numbers::kAlsoComplex);

  struct Config : LineConfig {};

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
