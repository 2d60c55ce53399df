// Collects the troubles that a spectral engine meets, and mends its results (mending/mending.h).
#pragma once

#include <atomic>
#include <vector>

#include "cpu/shared/threads.h"
#include "mending/mending.h"
#include "spectral/depth.h"

namespace convkit::cpu::CONVKIT_ISA {

class Mender {
 public:
  Mender(const Correlation& correlation, const Pool& pool, const Depth& depth = {});

  // How an engine may report kZero, in place of presuming it.
  ZeroTest zeros() const { return zeros_; }

  // From any thread. A weight gradient has one sample.
  void note(int64_t sample, int64_t group, int troubles) {
    std::atomic<uint8_t>& known = troubles_[sample * correlation_.extents.groups + group];
    if ((troubles & ~known.load(std::memory_order_relaxed)) != 0)
      known |= static_cast<uint8_t>(troubles);
  }

  // After all results are written. It is one parallel step, if the problem needs_mending().
  void mend(int presumed) const;

 private:
  template <class Element>
  void mend_stretches(int presumed, int64_t turn, int64_t threads) const;

  Depth depth_;
  Correlation correlation_;
  const Pool& pool_;
  RegionGrid grid_;
  Mending mending_;
  ZeroTest zeros_;
  std::vector<std::atomic<uint8_t>> troubles_;
};

// In a Mender's place, for the weight gradient of a volume. It is one parallel step.
void mend_volume_filters(const Problem& problem, const Pool& pool);

}  // namespace convkit::cpu::CONVKIT_ISA
