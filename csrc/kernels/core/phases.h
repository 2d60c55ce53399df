// Stride phases: which taps reach which targets, along one axis.
#pragma once

#include "core/problem.h"

namespace convkit {

// Targets that lie `period` apart use the same taps. Cell c of a phase is target
// phase + c * period, and its j-th term multiplies tap first_tap + j * tap_step by source
// first_source + c * cell_step + j * source_step.
//
// A convolution has one phase. Transposed, with kernel 4, stride 2 and padding 1, phase 0 has
// taps 1 and 3, which read sources c and c - 1; phase 1 has taps 0 and 2, reading c + 1 and c.
struct Phases {
  struct Phase {
    int64_t first_tap;
    int64_t taps;
    int64_t first_source;
  };

  Axis axis;
  bool transposed;
  int64_t period;
  int64_t cell_step;
  int64_t tap_step;
  int64_t source_step;
  int64_t cells;  // of the phase that has most

  CONVKIT_INLINE int64_t most_taps() const { return ceil_div(axis.kernel, tap_step); }

  CONVKIT_INLINE Phase at(int64_t phase) const {
    if (!transposed) return {0, axis.kernel, -axis.padding};
    for (int64_t tap = 0; tap < smaller(tap_step, axis.kernel); ++tap) {
      // Shifted by whole strides, so that the division sees no negative number.
      int64_t source = phase + axis.padding + tap * axis.dilation * (axis.stride - 1);
      if (take_digit(source, axis.stride) == 0) {
        return {tap, multiples_below(axis.kernel - tap, tap_step), source - tap * axis.dilation};
      }
    }
    return {0, 0, 0};
  }
};

inline Phases phases_of(const Axis& axis, bool transposed) {
  if (!transposed) return {axis, false, 1, axis.stride, 1, axis.dilation, axis.output};
  const int64_t shared = common_divisor(axis.stride, axis.dilation);
  return {axis,
          true,
          smaller(axis.stride, axis.input),
          1,
          axis.stride / shared,
          -axis.dilation / shared,
          ceil_div(axis.input, axis.stride)};
}

}  // namespace convkit
