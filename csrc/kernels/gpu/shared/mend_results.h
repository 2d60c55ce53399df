#pragma once

#include "gpu/device/queue.h"
#include "mending/mending.h"
#include "spectral/depth.h"

namespace convkit::gpu {

// Where an engine has noted its troubles (mending/troubles.h). Mending starts early, and reads the
// flags that are older than the last launch while that still runs.
struct TroubleFlags {
  const int* early;
  int64_t early_count;
  const int* late;
  bool presumes_zeros = true;  // else an early flag tells of them
};

// The last launch of an engine that needs_mending().
void mend_results(const Correlation& correlation, const TroubleFlags& flags, const Queue& queue,
                  const Depth& depth = {});

// In its place, for the weight gradient of a volume.
void mend_volume_filters(const Problem& problem, const Queue& queue);

// That launch, and the one that zeroes a weight gradient's dropped taps.
inline int closing_launches(const Problem& problem) {
  return mending_launches(problem) + (has_dropped_taps(problem) ? 1 : 0);
}

}  // namespace convkit::gpu
