// 16 x 16 matrices of 16-bit values in a wavefront's registers, and their products on matrix cores.
//
// A Block has 16 lines of 16 depths. Each lane holds kBlockWords words, of which word w has the
// values at line_of(w), depth_of(w) and the next depth. A product's sums lie in the same places, so
// that rounding them makes the operand of the next product, and no value leaves its lane.
//
//   lines_on(w), depths_on(w)                from word 0 to word w, in any lane. They share no bit
//                                            with the line and depth of word 0
//   multiply<Element, kDepths>(sums, a, b)   sums(i, j) += the product of a's line i and b's
//                                            line j, for the first kDepths (8 or 16) values of j
//   rough_sum<kTerms>(a, b)                  the sum of the products of a(term) and b(term), all in
//                                            float16. It may be rounded after each term
//   gathered(block)                          the same, for words that came in several wide loads
//                                            and serve several products
//   load_block(packet)                       from shared memory. Each lane names one packet of
//                                            eight values: own_half() of own_line()
//   load_transposed<Element, kLines>(packet) the same, with lines and depths exchanged. A lane
//                                            names the packet that crossed_lane() would; for eight
//                                            lines, the first half of own_line()
//   uncrossed(block)                         that of a load for which the lanes named the packets
//                                            of the other kind. It is the quicker way to a `b`
//   store_sums<Element>(corner, pitch, sums) rounded, to lines of whole packets in shared memory
//   store_block<kTransposes>(packet_of, block)  to the packets packet_of(line, half), perhaps with
//                                            lines and depths exchanged
//   keep_block(place, block)                 in 512 bytes of shared memory
//   kept_left(place), kept_right(place)      that block, for use as `a` or as `b`
//   transposed_left, transposed_right        the same for float16, with lines and depths exchanged
//   place_by_lanes(depth)                    its place, if the kLaneDepths depths of each lane lie
//                                            side by side. Word w is of line w % kLaneLines
//
// With kBlocksTakeFloats, a word may also be one float32 value, which is multiplied as TF32.
// Targets without matrix cores compile these, and the planner never runs them there.
#pragma once

#if defined(__CUDACC__)
#include "gpu/device/blocks_nvidia.h"
#else
#include "gpu/device/blocks_amd.h"
#endif

namespace convkit::gpu {

template <bool kTransposes, class Packets>
CONVKIT_DEVICE void store_block(const Packets& packet_of, const Block& block) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  const int lane = kTransposes ? crossed_lane() : own_lane();
  store_packets<kTransposes>(packet_of(own_line(lane), own_half(lane)), block);
#else
  const auto place = [&](int line, int depth) CONVKIT_FLATTENED {
    constexpr int kHalf = kBlockSide / 2;
    return packet_of(line, depth / kHalf) + depth % kHalf * sizeof(uint16_t);
  };
  static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
    if constexpr (kTransposes) {
      static_for<2>([&](int half) CONVKIT_FLATTENED {
        shared_at<uint16_t>(place(depth_of(w) + half, line_of(w))) =
            static_cast<uint16_t>(block.words[w] >> half * kHalfBits);
      });
    } else {
      shared_at<uint32_t>(place(line_of(w), depth_of(w))) = block.words[w];
    }
  });
#endif
}

}  // namespace convkit::gpu
