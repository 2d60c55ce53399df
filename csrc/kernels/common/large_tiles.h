// Tiles that are transformed through the workspace: sizes, workgroup shapes and layout.
#pragma once

#include "common/line_fft.h"
#include "common/plan.h"

namespace convkit {

// A line takes a first pass, whose twiddles are constants and whose values come straight from
// device memory; perhaps middle passes; and an inner pass, whose values meet the other operand in
// registers.
using FirstRadices = std::integer_sequence<int, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 36, 40>;
using MiddleRadices = std::integer_sequence<int, 2, 3, 4, 8>;
constexpr int kInnerRadix = 16;

// What fits a thread's registers.
constexpr int kLargestDoubleRadix = 12;
inline int largest_first_radix(DType real, const DeviceLimits& device) {
  return real == DType::kFloat64 ? kLargestDoubleRadix : device.largest_radix;
}

// The passes before the inner one. The count is negative if the length cannot be cut.
inline Radices outer_radices(int length, int largest_first) {
  constexpr int kMostMiddlePasses = 2;
  Radices best{-1};
  apply_values(FirstRadices{}, [&](auto... firsts) {
    for (const int first : {firsts...}) {
      if (first > largest_first || length % (first * kInnerRadix) != 0) continue;
      const Radices middle =
          factorize(MiddleRadices{}, length / (first * kInnerRadix), kMostMiddlePasses);
      if (middle.count < 0 || (best.count >= 0 && middle.count + 1 > best.count)) continue;
      best = {middle.count + 1, {first, middle.radix[0], middle.radix[1]}};
    }
  });
  return best;
}

constexpr int kLargeTileThreads = 256;
constexpr int kLargeTileWorkgroups = 2;  // that share a processor
constexpr int kLongestLine = 1 << 12;    // of complex values

// One spare value after each inner block spreads the blocks over the banks.
CONVKIT_INLINE constexpr int padded_position(int position) {
  return position + position / kInnerRadix;
}

constexpr int line_bytes(int length, DType real) {
  return padded_position(length) * 2 * element_bytes(real);
}

// How many of a tile's `count` lines a workgroup takes: enough for its threads to have work in the
// first and the inner pass. It leaves room for the others on its processor, unless that takes it
// below `fewest`.
inline int lines_per_workgroup(int count, int length, int fewest, int most, DType real,
                               const DeviceLimits& device) {
  constexpr int kReservedBytes = 1 << 10;
  const int first_butterflies =
      length / outer_radices(length, largest_first_radix(real, device)).radix[0];
  int lines = most;
  const auto bytes = [&] { return lines * line_bytes(length, real); };
  const auto is_crowded = [&] {
    return smaller(first_butterflies, length / kInnerRadix) * lines >= 2 * kLargeTileThreads ||
           (bytes() + kReservedBytes) * kLargeTileWorkgroups > device.shared_bytes_per_processor;
  };
  while (count % lines != 0 || bytes() > device.shared_bytes || (lines > fewest && is_crowded()))
    lines /= 2;
  return lines;
}

// Neighbouring columns should fill a memory sector.
inline int columns_per_workgroup(Tile tile, DType real, const DeviceLimits& device) {
  return lines_per_workgroup(tile.width, tile.height / 2, kSectorBytes / element_bytes(real),
                             kLargeTileThreads, real, device);
}

inline int rows_per_workgroup(Tile tile, DType real, const DeviceLimits& device) {
  constexpr int kFewestInTeam = 8;  // so that a row's accesses are dense
  return lines_per_workgroup(tile.height / 2, tile.width, 1, kLargeTileThreads / kFewestInTeam,
                             real, device);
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
