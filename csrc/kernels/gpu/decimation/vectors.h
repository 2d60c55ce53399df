// A lane's channels of one pixel. The planner sees that offsets fit 32 bits.
#pragma once

#include "gpu/decimation/layout.h"
#include "gpu/device/lanes.h"
#include "gpu/device/picks.h"
#include "gpu/device/short_moves.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {

struct PixelSteps {
  int outer;
  int channel;
  int row;
  int column;

  explicit PixelSteps(const Strided& tensor)
      : outer(static_cast<int>(tensor.outer)),
        channel(static_cast<int>(tensor.channel)),
        row(static_cast<int>(tensor.row)),
        column(static_cast<int>(tensor.column)) {}

  // The pixel need not exist.
  template <class Element>
  CONVKIT_DEVICE Element* at(void* data, int sample, int own_channel, int y, int x) const {
    return static_cast<Element*>(data) + (sample * outer + own_channel * channel) +
           int64_t{y} * row + int64_t{x} * column;
  }
};

template <class Element, int kWidth>
class ChannelVector {
 public:
  // Zeros, unless it `exists`. It lies `steps` times `step` elements after `first`.
  CONVKIT_DEVICE void load(const Element* first, int steps, int step, bool exists) {
    const char* const address = stepped(const_cast<char*>(reinterpret_cast<const char*>(first)),
                                        step, steps * static_cast<int>(sizeof(Element)));
    words_ = {};
    if (exists) load(address);
  }

  // With zeros that are not written again at each load which a condition may skip.
  CONVKIT_DEVICE void clear() {
    for (uint32_t& word : words_.at) word = same_bits<uint32_t>(opaque_zero());
  }

  CONVKIT_DEVICE void load(const char* first) {
    if constexpr (kWidth == 1) {
      words_.at[0] = load_word(reinterpret_cast<const WordBits<Element>*>(first));
    } else {
      words_ = load_whole(reinterpret_cast<const Words*>(first));
    }
  }

  CONVKIT_DEVICE float operator[](int i) const {
    if constexpr (kPerWord == 1) {
      return same_bits<float>(words_.at[i]);
    } else {
      return half_of<Element>(words_.at[i / kPerWord], i % kPerWord);
    }
  }

 private:
  static constexpr int kPerWord = sizeof(uint32_t) / sizeof(Element);
  using Words = Values<uint32_t, ceil_div(kWidth, kPerWord)>;

  Words words_;
};

// Calls body(Element{}, Constant<width>).
template <class Body>
void with_vector(DType dtype, int width, const Body& body) {
  with_element<float>(dtype, [&](auto element) {
    with_constant(std::integer_sequence<int, 1, kDecimationVector>{}, width,
                  [&](auto count) { body(element, count); });
  });
}

}  // namespace convkit::gpu
