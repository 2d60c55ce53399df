// blocks.h on NVIDIA: a Block is the left operand of mma.sync.m16n8k16, and two right operands.
#pragma once

#include "gpu/device/block.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define CONVKIT_AMPERE_ASM(...) asm __VA_ARGS__
#else
#define CONVKIT_AMPERE_ASM(...) __trap()
#endif

namespace convkit::gpu {

constexpr bool kBlocksTakeFloats = true;
constexpr int kLanesPerLine = 4;
constexpr int kLaneLines = 2;
constexpr int kLaneDepths = 4;

CONVKIT_DEVICE int place_by_lanes(int depth) {
  constexpr int kHalf = kBlockSide / 2;
  return depth % kHalf / 2 * kLaneDepths + depth / kHalf * 2 + depth % 2;
}

CONVKIT_DEVICE constexpr int lines_on(int word) { return word % 2 * (kBlockSide / 2); }
CONVKIT_DEVICE constexpr int depths_on(int word) { return word / 2 * (kBlockSide / 2); }
CONVKIT_DEVICE int line_of(int word) { return lane_index() / kLanesPerLine + lines_on(word); }
CONVKIT_DEVICE int depth_of(int word) { return lane_index() % kLanesPerLine * 2 + depths_on(word); }

#define CONVKIT_HALF_PRODUCT(types)                                                           \
  CONVKIT_AMPERE_ASM(("mma.sync.aligned.m16n8" types                                          \
                      ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" : "+f"(s[0]), \
                      "+f"(s[1]), "+f"(s[2]), "+f"(s[3]) : "r"(a.words[0]), "r"(a.words[1]),  \
                      "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[half]),                   \
                      "r"(b.words[half + 2])))

template <class Element, int kDepths = kBlockSide>
CONVKIT_DEVICE void multiply(BlockSums& sums, const Block& a, const Block& b) {
#pragma unroll
  for (int half = 0; half < 2 * kDepths / kBlockSide; ++half) {
    [[maybe_unused]] float* const s = sums.at + half * kBlockWords;
    if constexpr (std::is_same_v<Element, float>) {
      CONVKIT_HALF_PRODUCT("k8.row.col.f32.tf32.tf32");
    } else if constexpr (std::is_same_v<Element, Float16>) {
      CONVKIT_HALF_PRODUCT("k16.row.col.f32.f16.f16");
    } else {
      CONVKIT_HALF_PRODUCT("k16.row.col.f32.bf16.bf16");
    }
  }
}

template <int kTerms, class Left, class Right>
CONVKIT_DEVICE Block rough_sum(const Left& left, const Right& right) {
  Block sums{};
  static_for<kTerms>([&](int term) CONVKIT_FLATTENED {
    [[maybe_unused]] const Block a = left(term);
    [[maybe_unused]] const Block b = right(term);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      CONVKIT_AMPERE_ASM(
          ("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
           "{%0,%1},{%2,%3,%4,%5},{%6,%7},{%0,%1};" : "+r"(sums.words[2 * half]),
           "+r"(sums.words[2 * half + 1]) : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]),
           "r"(a.words[3]), "r"(b.words[half]), "r"(b.words[half + 2])));
    }
  });
  return sums;
}

// ptxas would copy the words again for each product, unless they are results of instructions. Grids
// have one dimension, which it cannot know. The two kinds of instruction use different pipes.
CONVKIT_DEVICE Block gathered(const Block& block) {
  return {{block.words[0] * gridDim.y, block.words[1] ^ (gridDim.y - 1), block.words[2] * gridDim.y,
           block.words[3] ^ (gridDim.y - 1)}};
}

CONVKIT_DEVICE Block load_block(SharedAddress packet) {
  Block block{};
  CONVKIT_AMPERE_ASM(volatile(
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];" : "=r"(block.words[0]),
      "=r"(block.words[1]), "=r"(block.words[2]), "=r"(block.words[3]) : "r"(packet) : "memory"));
  return block;
}

// An ldmatrix fills neighbouring registers, and a product's operand must lie in such. So where the
// second and third quarters of a block change places, it is the lanes that name them the other way.
CONVKIT_DEVICE int crossed_lane() {
  constexpr int kQuarterLanes = kWavefrontSize / kBlockWords;
  const int quarter = lane_index() / kQuarterLanes;
  return quarter == 1 || quarter == 2 ? lane_index() ^ (1 ^ 2) * kQuarterLanes : lane_index();
}

CONVKIT_DEVICE Block uncrossed(const Block& crossed) {
  return {{crossed.words[0], crossed.words[2], crossed.words[1], crossed.words[3]}};
}

template <class Element, int kLines = kBlockSide>
CONVKIT_DEVICE Block load_transposed(SharedAddress packet) {
  Block block{};
  if constexpr (kLines == kBlockSide) {
    CONVKIT_AMPERE_ASM(volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3},[%4];" : "=r"(block.words[0]),
        "=r"(block.words[1]), "=r"(block.words[2]), "=r"(block.words[3]) : "r"(packet) : "memory"));
  } else {
    CONVKIT_AMPERE_ASM(volatile(
        "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1},[%2];" : "=r"(block.words[0]),
        "=r"(block.words[2]) : "r"(packet) : "memory"));
  }
  return block;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
// The inverse of load_block(), or of load_transposed().
template <bool kTransposes = false>
CONVKIT_DEVICE void store_packets(SharedAddress packet, const Block& block) {
#define CONVKIT_STORE_PACKETS(order)                                                              \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" order                                              \
               ".shared.b16 [%0],{%1,%2,%3,%4};" ::"r"(packet),                                   \
               "r"(block.words[0]), "r"(block.words[1]), "r"(block.words[2]), "r"(block.words[3]) \
               : "memory")
  if constexpr (kTransposes) {
    CONVKIT_STORE_PACKETS(".trans");
  } else {
    CONVKIT_STORE_PACKETS("");
  }
#undef CONVKIT_STORE_PACKETS
}
#endif

CONVKIT_DEVICE void keep_block(SharedAddress place, const Block& block) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  store_packets(place + lane_index() * kVectorBytes, block);
#else
  static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
    (&shared_at<uint32_t>(place))[w * kWavefrontSize + lane_index()] = block.words[w];
  });
#endif
}

template <class Element>
CONVKIT_DEVICE void store_sums(SharedAddress corner, int pitch, const BlockSums& sums) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  if constexpr (!std::is_same_v<Element, float>)
    return store_packets(corner + own_line() * pitch + own_half() * kVectorBytes,
                         sums.rounded<Element>());
#endif
  static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
    const SharedAddress place = corner + line_of(w) * pitch + depth_of(w) * sizeof(Element);
    if constexpr (std::is_same_v<Element, float>) {
      shared_at<Values<float, 2>>(place) = {sums.at[2 * w], sums.at[2 * w + 1]};
    } else {
      shared_at<uint32_t>(place) = pair_of<Element>(sums.at[2 * w], sums.at[2 * w + 1]);
    }
  });
}

CONVKIT_DEVICE Block kept_left(SharedAddress place) {
  return load_block(place + lane_index() * kVectorBytes);
}
CONVKIT_DEVICE Block kept_right(SharedAddress place) {
  return uncrossed(load_block(place + crossed_lane() * kVectorBytes));
}

CONVKIT_DEVICE Block transposed_left(SharedAddress place) {
  return load_transposed<Float16>(place + crossed_lane() * kVectorBytes);
}
CONVKIT_DEVICE Block transposed_right(SharedAddress place) {
  return uncrossed(load_transposed<Float16>(place + lane_index() * kVectorBytes));
}

}  // namespace convkit::gpu
