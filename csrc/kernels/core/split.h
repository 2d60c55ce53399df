#pragma once

#include <cmath>

#include "core/basics.h"

namespace convkit {

struct Split {
  int64_t rows;
  int64_t columns;

  int64_t count() const { return rows * columns; }
};

// Threads along each of two equally costly dimensions. The product is at most `threads` and
// neither count exceeds its dimension. Of the splits that use most threads, it is the one whose
// ratio is nearest to m : n.
inline Split split_2d(int64_t threads, int64_t m, int64_t n) {
  const auto skew = [&](Split split) {
    return std::abs(std::log(static_cast<double>(split.rows) * static_cast<double>(n) /
                             (static_cast<double>(split.columns) * static_cast<double>(m))));
  };
  Split best{1, 1};
  for (int64_t rows = 1; rows <= smaller(threads, m); ++rows) {
    const Split split{rows, smaller(threads / rows, n)};
    const int64_t gain = split.count() - best.count();
    if (gain > 0 || (gain == 0 && skew(split) < skew(best))) best = split;
  }
  return best;
}

}  // namespace convkit
