// Rules out windows of zeros from a few samples.
#pragma once

#include "mending/mending.h"

namespace convkit {

// Where half of all samples are zero, as after a ReLU, one core in 2^24 looks silent. A search of
// several terms takes longer, and their cores have more samples to spare.
constexpr int kProbesPerCore = 24;
constexpr int kProbesPerDeepCore = 32;
constexpr int kMostProbedTerms = 8;

CONVKIT_INLINE int probed_terms(const Correlation& correlation) {
  return static_cast<int>(smaller(correlation.extents.terms, kMostProbedTerms));
}

// Along one axis, a few of the samples that every result of a cell reads.
struct Core {
  int first;
  int step;
  int count;

  CONVKIT_INLINE Core(const Correlation& correlation, Comb TileSet::* along,
                      const MendingAxis& axis, const Span& cell) {
    const Comb& signal = correlation.left.*along;
    const Comb& filter = correlation.right.*along;
    const int last = cell.first + (cell.count - 1) * axis.period;
    const Meeting samples =
        samples_under(signal, filter, (correlation.result.*along).position(last),
                      filter.count - (cell.count - 1) * axis.advance);
    first = samples.left;
    step = samples.left_step;
    count = smaller(samples.count, axis.probes);
  }
};

// Whether a sample of the core is not zero. The terms lie from `plane` on.
template <bool kIsBounded = false, class Bits, class Terms = PlainTerms>
CONVKIT_INLINE bool has_sound(const Correlation& correlation, const Bits* plane, const Core& y,
                              const Core& x, const Terms& lying = {}) {
  constexpr int kInFlight = 6;
  const TileSet& left = correlation.left;
  // From the first term to the last, as many at either end may be padding of an unfolded volume.
  const int apart = static_cast<int>(correlation.extents.terms - 1) / (kMostProbedTerms - 1);
  for (int term = 0; term < probed_terms(correlation); ++term) {
    const Bits* const own = plane + lying.in_left(left, term * larger(apart, 1));
    for (int row = 0; row < y.count; ++row) {
      for (int column = 0; column < x.count; column += kInFlight) {
        Bits values[kInFlight] = {};
        static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
          if (column + i >= x.count) return;
          values[i] = own[left.offset_of<kIsBounded>(y.first + row * y.step,
                                                     x.first + (column + i) * x.step)];
        });
        Bits any = 0;
        static_for<kInFlight>([&](int i) CONVKIT_FLATTENED { any |= values[i]; });
        if ((any & Magnitudes<Bits>::kMask) != 0) return true;
      }
    }
  }
  return false;
}

}  // namespace convkit
