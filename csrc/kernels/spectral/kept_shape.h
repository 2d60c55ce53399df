// Signals under one kernel, whose spectrum is kept from call to call: what both back ends share.
//
// The planner does not choose this way: its caller compares the estimate with a layer's plan.
#pragma once

#include <algorithm>
#include <array>

#include "boundaries/margin_copy.h"
#include "plan/algorithm.h"
#include "spectral/depth.h"

namespace convkit {

constexpr const char* kKeptSpectra = "kept_spectra";  // the name that forces it
constexpr Traits kKeptTraits{kKeptSpectra, "plain", Sums::kByTransform};

// Result i is the sum over t of tap t times sample i + t - before.
struct KeptAxis {
  int samples = 1;
  int taps = 1;
  int results = 1;
  int before = 0;

  int extent() const { return results + taps - 1; }
  int after() const { return extent() - before - samples; }
  // Without a boundary, the adjoint is such a sum too, with the taps in reverse.
  KeptAxis adjoint() const { return {results, taps, samples, taps - 1 - before}; }

  // The least length of one transform for all results.
  int whole(Boundary boundary) const {
    if (boundary != Boundary::kZeros) return extent();
    // Zeros after the samples also serve as those before them.
    return larger(samples + larger(before, after()), larger(taps, results));
  }
  // Whether each window holds all samples, and all that the boundary adds.
  bool reads_all(Boundary boundary) const {
    return results == 1 ||
           (boundary == Boundary::kZeros && taps - before >= samples && results - 1 <= before);
  }
  // Whether a cyclic transform of just the samples will do. That of a packed real line is not
  // cyclic: it wraps around with a change of sign.
  bool may_wrap(Boundary boundary) const {
    return boundary == Boundary::kCircular && larger(taps, results) <= samples;
  }
};

// Mending knows no complex numbers. These are its tensors.
struct RealOperands {
  const void* source;
  const void* taps;  // if complex: for each part of the result, a kernel for each of the source
  bool flips;
  void* target;
};

struct MendedSums {
  Correlation correlation;
  Depth depth;
};

// Images follow one another without gaps.
struct KeptShape {
  std::array<KeptAxis, 3> axes;  // slices, rows and columns
  Boundary boundary;
  bool is_complex;
  int64_t images;
  DType real = DType::kFloat32;

  bool is_volume() const { return axes[0].samples > 1 || axes[0].extent() > 1; }
  int parts() const { return is_complex ? kComplexParts : 1; }
  int64_t floats(int KeptAxis::* size) const {
    return int64_t{parts()} * (axes[0].*size) * (axes[1].*size) * (axes[2].*size);
  }

  // Mending takes a volume's slices for its terms, and cannot take complex parts as well. Nor does
  // it look for silence under windows of whole slices, which a layer's sums along the depth keep.
  bool can_be_mended() const {
    return !is_volume() ||
           (!is_complex && !(axes[1].reads_all(boundary) && axes[2].reads_all(boundary)));
  }

  // Those are beyond echoes.
  bool has_wide_margins() const {
    return boundary != Boundary::kZeros &&
           std::any_of(axes.begin(), axes.end(), [](const KeptAxis& axis) {
             return larger(axis.before, axis.after()) >= axis.samples;
           });
  }

  KeptShape adjoint() const {
    KeptShape other = *this;
    for (KeptAxis& axis : other.axes) axis = axis.adjoint();
    return other;
  }

  // The same sums as a layer's. The strides of a complex one count whole values.
  Problem as_layer() const;
  // Those by which a complex layer makes its taps into matrices.
  int tap_passes() const { return is_complex ? 3 : 0; }
  // With margins that count as samples, unless they are zeros.
  KeptShape written_out() const;
  // From images of that shape to those of this.
  MarginCopy fold(void* extended, void* signal) const;
  // Wide margins must be written out first.
  MendedSums for_mending(const RealOperands& operands) const;
};

}  // namespace convkit
