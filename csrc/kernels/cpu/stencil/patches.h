// Patches of vectors with a group in each lane, and their correlation. Padding is neither stored
// nor multiplied. In a weight gradient, the output's gradient plays the filter.
#pragma once

#include "cpu/shared/group_lanes.h"
#include "cpu/shared/long_sums.h"

namespace convkit::cpu::CONVKIT_ISA {

// A rectangle of vectors, placed on the grid of the correlation.
template <class Real>
struct Patch {
  Simd<Real>* values;
  int pitch;
  Span y;
  Span x;

  static Patch of(const GroupWindow& window, Simd<Real>* values) {
    const Window& tile = window.tile;
    return {values, tile.x.count, {tile.y.position, tile.y.count}, {tile.x.position, tile.x.count}};
  }

  int64_t size() const { return int64_t{y.count} * pitch; }

  Patch part(Span rows, Span columns) const {
    return {values + int64_t{rows.first} * pitch + columns.first,
            pitch,
            {y.first + rows.first, smaller(rows.count, y.count - rows.first)},
            {x.first + columns.first, smaller(columns.count, x.count - columns.first)}};
  }
};

// Between a window of a tensor and the values of its patch.
template <class Real, bool kReads>
void move_patch(const GroupWindow& window, Simd<Real>* values) {
  const int64_t width = window.tile.x.count;
  move_lanes<Real, kReads>(
      window.samples, window.is_backwards
                          ? PixelGrid<Real>{values + window.tile.y.count * width - 1, -width, -1}
                          : PixelGrid<Real>{values, width, 1});
}

// `sums` holds the values of `result`.
template <class Real>
void add_products(const Patch<Real>& signal, const Patch<Real>& filter, const Patch<Real>& result,
                  LongSums<Real>& sums);

}  // namespace convkit::cpu::CONVKIT_ISA
