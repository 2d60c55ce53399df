// The types of blocks.h.
#pragma once

#include "gpu/device/lanes.h"
#include "gpu/device/short_moves.h"
#include "gpu/device/word_pairs.h"

namespace convkit::gpu {

constexpr int kBlockSide = 16;
constexpr int kBlockWords = kBlockSide * kBlockSide / 2 / kWavefrontSize;

struct alignas(kBlockWords * sizeof(uint32_t)) Block {
  uint32_t words[kBlockWords];
};

// Of float16 values.
CONVKIT_DEVICE void scale_block(Block& block, float scale) {
  for (uint32_t& word : block.words) word = times_plus(word, pair_of<Float16>(scale, scale), 0);
}

struct BlockSums {
  float at[2 * kBlockWords];

  template <class Element>
  CONVKIT_DEVICE Block rounded() const {
    Block block;
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      block.words[w] = pair_of<Element>(at[2 * w], at[2 * w + 1]);
    });
    return block;
  }
};

// Kernels on blocks have no registers for all that follows from the lane, so none of it is kept.
CONVKIT_DEVICE int own_lane() { return unhoisted(lane_index()); }
CONVKIT_DEVICE int own_line(int lane = own_lane()) { return lane % kBlockSide; }
CONVKIT_DEVICE int own_half(int lane = own_lane()) { return lane / (kWavefrontSize / 2); }

}  // namespace convkit::gpu
