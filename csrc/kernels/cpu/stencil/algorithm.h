// Each lane holds one group, and a few taps slide along a few results in registers.
#pragma once

#include "core/running_sum.h"
#include "cpu/shared/group_work.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

struct Stencil {
  static constexpr Traits kTraits{"direct", "stencil", Sums::kDirect};

  struct Config : GroupLaneConfig {
    // Its tile is no transform's, so `explain` shows none.
    Choices choices() const {
      return Choices{{"rows", tile.height}, {"columns", tile.width}} | choices_of(threads);
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// The stencil's results and taps, and one sample, fill 16 registers.
constexpr int kSlidingResults = 8;
constexpr int kSlidingTaps = 7;
constexpr int kSlidingRows = kLongestPlainSum / kSlidingTaps;

// A thread of the stencil keeps the samples of one tile, then the rest. Offsets count vectors.
struct SlidingLayout {
  int64_t filter;
  int64_t result;
  int64_t totals;  // of the result's long sums
  int64_t thread_bytes;

  SlidingLayout(const Correlation& correlation, int vector_bytes) {
    filter = used_area(correlation.left);
    result = filter + used_area(correlation.right);
    totals = result + used_area(correlation.result);
    thread_bytes = round_up((2 * totals - result) * vector_bytes, kWorkspaceAlignment);
  }
};

}  // namespace convkit::cpu
