// The depth of a volume whose slices are transformed, and summed in the frequency domain.
#pragma once

#include "spectral/correlation.h"

namespace convkit {

// Source slices as the terms of a correlation, where some may be a boundary's echoes.
struct SliceTerms {
  Echoes echoes;
  int first = 0;

  // From a term's place to the slice that it repeats.
  CONVKIT_INLINE int shift(int term) const { return echoes.sample_of(first + term) - first - term; }
};

// Slice z of the target sums source slice z + j - lead times slice j of the filter. The default is
// an image's.
struct Depth {
  int sources = 1;
  int taps = 0;  // none for an image, whose terms are channels
  int targets = 1;
  int lead = 0;
  Echoes echoes{};  // which count among the sources

  // The taps that meet the source.
  CONVKIT_INLINE Span terms(int slice) const {
    return {larger(lead - slice, 0), read_by_any({slice, 1}).count};
  }

  // The source slices that any of a run of the target's slices reads, and those that all do.
  CONVKIT_INLINE Span read_by_any(const Span& slices) const {
    return sources_between(slices.first, slices.first + slices.count - 1);
  }
  CONVKIT_INLINE Span read_by_all(const Span& slices) const {
    return sources_between(slices.first + slices.count - 1, slices.first);
  }

  // Makes a volume's correlation that of one slice of its result, with source slices as its terms.
  CONVKIT_INLINE void narrow_to(int slice, const Span& read, Correlation& correlation) const {
    const auto skip = [](TileSet& set, int slices) CONVKIT_FLATTENED {
      set.data = advanced(set.data, slices * set.minor_stride, set.dtype);
    };
    skip(correlation.left, read.first);
    skip(correlation.right, read.first - slice + lead);
    skip(correlation.result, slice);
    correlation.extents.terms = read.count;
  }

  // So many slices of the target share half of their terms.
  int probed_together() const { return smaller(taps / 2 + 1, targets); }

  // What mending is planned for, if it probes runs of so many slices: the fewer the terms, the more
  // samples of each are probed.
  Correlation with_fewest_terms(Correlation correlation, int slices = 1) const {
    if (taps > 0) {
      correlation.extents.terms = larger(
          smaller(read_by_all({0, slices}).count, read_by_all({targets - slices, slices}).count),
          1);
    }
    return correlation;
  }

 private:
  // From the first that one slice reads to the last that another does.
  CONVKIT_INLINE Span sources_between(int from, int to) const {
    const int first = clamped(from - lead, 0, sources);
    return {first, larger(smaller(to - lead + taps, sources) - first, 0)};
  }
};

}  // namespace convkit
