// The depth of a volume whose slices are transformed, and summed in the frequency domain.
#pragma once

#include "spectral/correlation.h"

namespace convkit {

// Slice z of the target sums source slice z + j - lead times slice j of the filter. The default is
// an image's.
struct Depth {
  int sources = 1;
  int taps = 0;  // none for an image, whose terms are channels
  int targets = 1;
  int lead = 0;

  // The taps that meet the source.
  CONVKIT_INLINE Span terms(int slice) const {
    const int first = larger(lead - slice, 0);
    return {first, larger(smaller(sources + lead - slice, taps) - first, 0)};
  }

  // Makes a volume's correlation that of one slice of its result, whose terms are source slices.
  // Returns whether there are any.
  CONVKIT_INLINE bool narrow_to(int slice, Correlation& correlation) const {
    if (taps == 0) return true;
    const Span own = terms(slice);
    if (own.count == 0) return false;
    const auto skip = [](TileSet& set, int slices) CONVKIT_FLATTENED {
      set.data = advanced(set.data, slices * set.minor_stride, set.dtype);
    };
    skip(correlation.left, slice + own.first - lead);
    skip(correlation.right, own.first);
    skip(correlation.result, slice);
    correlation.extents.terms = own.count;
    return true;
  }

  // What mending is planned for: the fewer the terms, the more samples of each are probed.
  Correlation with_fewest_terms(Correlation correlation) const {
    if (taps > 0)
      correlation.extents.terms = larger(smaller(terms(0).count, terms(targets - 1).count), 1);
    return correlation;
  }
};

}  // namespace convkit
