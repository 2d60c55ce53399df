#pragma once

#include "gpu/device/platform.h"

namespace convkit::gpu {

// The first `count` of a packet's elements, which lie `stride` apart, and then zeros.
template <class Element>
CONVKIT_DEVICE Packet gathered_packet(const Element* elements, int stride, int count) {
  using Bits = std::conditional_t<sizeof(Element) == sizeof(uint32_t), uint32_t, uint16_t>;
  constexpr int kCount = kVectorBytes / sizeof(Bits);
  const auto* const first = reinterpret_cast<const Bits*>(elements);
  Values<Bits, kCount> values{};
  static_for<kCount>([&](int i) CONVKIT_FLATTENED {
    if (i < count) values.at[i] = load_global(first + int64_t{i} * stride);
  });
  return same_bits<Packet>(values);
}

}  // namespace convkit::gpu
