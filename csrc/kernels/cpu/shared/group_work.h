// What the algorithms with a group in each lane share with their plans.
#pragma once

#include "cpu/shared/threads.h"

namespace convkit::cpu {

struct GroupLaneConfig {
  Tile tile;
  Split threads;  // over GroupLaneWork's filters and tiles
};

// Threads divide the vectors of filters, and for
// an output also the tiles that each meets.
struct GroupLaneWork {
  int64_t filters;
  int64_t tiles;

  GroupLaneWork(const Correlation& correlation, int lanes) {
    const Extents& whole = correlation.extents;
    const bool is_weight = correlation.is_weight_gradient();
    filters = ceil_div(whole.groups, lanes) * whole.columns * (is_weight ? whole.rows : 1);
    tiles = is_weight ? whole.terms : whole.rows;
  }
};

inline int64_t used_area(const TileSet& set) {
  return int64_t{set.y.used().count} * set.x.used().count;
}

}  // namespace convkit::cpu
