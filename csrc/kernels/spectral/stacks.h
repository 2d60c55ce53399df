// A volume as stacks: the tiles of its slices that lie one above the other.
//
// The target is the result, or for a weight gradient the output's gradient.
#pragma once

#include "plan/search.h"
#include "spectral/depth.h"

namespace convkit {

// The work for one target channel of each group. In its sets, majors are stacks and minors slices.
struct Stacks {
  Correlation correlation;
  Depth depth;
  int64_t count;  // of one channel, in all samples
  bool is_weight;

  static bool suits(const Search& search) {
    const Axis& z = search.problem.geometry.z;
    return search.has_coverage && z.stride == 1 && z.dilation == 1;
  }

  Stacks(const Problem& problem, Tile tile, int64_t target = 0);

  bool is_bounded() const { return depth.is_bounded(correlation); }
};

}  // namespace convkit
