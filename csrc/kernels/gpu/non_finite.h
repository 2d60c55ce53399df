// Keeps NaN and Inf local. A transform would spread one over its whole tile, so the spectral
// kernels load it as zero; afterwards this code writes NaN over the results that it reaches in a
// direct convolution. It runs only where a non-finite value was met.
#pragma once

#include "gpu/platform.h"

namespace convkit::gpu {

// A wavefront marks a patch of results: a lane for each column, a bit for each row.
using RowBits = uint64_t;
constexpr int kPatchRows = 64;

struct Patch {
  int64_t group;
  int64_t first_channel;
  int64_t channels;
  int sample;
  int first_row;
  int first_column;
  int rows;
  int columns;
};

CONVKIT_DEVICE RowBits lowest_bits(int count) {
  return count >= kPatchRows ? ~RowBits{0} : (RowBits{1} << count) - 1;
}

// Whether a result reads the grid position that lies `distance` after its own.
CONVKIT_DEVICE bool reads(const Comb& filter, int distance) {
  return distance >= 0 && distance < filter.extent() && take_digit(distance, filter.step) == 0;
}

// The rows of a patch that read the position `distance` after that of its first row.
CONVKIT_DEVICE RowBits rows_reading(const Correlation& correlation, int distance, int rows) {
  const Comb& filter = correlation.right.y;
  const int step = correlation.result.y.step;
  const int first = smaller(multiples_below(distance + 1 - filter.extent(), step), rows);
  const int stop = smaller(multiples_below(distance + 1, step), rows);
  if (filter.step == 1) return lowest_bits(stop) & ~lowest_bits(first);
  RowBits bits = 0;
#pragma unroll 1
  for (int row = first; row < stop; ++row) {
    if (reads(filter, distance - row * step)) bits |= RowBits{1} << row;
  }
  return bits;
}

// The rows of a patch that the non-finite values in one column of the left tensor reach.
CONVKIT_DEVICE RowBits scan_column(const Correlation& correlation, int patch_rows, int64_t top,
                                   const Run& rows) {
  constexpr int kLoadsInFlight = 8;
  const TileSet& left = correlation.left;
  const TopBits bits(left.dtype);
  RowBits reached = 0;
#pragma unroll 1
  for (int row = 0; row < rows.count && reached != lowest_bits(patch_rows); row += kLoadsInFlight) {
    const int count = smaller(kLoadsInFlight, rows.count - row);
    unsigned found = 0;
#pragma unroll 1
    for (int term = 0; term < correlation.extents.terms && found + 1 != 1U << count; ++term) {
      const int64_t first = top + term * left.minor_stride + row * left.y.stride;
      static_for<kLoadsInFlight>([&](int i) CONVKIT_FLATTENED {
        // Rows past the end repeat the last one, so that the loads need no branches.
        const int at = smaller(i, count - 1);
        found |= (bits.is_non_finite(left.data, first + at * left.y.stride) ? 1U : 0U) << at;
      });
    }
#pragma unroll 1
    for (int i = 0; found >> i != 0; ++i) {
      if ((found >> i & 1U) == 0) continue;
      reached |= rows_reading(correlation, rows.position + (row + i) * left.y.step, patch_rows);
    }
  }
  return reached;
}

// The samples that `count` results from `first` on read, placed from the first result's position.
CONVKIT_DEVICE Run read_by(const Comb& signal, const Comb& filter, const Comb& result, int first,
                           int count) {
  return signal.between(first * result.step, (first + count - 1) * result.step + filter.extent());
}

// Each lane scans one of `columns`, which are at most a wavefront's.
CONVKIT_DEVICE RowBits scan_columns(const Correlation& correlation, const Patch& patch,
                                    const Run& columns) {
  if (lane_index() >= columns.count) return 0;
  const TileSet& left = correlation.left;
  const Run rows =
      read_by(left.y, correlation.right.y, correlation.result.y, patch.first_row, patch.rows);
  return scan_column(correlation, patch.rows,
                     patch.group * left.group_stride + patch.sample * left.major_stride +
                         rows.first * left.y.stride +
                         (columns.first + lane_index()) * left.x.stride,
                     rows);
}

// The rows of this lane's column of the patch that the scanned `columns` reach. Their position is
// on the whole grid. Lanes past the patch repeat its last column.
CONVKIT_DEVICE RowBits rows_marked(const Correlation& correlation, const Patch& patch,
                                   const Run& columns, RowBits reached) {
  const int position =
      (patch.first_column + smaller(lane_index(), patch.columns - 1)) * correlation.result.x.step;
  RowBits marked = 0;
#pragma unroll 1
  for (int other = 0; other < columns.count; ++other) {
    const RowBits theirs = from_lane(reached, other);
    if (reads(correlation.right.x, columns.position + other * correlation.left.x.step - position))
      marked |= theirs;
  }
  return marked;
}

CONVKIT_DEVICE void write_marks(const Correlation& correlation, const Patch& patch,
                                RowBits marked) {
  const TileSet& result = correlation.result;
  const int lane = lane_index();
  if (lane >= patch.columns || marked == 0) return;
  const TopBits bits(result.dtype);
  int64_t top = patch.group * result.group_stride + patch.sample * result.major_stride +
                patch.first_channel * result.minor_stride + patch.first_row * result.y.stride +
                (patch.first_column + lane) * result.x.stride;
#pragma unroll 1
  for (int64_t channel = 0; channel < patch.channels; ++channel, top += result.minor_stride) {
#pragma unroll 1
    for (int row = 0; row < patch.rows; ++row) {
      if ((marked >> row & 1U) != 0)
        bits.of(result.data, top + row * result.y.stride) = TopBits::kNan;
    }
  }
}

CONVKIT_DEVICE void mark_patch(const Correlation& correlation, const Patch& patch) {
  const Comb& signal = correlation.left.x;
  const Run all =
      read_by(signal, correlation.right.x, correlation.result.x, patch.first_column, patch.columns);
  RowBits marked = 0;
#pragma unroll 1
  for (int first = all.first; first < all.first + all.count; first += kWavefrontSize) {
    const Run columns{first, signal.offset + first * signal.step,
                      smaller(kWavefrontSize, all.first + all.count - first)};
    const RowBits reached = scan_columns(correlation, patch, columns);
    if (!any_lane(reached != 0)) continue;
    marked |= rows_marked(correlation, patch, columns, reached);
    if (!any_lane(marked != lowest_bits(patch.rows))) break;
  }
  write_marks(correlation, patch, marked);
}

// Marks the result tiles [first_row, first_row + rows) of one column of the correlation. The
// whole workgroup calls it, after its own writes to them.
CONVKIT_COLD_DEVICE void mark_tiles(const Correlation& correlation, int64_t group,
                                    int64_t first_row, int rows, int64_t column) {
  const int wavefronts = workgroup_size() / kWavefrontSize;
  for (int row = wavefront_index(); row < rows; row += wavefronts) {
    const Window tile = correlation.result.window(group, first_row + row, column);
    for (int y = 0; y < tile.y.count; y += kPatchRows) {
      for (int x = 0; x < tile.x.count; x += kWavefrontSize) {
        mark_patch(correlation, {group, column, 1, tile.sample, tile.y.first + y, tile.x.first + x,
                                 smaller(kPatchRows, tile.y.count - y),
                                 smaller(kWavefrontSize, tile.x.count - x)});
      }
    }
  }
}

}  // namespace convkit::gpu
