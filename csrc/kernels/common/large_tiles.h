// Tiles that are transformed through the workspace: sizes, workgroup shapes and layout.
#pragma once

#include "common/line_fft.h"
#include "common/plan.h"

namespace convkit {

// Every line ends in a pass of this radix, whose values then meet the other operand in registers.
constexpr int kInnerRadix = 16;
using OuterRadices = std::integer_sequence<int, 2, 3, 4, 5, 6, 8, 10, 12>;

constexpr int kLargeTileThreads = 256;
constexpr int kLargeTileWorkgroups = 3;  // that share a processor

// Of complex values: a thread takes one inner butterfly of a row.
constexpr int kLongestLine = kLargeTileThreads * kInnerRadix;

// One spare value after each inner block spreads the blocks over the banks.
CONVKIT_INLINE constexpr int padded_position(int position) {
  return position + position / kInnerRadix;
}

constexpr int line_bytes(int length, DType real) {
  return padded_position(length) * 2 * element_bytes(real);
}

// Adjacent columns that a workgroup takes: as many as leave room for the others on its
// processor, but whole memory sectors for as long as one workgroup fits.
inline int columns_per_workgroup(Tile tile, DType real, const DeviceLimits& device) {
  constexpr int kSectorColumns = 8;
  const int bytes = line_bytes(tile.height / 2, real);
  int columns = kLargeTileThreads;
  while (tile.width % columns != 0 || columns * bytes > device.shared_bytes ||
         (columns > kSectorColumns &&
          (columns * tile.height / 2 > kLongestLine ||
           columns * bytes * kLargeTileWorkgroups > device.shared_bytes_per_processor))) {
    columns /= 2;
  }
  return columns;
}

inline int rows_per_workgroup(Tile tile, DType real, const DeviceLimits& device) {
  int rows = kLargeTileThreads;
  while (tile.height / 2 % rows != 0 || rows * tile.width > kLongestLine ||
         rows * line_bytes(tile.width, real) > device.shared_bytes) {
    rows /= 2;
  }
  return rows;
}

// Byte offsets of a chunk's spectra. Where each result has one left tile, it takes that one's
// place.
struct LargeLayout {
  int64_t left;
  int64_t right;
  int64_t result;
  int64_t flag;
  int64_t bytes;

  LargeLayout(Tile tile, const Extents& chunk, const Extents& whole, DType real) {
    const int64_t planes_bytes = chunk.groups * tile.area() * element_bytes(real);
    Sections sections;
    left = sections.add(chunk.rows * chunk.terms * planes_bytes);
    right = sections.add(chunk.columns * chunk.terms * planes_bytes);
    result = in_place(whole) ? left : sections.add(chunk.rows * chunk.columns * planes_bytes);
    flag = sections.add(sizeof(int));
    bytes = sections.total();
  }

  static bool in_place(const Extents& whole) { return whole.columns == 1 && whole.terms == 1; }
};

}  // namespace convkit
