// What the engines with a group in each lane share: the division of their work, and their windows.
#pragma once

#include "cpu/shared/channel_lanes.h"
#include "cpu/shared/group_work.h"

namespace convkit::cpu::CONVKIT_ISA {

// Calls body(thread, first group, rows, column) for each vector of filters. An output's rows are
// the thread's share of the tiles; a weight gradient has one row.
template <class Real, class Body>
void for_each_filter(const Correlation& correlation, Split threads, const Pool& pool,
                     const Body& body) {
  const Extents& whole = correlation.extents;
  const auto run_share = [&](int64_t thread, Range filters, Range rows) {
    for (int64_t filter = filters.first; filter < filters.stop; ++filter) {
      int64_t block = filter;
      const int64_t column = take_digit(block, whole.columns);
      if (correlation.is_weight_gradient()) {
        rows.first = take_digit(block, whole.rows);
        rows.stop = rows.first + 1;
      }
      body(thread, block * kLanes<Real>, rows, column);
    }
  };
  run_split(pool, threads, GroupLaneWork(correlation, kLanes<Real>).filters, whole.rows, run_share);
}

// The samples of one tile of each group from `group` on.
struct GroupWindow {
  Window tile;
  LaneWindow samples;
  // A flipped filter is read in its own order, and must be laid out backwards.
  bool is_backwards;

  GroupWindow(const TileSet& set, LaneWindow::Side lanes, const Window& window)
      : tile(window),
        samples{set.data,
                set.dtype,
                tile.offset,
                lanes,
                {tile.y.count, set.y.stride},
                {tile.x.count, set.x.stride}},
        is_backwards(set.x.stride < 0 && !is_empty()) {
    if (!is_backwards) return;
    samples.offset += (tile.y.count - 1) * set.y.stride + (tile.x.count - 1) * set.x.stride;
    samples.rows.stride *= -1;
    samples.columns.stride *= -1;
  }

  bool is_empty() const { return tile.y.count == 0 || tile.x.count == 0; }
};

template <class Real>
int64_t groups_in_lanes(const Correlation& correlation, int64_t group) {
  return smaller(correlation.extents.groups - group, kLanes<Real>);
}

template <class Real>
GroupWindow group_window(const Correlation& correlation, const TileSet& set, int64_t group,
                         int64_t major, int64_t minor) {
  return {set,
          {groups_in_lanes<Real>(correlation, group), set.group_stride},
          set.window(group, major, minor)};
}

template <class Real>
Simd<Real> group_biases(const Correlation& correlation, int64_t group, int64_t column) {
  const Bias& bias = correlation.bias;
  return bias_lanes<Real>(bias.data, bias.dtype, group * bias.columns + column,
                          {groups_in_lanes<Real>(correlation, group), bias.columns});
}

}  // namespace convkit::cpu::CONVKIT_ISA
