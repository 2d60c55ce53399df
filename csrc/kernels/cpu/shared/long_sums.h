#pragma once

#include <algorithm>

#include "core/running_sum.h"
#include "cpu/shared/simd.h"

namespace convkit::cpu::CONVKIT_ISA {

// Keeps an array of sums accurate while parts are added to it, by folding it into a second one now
// and then. That one is touched only if needs_folds() holds for the count of parts.
template <class Real>
class LongSums {
 public:
  LongSums(void* sums, void* totals, int64_t vectors)
      : sums_(static_cast<Vector*>(sums)), totals_(static_cast<Vector*>(totals)), count_(vectors) {}

  // Before each part.
  void start_part() {
    if (parts_ > 0 && parts_ % kPartsPerFold == 0) {
      if (parts_ == kPartsPerFold) std::fill_n(totals_, count_, Vector{});
      for (int64_t i = 0; i < count_; ++i) fold(totals_[i], sums_[i]);
    }
    ++parts_;
  }

  // Leaves the whole sums in the first array.
  void finish() const {
    for (int64_t i = 0; needs_folds(parts_) && i < count_; ++i) sums_[i] += totals_[i];
  }

 private:
  using Vector = Simd<Real>;

  Vector* sums_;
  Vector* totals_;
  int64_t count_;
  int64_t parts_ = 0;
};

}  // namespace convkit::cpu::CONVKIT_ISA
