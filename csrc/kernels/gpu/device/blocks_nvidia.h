// blocks.h on NVIDIA: a Block is the left operand of mma.sync.m16n8k16, and two right operands.
#pragma once

#include "gpu/device/block.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define CONVKIT_AMPERE_ASM(...) asm __VA_ARGS__
#else
#define CONVKIT_AMPERE_ASM(...) __trap()
#endif

namespace convkit::gpu {

constexpr int kLanesPerLine = 4;
constexpr int kLaneLines = 2;
constexpr int kLaneDepths = 4;

CONVKIT_DEVICE int place_by_lanes(int depth) {
  constexpr int kHalf = kBlockSide / 2;
  return depth % kHalf / 2 * kLaneDepths + depth / kHalf * 2 + depth % 2;
}

CONVKIT_DEVICE int line_of(int word) {
  return lane_index() / kLanesPerLine + word % 2 * (kBlockSide / 2);
}
CONVKIT_DEVICE int depth_of(int word) {
  return lane_index() % kLanesPerLine * 2 + word / 2 * (kBlockSide / 2);
}

#define CONVKIT_HALF_PRODUCT(types)                                                           \
  CONVKIT_AMPERE_ASM(("mma.sync.aligned.m16n8k16.row.col.f32." types                          \
                      ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" : "+f"(s[0]), \
                      "+f"(s[1]), "+f"(s[2]), "+f"(s[3]) : "r"(a.words[0]), "r"(a.words[1]),  \
                      "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[half]),                   \
                      "r"(b.words[half + 2])))

template <class Element, int kDepths = kBlockSide>
CONVKIT_DEVICE void multiply(BlockSums& sums, const Block& a, const Block& b) {
#pragma unroll
  for (int half = 0; half < 2 * kDepths / kBlockSide; ++half) {
    [[maybe_unused]] float* const s = sums.at + half * kBlockWords;
    if constexpr (std::is_same_v<Element, Float16>) {
      CONVKIT_HALF_PRODUCT("f16.f16");
    } else {
      CONVKIT_HALF_PRODUCT("bf16.bf16");
    }
  }
}

CONVKIT_DEVICE Block load_block(SharedAddress packet) {
  Block block{};
  CONVKIT_AMPERE_ASM(volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3},[%4];" : "=r"(
                                  block.words[0]),
                              "=r"(block.words[1]), "=r"(block.words[2]),
                              "=r"(block.words[3]) : "r"(packet) : "memory"));
  return block;
}

template <class Element, int kLines = kBlockSide>
CONVKIT_DEVICE Block load_transposed(SharedAddress packet) {
  Block block{};
  if constexpr (kLines == kBlockSide) {
    CONVKIT_AMPERE_ASM(volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%2,%1,%3},[%4];" : "=r"(block.words[0]),
        "=r"(block.words[1]), "=r"(block.words[2]), "=r"(block.words[3]) : "r"(packet) : "memory"));
  } else {
    CONVKIT_AMPERE_ASM(volatile(
        "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1},[%2];" : "=r"(block.words[0]),
        "=r"(block.words[2]) : "r"(packet) : "memory"));
  }
  return block;
}

}  // namespace convkit::gpu
