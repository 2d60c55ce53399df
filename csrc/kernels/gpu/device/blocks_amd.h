// blocks.h on AMD's fragments. A lane holds neighbouring depths of the line lane % 16. That is
// where a fragment's results lie if its operands change places.
#pragma once

#include "gpu/device/block.h"
#include "gpu/device/matrix_amd.h"

namespace convkit::gpu {

constexpr bool kBlocksTakeFloats = false;
constexpr int kLaneLines = 1;
constexpr int kLaneDepths = 2 * kBlockWords;

CONVKIT_DEVICE int place_by_lanes(int depth) { return depth; }
CONVKIT_DEVICE constexpr int lines_on(int /*word*/) { return 0; }
CONVKIT_DEVICE constexpr int depths_on(int word) { return 2 * word; }
CONVKIT_DEVICE int line_of(int /*word*/) { return own_line(own_lane()); }
CONVKIT_DEVICE int depth_of(int word) { return 2 * (own_lane() / kBlockSide * kBlockWords + word); }

template <class Element, int kDepths = kBlockSide>
CONVKIT_DEVICE void multiply([[maybe_unused]] BlockSums& sums, [[maybe_unused]] const Block& a,
                             [[maybe_unused]] const Block& b) {
#if defined(CONVKIT_MFMA)
  MfmaFragment<Element>::multiply_terms(sums.at, b, a);
#elif defined(CONVKIT_WMMA_RDNA4)
  using Operand = typename WmmaFragment<Element>::Operand;
  WmmaFragment<Element>::multiply(sums.at, same_bits<Operand>(b), same_bits<Operand>(a));
#elif defined(CONVKIT_WMMA_RDNA3)
  const auto whole_line = [](const Block& block, int line) CONVKIT_FLATTENED {
    typename WmmaFragment<Element>::Operand operand;
    static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
      operand.packets[i / kBlockWords].words[i % kBlockWords] =
          from_lane(block.words[i % kBlockWords], line + i / kBlockWords * kBlockSide);
    });
    return operand;
  };
  // The results' rows alternate between the halves of the wavefront; this order undoes that.
  const int row = own_line() / 2 + own_line() % 2 * (kBlockSide / 2);
  WmmaFragment<Element>::multiply(sums.at, whole_line(b, row), whole_line(a, own_line()));
  // Whole lines would spill if many products waited for their turn.
  sums.at[0] = same_bits<float>(unhoisted(same_bits<int>(sums.at[0])));
#else
  __builtin_trap();
#endif
}

template <int kTerms, class Left, class Right>
CONVKIT_DEVICE Block rough_sum(const Left& left, const Right& right) {
  BlockSums sums{};
  static_for<kTerms>([&](int term)
                         CONVKIT_FLATTENED { multiply<Float16>(sums, left(term), right(term)); });
  return sums.rounded<Float16>();
}

// RDNA 3 would keep its whole lines from product to product, and spill.
CONVKIT_DEVICE Block gathered(Block block) {
  for (uint32_t& word : block.words) word = unhoisted(static_cast<int>(word));
  return block;
}

CONVKIT_DEVICE Block load_block(SharedAddress packet) {
  return shared_at<Block>(packet + depth_of(0) * sizeof(uint16_t) % kVectorBytes);
}

CONVKIT_DEVICE int crossed_lane() { return own_lane(); }
CONVKIT_DEVICE Block uncrossed(const Block& crossed) { return crossed; }

// By a product with the identity, so a non-finite value spreads over its depth of the result.
template <class Element>
CONVKIT_DEVICE Block transposed_by_product(const Block& block) {
  BlockSums identity;
  static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
    identity.at[i] = depth_of(i / 2) + i % 2 == own_line() ? 1.0F : 0.0F;
  });
  BlockSums sums{};
  multiply<Element>(sums, identity.rounded<Element>(), block);
  return sums.rounded<Element>();
}

template <class Element, int kLines = kBlockSide>
CONVKIT_DEVICE Block load_transposed(SharedAddress packet) {
  return transposed_by_product<Element>(load_block(packet));
}

template <class Element>
CONVKIT_DEVICE void store_sums(SharedAddress corner, int pitch, const BlockSums& sums) {
  shared_at<Block>(corner + own_line() * pitch + depth_of(0) * sizeof(Element)) =
      sums.rounded<Element>();
}

CONVKIT_DEVICE void keep_block(SharedAddress place, const Block& block) {
  (&shared_at<Block>(place))[own_lane()] = block;
}
CONVKIT_DEVICE Block kept_left(SharedAddress place) {
  return (&shared_at<Block>(place))[own_lane()];
}
CONVKIT_DEVICE Block kept_right(SharedAddress place) { return kept_left(place); }

CONVKIT_DEVICE Block transposed_left(SharedAddress place) {
  return transposed_by_product<Float16>(kept_left(place));
}
CONVKIT_DEVICE Block transposed_right(SharedAddress place) { return transposed_left(place); }

}  // namespace convkit::gpu
