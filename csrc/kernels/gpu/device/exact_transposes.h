// A transposing load for values that are scaled afterwards, so that subnormal ones matter.
#pragma once

#include "gpu/device/blocks.h"

namespace convkit::gpu {

template <class Element>
CONVKIT_DEVICE Block load_transposed_exactly(SharedAddress packet) {
#if defined(__gfx90a__)
  // gfx90a transposes by a product, which flushes subnormal bfloat16 values but keeps float16 ones.
  // So each byte goes through as one of those.
  if constexpr (std::is_same_v<Element, BFloat16>) {
    constexpr uint32_t kLowBytes = 0x00ff00ff;
    constexpr int kByteBits = 8;
    const Block whole = load_block(packet);
    Block transposed{};
    static_for<2>([&](int byte) CONVKIT_FLATTENED {
      Block bytes = whole;
      for (uint32_t& word : bytes.words) word = word >> byte * kByteBits & kLowBytes;
      bytes = transposed_by_product<Float16>(bytes);
      static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
        transposed.words[w] |= bytes.words[w] << byte * kByteBits;
      });
    });
    return transposed;
  }
#endif
  return load_transposed<Element>(packet);
}

}  // namespace convkit::gpu
