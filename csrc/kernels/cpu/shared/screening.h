// Keeps out of a transform what it would get wrong (mending/troubles.h), or be slow on.
#pragma once

#include <limits>
#include <vector>

#include "cpu/shared/elements.h"
#include "mending/mending.h"
#include "spectral/depth.h"

namespace convkit::cpu::CONVKIT_ISA {

// What comparing two vectors gives: all ones in the lanes where it holds.
template <class Real>
using LaneMask = decltype(Simd<Real>{} == Simd<Real>{});

template <class Vector>
CONVKIT_INLINE Vector magnitudes_of(const Vector& values) {
  using Mask = LaneMask<Lane<Vector>>;
  return same_bits<Vector>(same_bits<Mask>(values) & std::numeric_limits<Lane<Mask>>::max());
}

// Sets huge and non-finite samples to zero, and adds their troubles to those of each lane.
template <class Vector, class Mask>
void screen_line(Complex<Vector>* line, int count, Mask& troubles) {
  using Bits = Lane<Mask>;
  for (int i = 0; i < count; ++i) {
    for (Vector* values : {&line[i].re, &line[i].im}) {
      const Mask is_usable = magnitudes_of(*values) < kLeastHuge<Lane<Vector>>;
      const Mask is_number = *values - *values == 0;
      troubles |= ~is_usable & ((is_number & Bits{kHuge}) | (~is_number & Bits{kNonFinite}));
      *values = is_usable ? *values : Vector{};
    }
  }
}

// The same, if the sums `sizes` of their magnitudes call for it. Returns the troubles of all lanes.
template <class Vector>
CONVKIT_INLINE int screen_strip(Complex<Vector>* line, int count, const Vector& sizes) {
  using Real = Lane<Vector>;
  if (sum_of_lanes<Real>(sizes) < kLeastHuge<Real>) return 0;
  LaneMask<Real> of_lanes{};
  screen_line(line, count, of_lanes);
  int troubles = 0;
  for (int lane = 0; lane < kLanes<Real>; ++lane) troubles |= static_cast<int>(of_lanes[lane]);
  return troubles;
}

// Many processors take a hundred times longer to multiply a subnormal number. So a filter whose
// taps are all faint is raised by a power of two, and its results are lowered again, both without
// multiplying. In any other filter, a subnormal tap is far below the rounding error, and is
// dropped.
template <class Real>
class FaintFilters {
 public:
  using Vector = Simd<Real>;
  using Mask = LaneMask<Real>;

  explicit FaintFilters(const Correlation& correlation, const Depth& depth = {})
      : groups_(correlation.extents.groups), is_faint_(groups_ * correlation.extents.columns) {
    if (correlation.is_weight_gradient()) return;
    // A slice that meets the first source slice with its first tap.
    const SliceTerms lying{&depth, depth.lead};
    with_element<Real>(correlation.right.dtype, [&](auto element) {
      for (size_t filter = 0; filter < is_faint_.size(); ++filter) {
        auto column = static_cast<int64_t>(filter);
        const int64_t group = take_digit(column, groups_);
        is_faint_[filter] = is_faint<decltype(element)>(correlation, lying, group, column);
      }
    });
  }

  bool at(int64_t group, int64_t column) const { return is_faint_[column * groups_ + group]; }

  CONVKIT_INLINE static Vector flushed(const Vector& taps) {
    return magnitudes_of(taps) < std::numeric_limits<Real>::min() ? Vector{} : taps;
  }

  __attribute__((noinline)) static Vector raised(Vector taps) {
    const Mask bits = same_bits<Mask>(taps);
    // With the exponent of the least raised number, a subnormal one gains a leading one.
    const Vector gained = same_bits<Vector>(bits | kLeastRaised) - least_raised_like(bits);
    return magnitudes_of(taps) < std::numeric_limits<Real>::min()
               ? gained
               : same_bits<Vector>(bits + kRaise);
  }

  __attribute__((noinline)) static Vector restored(Vector results) {
    const Mask bits = same_bits<Mask>(results);
    const Mask is_subnormal = magnitudes_of(results) < same_bits<Real>(kLeastRaised);
    const Mask lowered = is_subnormal
                             ? same_bits<Mask>(results + least_raised_like(bits)) - kLeastRaised
                             : bits - kRaise;
    return results - results == 0 ? same_bits<Vector>(lowered) : results;
  }

 private:
  using Bits = Lane<Mask>;
  static constexpr Bits kOneExponent = Bits{1} << (std::numeric_limits<Real>::digits - 1);
  // Enough to lift the least subnormal number well into the normal range.
  static constexpr Bits kRaise = 2 * std::numeric_limits<Real>::digits * kOneExponent;
  static constexpr Bits kLeastRaised = kRaise + kOneExponent;

  static Vector least_raised_like(const Mask& signs) {
    return same_bits<Vector>((signs & std::numeric_limits<Bits>::min()) | kLeastRaised);
  }

  template <class Element>
  static bool is_faint(const Correlation& correlation, const SliceTerms& lying, int64_t group,
                       int64_t column) {
    const TileSet& set = correlation.right;
    const Element* const first = static_cast<const Element*>(set.data) + group * set.group_stride +
                                 column * set.major_stride;
    for (int term = 0; term < correlation.extents.terms; ++term) {
      const Element* const taps = first + lying.in_right(set, term);
      for (int y = 0; y < set.y.count; ++y) {
        for (int x = 0; x < set.x.count; ++x) {
          const Real tap = widen(taps[y * set.y.stride + x * set.x.stride]);
          if (!(magnitude_of(tap) < same_bits<Real>(kLeastRaised))) return false;
        }
      }
    }
    return true;
  }

  int64_t groups_;
  std::vector<bool> is_faint_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
