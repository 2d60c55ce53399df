// The margins that a boundary adds around an input. With three samples and margins of two:
//
//   place      0 1 2 3 4 5 6
//   reflect    2 1 0 1 2 1 0   is the sample that it repeats
#pragma once

#include "core/problem.h"

namespace convkit {

// The places that hold one sample, in ascending order. Between mirror images the gaps alternate.
struct Places {
  int64_t place;
  int64_t gap;
  int64_t two_gaps;
  int stop;

  CONVKIT_INLINE bool remain() const { return place < stop; }
  CONVKIT_INLINE void advance() {
    place += gap;
    gap = two_gaps - gap;
  }
};

class BoundedAxis {
 public:
  int before;  // negative where the places start within the samples, or after them
  int samples;
  int places;

  BoundedAxis(Boundary boundary, int64_t margin, int64_t count, int64_t all)
      : before(static_cast<int>(margin)),
        samples(static_cast<int>(count)),
        places(static_cast<int>(all)),
        period_(period_of(boundary, count)),
        turn_(period_ - (boundary == Boundary::kSymmetric ? 1 : 0)),
        phase_(static_cast<uint32_t>(larger(margin, 0) % period_)) {}

  // Without margins.
  explicit BoundedAxis(int64_t count) : BoundedAxis(Boundary::kReplicate, 0, count, count) {}

  CONVKIT_INLINE int after() const { return places - before - samples; }

  // After so many places, a margin repeats itself.
  int64_t period() const { return period_; }

  CONVKIT_INLINE int sample_at(int place) const {
    const int index = place - before;
    if (index >= 0 && index < samples) return index;
    if (period_ == 1) return index < 0 ? 0 : samples - 1;
    auto distance = static_cast<uint32_t>(index < 0 ? -1 - index : index);
    if (distance >= period_) distance %= period_;
    const uint32_t phase = index < 0 ? period_ - 1 - distance : distance;
    return static_cast<int>(phase < static_cast<uint32_t>(samples) ? phase : turn_ - phase);
  }

  // The rest is for an axis whose places hold all its samples.

  // No more than so many samples at either end are repeated.
  CONVKIT_INLINE int repeated() const {
    const int margin = larger(before, after());
    return margin == 0 ? 0 : period_ == 1 ? 1 : smaller(margin, samples - 1) + 1;
  }

  // Of one sample.
  int64_t most_places() const {
    if (period_ == 1) return samples == 1 ? places : 1 + larger(before, after());
    const int64_t periods =
        ceil_div<int64_t>(before, period_) + ceil_div<int64_t>(after(), period_);
    return 1 + periods * (period_ == static_cast<uint32_t>(samples) ? 1 : 2);
  }

  // Whether a sample has no place but its own, and one in each margin.
  CONVKIT_INLINE bool echoes_once(int sample) const {
    return period_ == 1 ? sample > 0 && sample < samples - 1 : larger(before, after()) < samples;
  }

  // Then that place, in the margin before or after. It is negative if there is none.
  CONVKIT_INLINE int echo_of(int sample, bool is_after) const {
    const bool wraps = period_ == static_cast<uint32_t>(samples);
    const int unrepeated = turn_ == period_ ? 1 : 0;
    const int distance =
        (wraps == is_after ? sample : samples - 1 - sample) - (wraps ? 0 : unrepeated);
    if (period_ == 1 || distance < 0 || distance >= (is_after ? after() : before)) return -1;
    return is_after ? before + samples + distance : before - 1 - distance;
  }

  CONVKIT_INLINE Places places_of(int sample) const {
    if (period_ == 1) {
      const int own = before + sample;
      return {sample == 0 ? 0 : own, 1, 2, sample == samples - 1 ? places : own + 1};
    }
    const int64_t period = period_;
    const auto first_of = [&](int64_t phase) CONVKIT_FLATTENED {
      return phase + phase_ - (phase + phase_ < period ? 0 : period);
    };
    const int64_t first = first_of(sample);
    const int64_t mirrored = int64_t{turn_} - sample;
    if (period == samples || mirrored < samples || mirrored == period)
      return {first, period, 2 * period, places};
    const int64_t other = first_of(mirrored);
    return {smaller(first, other), larger(first, other) - smaller(first, other), period, places};
  }

 private:
  static uint32_t period_of(Boundary boundary, int64_t count) {
    if (boundary == Boundary::kReplicate || count == 1) return 1;
    if (boundary == Boundary::kCircular) return static_cast<uint32_t>(count);
    return static_cast<uint32_t>(2 * (boundary == Boundary::kReflect ? count - 1 : count));
  }

  uint32_t period_;
  uint32_t turn_;   // a mirrored phase and its sample add up to it
  uint32_t phase_;  // of the margin before
};

// The places of an input's gradient also take in the samples that no window reaches.
inline BoundedAxis bounded(const Problem& problem, const Axis& axis) {
  const int64_t all = problem.transposed() ? axis.padding + axis.input : 0;
  return {problem.boundary, axis.padding, axis.input, larger(axis.extent(), all)};
}

}  // namespace convkit
