// Constants that kernels, planner, shape functions and Python share.
#pragma once

#include "core/basics.h"

namespace convkit {

constexpr int kMaxWorkgroupSize = 1024;
constexpr int kWorkspaceAlignment = 128;

// Elements between consecutive per-frequency matrices. They keep matrices whose size is a power
// of two from all starting in the same memory channel.
constexpr int kTransposePadding = 64;

// Two transforms, two transposes, the product, a transpose and the inverse; fusing gives fewer.
constexpr int kMaxLaunchesPerChunk = 7;

constexpr int64_t kDefaultWorkspaceLimit = int64_t{512} << 20;

// The largest image side, padded side, stride or kernel reach. Below it, sums of coordinates fit
// 64 bits with room to spare, and so does the product of any two.
constexpr int64_t kMaxExtent = (int64_t{1} << 31) - 1;

// What a GPU may keep of a processor's shared memory for each workgroup.
constexpr int kReservedSharedBytes = 1 << 10;

// The widest single access that a GPU thread makes.
constexpr int kVectorBytes = 16;

// The smallest piece of memory that a GPU moves.
constexpr int kSectorBytes = 32;

struct Tile {
  int height = 0;
  int width = 0;

  // The half spectrum of a real tile.
  CONVKIT_INLINE constexpr int64_t bins() const { return int64_t{height} * (1 + width / 2); }
  // Those that the odd-frequency transform needs, for an even width: it has no Nyquist column.
  CONVKIT_INLINE constexpr int64_t odd_bins() const { return bins() - height; }
  CONVKIT_INLINE constexpr int64_t area() const { return int64_t{height} * width; }
  CONVKIT_INLINE constexpr bool operator==(const Tile& other) const {
    return height == other.height && width == other.width;
  }
};

// The tile at which the planner starts its search: those of MIOpen's FFT solver.
constexpr Tile default_tile(int64_t height, int64_t width) {
  if (height == 7 && width == 7) return {12, 12};
  if (height == 14 && width == 14) return {18, 18};
  return {32, 32};
}

// `Size` may be symbolic.
template <class Size>
Size transposed_output_size(const Size& input, const Size& kernel, int64_t stride, int64_t padding,
                            int64_t output_padding, int64_t dilation) {
  return (input - 1) * stride - 2 * padding + (kernel - 1) * dilation + output_padding + 1;
}

}  // namespace convkit
