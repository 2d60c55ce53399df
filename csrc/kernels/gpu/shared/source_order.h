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
  const int64_t last = (problem.geometry.y.kernel - 1) * weight.row +
                       (problem.geometry.x.kernel - 1) * weight.column;
  return {static_cast<char*>(weight.data) + last * element_bytes(problem.dtype), weight.outer,
          weight.channel, -weight.row, -weight.column};
}

}  // namespace convkit::gpu
