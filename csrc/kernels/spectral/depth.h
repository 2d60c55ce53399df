// The depth of a volume whose slices are transformed, and summed in the frequency domain.
#pragma once

#include "spectral/correlation.h"

namespace convkit {

// The channels that one result sums. Strides count elements.
struct SourceChannels {
  int count = 1;
  int64_t left_stride = 0;
  int64_t right_stride = 0;
};

// Slice z of the target sums source slice z + j - lead times slice j of the filter. The default is
// an image's.
struct Depth {
  int sources = 1;
  int taps = 0;  // none for an image, whose terms are channels
  int targets = 1;
  int lead = 0;
  Echoes echoes{};  // which count among the sources
  Echoes folds{};   // around the targets, to which they are added
  SourceChannels channels{};
  int64_t result_stride = 0;  // from slice to slice

  bool is_bounded(const Correlation& correlation) const {
    return correlation.is_bounded() || echoes.exist() || folds.exist();
  }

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

  // Makes a volume's correlation that of one slice of its result, whose SliceTerms lie in `read`.
  CONVKIT_INLINE void narrow_to(int slice, const Span& read, Correlation& correlation) const {
    TileSet& result = correlation.result;
    result.data = advanced(result.data, slice * result_stride, result.dtype);
    correlation.extents.terms = int64_t{read.count} * channels.count;
  }

  // So many slices of the target share half of their terms.
  int probed_together() const { return smaller(taps / 2 + 1, targets); }

  // What mending is planned for, if it probes runs of so many slices: the fewer the terms, the more
  // samples of each are probed.
  Correlation with_fewest_terms(Correlation correlation, int slices = 1) const {
    if (taps > 0) {
      const int fewest =
          smaller(read_by_all({0, slices}).count, read_by_all({targets - slices, slices}).count);
      correlation.extents.terms = int64_t{larger(fewest, 1)} * channels.count;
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

// As PlainTerms, for one slice of the target: each channel of each source slice from `first` on.
// Under an image's Depth they are the plain ones.
struct SliceTerms {
  const Depth* depth;
  int slice = 0;
  int first = 0;

  CONVKIT_INLINE int64_t in_left(const TileSet& left, int term) const {
    const int channel = take_digit(term, depth->channels.count);
    return depth->echoes.sample_of(first + term) * left.minor_stride +
           channel * depth->channels.left_stride;
  }

  CONVKIT_INLINE int64_t in_right(const TileSet& right, int term) const {
    return tap_of(term) * right.minor_stride +
           take_digit(term, depth->channels.count) * depth->channels.right_stride;
  }

  CONVKIT_INLINE int64_t to_later_slice(int slices) const { return slices * depth->result_stride; }

  // The slice of the filter that a term meets.
  CONVKIT_INLINE int tap_of(int term) const {
    take_digit(term, depth->channels.count);
    return first + term - slice + depth->lead;
  }

  template <class Visit>
  CONVKIT_INLINE void for_repeats(const Span& terms, const Visit& visit) const {
    depth->folds.for_repeats(slice, /*itself=*/true, [&](int place) CONVKIT_FLATTENED {
      const bool is_own = place == slice;
      const Span read = depth->read_by_any({place, 1});
      visit(SliceTerms{depth, place, is_own ? first : read.first},
            is_own ? terms : Span{0, read.count * depth->channels.count});
    });
  }
};

}  // namespace convkit
