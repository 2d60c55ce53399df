// One kernel adds the products of pairs of tiles in the frequency domain, and inverts once.
#pragma once

#include "gpu/chip/fused_layout.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {

struct FusedSum {
  static constexpr Traits kTraits =
      Traits{"fused_sum", "plain", Sums::kByTransform, Reading::kByPlanes}.with(
          Follows::kAllEchoes);

  struct Config : FusedConfig {};

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

// For many sums that share one operand.
struct ReadyFusedSum : FusedSum {
  static constexpr Traits kTraits{"fused_sum", "ready_spectra", Sums::kByTransform,
                                  Reading::kByPlanes};

  static void offer(Search& search);
};

// The workspace: the ready spectra, if any, then the partial sums of a sum that is split.
struct FusedSumLayout {
  int64_t sums_offset;
  PartialSums partial;  // without its data
  int64_t bytes;

  FusedSumLayout(const Problem& problem, const FusedConfig& config, const Extents& whole)
      : sums_offset(ReadyLayout(config.ready, whole, config.tile()).bytes),
        partial(PartialSums::of_useful_taps(nullptr, problem.geometry, config.splits)),
        bytes(sums_offset + (config.splits > 1 ? partial.bytes(problem.dtype) : 0)) {}
};

}  // namespace convkit::gpu
