// Where the kernels of a LineDeal find their lines.
#pragma once

#include "gpu/device/lanes.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/line_deal.h"
#include "gpu/shared/mending.h"

namespace convkit::gpu {

// A TileSet of tiles that are one row high, in 32 bits.
struct LineSet {
  char* data;
  DType dtype;
  int group_stride;
  int first_stride;   // of the index that a filter's lines share
  int second_stride;  // of the sample, or of a filter's other channel
  int row_stride;
  int row_offset;
  int rows;
  int stride;
  int offset;
  int count;
  int step;
  int advance;
  int span;
  Divider by_column;
  Divider by_row;
  Echoes echoes;

  LineSet(const TileSet& set, bool minor_is_first)
      : data(static_cast<char*>(set.data)),
        dtype(set.dtype),
        group_stride(static_cast<int>(set.group_stride)),
        first_stride(static_cast<int>(minor_is_first ? set.minor_stride : set.major_stride)),
        second_stride(static_cast<int>(minor_is_first ? set.major_stride : set.minor_stride)),
        row_stride(static_cast<int>(set.y.stride)),
        row_offset(set.y.offset),
        rows(set.y.count),
        stride(static_cast<int>(set.x.stride)),
        offset(set.x.offset),
        count(set.x.count),
        step(set.x.step),
        advance(set.x.advance),
        span(set.x.span),
        by_column(set.x.tiles),
        by_row(set.y.tiles),
        echoes(set.x.echoes) {}
};

// One tile of a set. If it does not exist, it is empty.
struct LinePlace {
  char* first;  // of the row
  int start;    // the sample at the tile's first place, times the step
  int span;

  // The line lies `shift` elements further on than its set says.
  CONVKIT_DEVICE LinePlace(const LineSet& set, int group, int channel, int tile, bool exists,
                           int64_t shift = 0)
      : start(set.by_column.take_digit(tile) * set.advance - set.offset) {
    const int row = set.by_row.take_digit(tile) - set.row_offset;
    const bool is_empty = !both(exists, is_within(row, set.rows));
    const int offset = is_empty ? 0
                                : group * set.group_stride + channel * set.first_stride +
                                      tile * set.second_stride + row * set.row_stride;
    first = set.data + (offset + shift) * element_bytes(set.dtype);
    span = is_empty ? 0 : set.span;
  }
};

struct LineJob : MendingPlan {
  LineSet left;
  LineSet right;
  LineSet result;
  int tiles;  // of a filter
  int share;
  int64_t split_stride;  // of a weight gradient's partial sums
  Divider by_split;
  Divider by_column;
  Divider by_row;  // of a weight gradient

  // A workgroup has `bytes` of shared memory to spare for mending.
  LineJob(const LineDeal& deal, int threads, int bytes, const DeviceLimits& device)
      : MendingPlan(of_tiles(deal.correlation,
                             deal.correlation.is_weight_gradient() ? 1 : deal.share, threads, bytes,
                             device)),
        left(correlation.left, !correlation.is_weight_gradient()),
        right(correlation.right, false),
        result(correlation.result, true),
        tiles(static_cast<int>(deal.tiles)),
        share(deal.share),
        split_stride(deal.has_parts ? deal.partial.split_stride : 0),
        by_split(deal.splits),
        by_column(correlation.extents.columns),
        by_row(correlation.is_weight_gradient() ? correlation.extents.rows : 1) {
    static_assert(kMostLineTiles <= kMostRegionsAtOnce);
  }
};

// Some of the tiles of one filter, which its functions count from zero.
struct LineShare {
  bool is_weight;
  int column;
  int row;
  int split;
  int group;
  int first;
  int count;

  CONVKIT_DEVICE LineShare(const LineJob& job, int index, bool of_weight)
      : is_weight(of_weight),
        column(job.by_column.take_digit(index)),
        row(job.by_row.take_digit(index)),
        split(job.by_split.take_digit(index)),
        group(index),
        first(split * job.share),
        count(smaller(job.share, job.tiles - first)) {}

  // The right one is the filter, or for a weight gradient a tile of the output's gradient.
  CONVKIT_DEVICE LinePlace operand(const LineJob& job, bool is_right, int tile) const {
    return {is_right ? job.right : job.left, group, is_right ? column : row,
            is_right && !is_weight ? 0 : first + tile, tile < count};
  }

  CONVKIT_DEVICE LinePlace result(const LineJob& job, int tile, bool exists) const {
    return {job.result, group,
            column,     is_weight ? row : first + larger(tile, 0),
            exists,     split * job.split_stride};
  }

  CONVKIT_DEVICE ResultTiles results(const LineJob& job) const {
    if (is_weight) return {group, row, column, split * job.split_stride, 1, {first, count}};
    return {group, first, column, 0, count, {0, 1}};
  }
};

}  // namespace convkit::gpu
