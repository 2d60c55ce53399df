// Blocks (blocks.h) from rows of values in shared memory, for products whose depth is those rows.
#pragma once

#include "gpu/device/blocks.h"

namespace convkit::gpu {

// Loads blocks whose lines are 16 neighbouring values in each of kRows rows, which may lie
// anywhere. kIsRight is for an operand `b`.
template <class Element>
struct TransposedLoads {
  static constexpr int kRows = kBlockSide;
  static constexpr int kLaneRows = 1;

  // A lane reads kLaneRows from this one on, and in each from this byte on.
  template <bool kIsRight>
  CONVKIT_DEVICE static int row() {
    return own_line(kIsRight ? own_lane() : crossed_lane());
  }
  template <bool kIsRight>
  CONVKIT_DEVICE static int byte() {
    return own_half(kIsRight ? own_lane() : crossed_lane()) * kVectorBytes;
  }

  // address_of(i) is where the lane reads in its i-th row.
  template <bool kIsRight, class Addresses>
  CONVKIT_DEVICE static Block load(const Addresses& address_of) {
    const Block block = load_transposed<Element>(address_of(0));
    return kIsRight ? uncrossed(block) : block;
  }

  // Which of the 16 values a line holds.
  CONVKIT_DEVICE static int feature(int line) { return line; }
};

#if defined(__CUDACC__)

// No instruction transposes words. A lane takes two neighbours from each of two rows, which the
// usual pitches keep in different banks.
template <>
struct TransposedLoads<float> {
  static constexpr int kRows = kBlockSide / 2;
  static constexpr int kLaneRows = 2;
  using Pair = Values<uint32_t, 2>;

  template <bool kIsRight>
  CONVKIT_DEVICE static int row() {
    return depth_of(0);
  }
  template <bool kIsRight>
  CONVKIT_DEVICE static int byte() {
    return line_of(0) * static_cast<int>(sizeof(Pair));
  }

  template <bool kIsRight, class Addresses>
  CONVKIT_DEVICE static Block load(const Addresses& address_of) {
    const Pair first = shared_at<Pair>(address_of(0));
    const Pair second = shared_at<Pair>(address_of(1));
    return {{first.at[0], first.at[1], second.at[0], second.at[1]}};
  }

  CONVKIT_DEVICE static int feature(int line) { return line % kRows * 2 + line / kRows; }
};

#endif

}  // namespace convkit::gpu
