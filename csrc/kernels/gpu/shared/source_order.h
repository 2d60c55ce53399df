// With stride one, a transposed layer is a plain one with another padding and with flipped taps.
#pragma once

#include "core/problem.h"

namespace convkit::gpu {

inline int64_t source_padding(const Problem& problem, const Axis& axis) {
  return problem.transposed() ? axis.reach() - 1 - axis.padding : axis.padding;
}

inline Strided taps_in_source_order(const Problem& problem) {
  const Strided& weight = problem.weight;
  if (!problem.transposed()) return weight;
  const Geometry& geometry = problem.geometry;
  const int64_t last = (geometry.z.kernel - 1) * weight.slice +
                       (geometry.y.kernel - 1) * weight.row +
                       (geometry.x.kernel - 1) * weight.column;
  return {advanced(weight.data, last, problem.dtype),
          weight.outer,
          weight.channel,
          -weight.row,
          -weight.column,
          -weight.slice};
}

}  // namespace convkit::gpu
