// The margins of one axis under a boundary, where each is narrower than the samples. A margin is
// then one mirror image of some of them, or one turn, or one sample many times over.
#pragma once

#include <initializer_list>

#include "core/basics.h"
#include "core/boundary.h"

namespace convkit {

// Neighbouring positions.
struct Span {
  int first;
  int count;
};

// Places whose samples are neighbours, or all the same, in the order of those samples.
struct PlaceRun {
  int count;
  int place;
  int place_step;
  int sample;
  int sample_step;
};

// Indices count from the first sample, so those of the margin before it are negative.
struct Echoes {
  int samples = INT32_MAX;
  int before = 0;
  int after = 0;
  // Index i of a margin repeats sample slope * i + the side's origin.
  int slope = 0;
  int origin_before = 0;
  int origin_after = 0;

  CONVKIT_INLINE static Echoes of(Boundary boundary, int samples, int before, int after) {
    if (boundary == Boundary::kZeros) return {samples};
    if (boundary == Boundary::kCircular) return {samples, before, after, 1, samples, -samples};
    if (boundary == Boundary::kReplicate) return {samples, before, after, 0, 0, samples - 1};
    const int repeats_edge = boundary == Boundary::kSymmetric ? 1 : 0;
    return {samples, before, after, -1, -repeats_edge, 2 * (samples - 1) + repeats_edge};
  }

  CONVKIT_INLINE bool exist() const { return before + after > 0; }

  CONVKIT_INLINE int sample_at(int index) const {
    if (is_within(index, samples)) return index;
    return slope * index + (index < 0 ? origin_before : origin_after);
  }

  // For a place, which counts from the start of the margin before.
  CONVKIT_INLINE int sample_of(int place) const { return sample_at(place - before); }

  // The indices of each.
  CONVKIT_INLINE Span margin(bool is_after) const {
    return is_after ? Span{samples, after} : Span{-before, before};
  }

  // Calls visit(index) for each index of the margins that repeats `sample`, and first for that
  // `itself`.
  template <class Visit>
  CONVKIT_INLINE void for_repeats(int sample, bool itself, const Visit& visit) const {
    Span run{sample, itself ? 1 : 0};
    for (int side = 0;; run = {run.first + 1, run.count - 1}) {
      for (; run.count == 0 && side < 2; ++side) run = repeats_in(side != 0, sample);
      if (run.count == 0) return;
      visit(run.first);
    }
  }

  // Of one sample, with its own, if the margins do not meet.
  int most_places() const { return 1 + (slope == 0 ? larger(before, after) : exist() ? 1 : 0); }

  // Whether these places are all samples.
  CONVKIT_INLINE bool are_plain(const Span& places) const {
    return places.first >= before && places.first - before + places.count <= samples;
  }

  // Calls visit(run) for what `places` have of each margin and of the samples. A run counts
  // its places from their first.
  template <class Visit>
  void for_runs(const Span& places, const Visit& visit) const {
    const int start = places.first - before;
    const auto take = [&](int begin, int end, int own_slope) {
      begin = larger(begin, start);
      end = smaller(end, start + places.count);
      if (end <= begin) return;
      const int index = own_slope < 0 ? end - 1 : begin;
      visit(PlaceRun{end - begin, index - start, own_slope < 0 ? -1 : 1, sample_at(index),
                     own_slope == 0 ? 0 : 1});
    };
    take(-before, 0, slope);
    take(0, samples, 1);
    take(samples, INT32_MAX, slope);
  }

  // Calls add(sample, echo) for each margin that repeats some of `own`, and so no others. Both
  // count from the first of those.
  template <class Add>
  void fold_into(const Span& own, const Add& add) const {
    for (const Span& all : {margin(false), margin(true)}) {
      if (all.count == 0 || !is_within(sample_at(all.first) - own.first, own.count)) continue;
      for (int index = all.first; index < all.first + all.count; ++index)
        add(sample_at(index) - own.first, index - own.first);
    }
  }

 private:
  CONVKIT_INLINE Span repeats_in(bool is_after, int sample) const {
    const Span all = margin(is_after);
    const int distance = sample - (is_after ? origin_after : origin_before);
    if (slope == 0) return {all.first, distance == 0 ? all.count : 0};
    const int index = slope * distance;
    return {index, index >= all.first && index - all.first < all.count ? 1 : 0};
  }
};

}  // namespace convkit
