#pragma once

#include <climits>

#include "gpu/device/platform.h"
#include "gpu/shared/stencils.h"

namespace convkit::gpu {

// One row of the source as a stencil's thread reads it. With kAligned, that is three whole groups
// of columns, of which the middle one lies under the results.
template <class Element, int kTaps, bool kAligned>
class SourceRow {
 public:
  CONVKIT_DEVICE SourceRow(int left, int width, int stride)
      : stride_bytes_(stride * static_cast<int>(sizeof(Element))) {
    static_for<kLoads>([&](int i) CONVKIT_FLATTENED {
      const int x = left + i * kPerLoad - kLead;
      present_ |= (x >= 0 && x < width ? 1U : 0U) << i;
    });
  }

  // `first` is the address of the leftmost tap.
  CONVKIT_DEVICE void load(const Element* first, bool exists) {
    const uint32_t present = exists ? present_ : 0;
    char* const start = reinterpret_cast<char*>(const_cast<Element*>(first - kLead));
    static_for<kLoads>([&](int i) CONVKIT_FLATTENED {
      const char* const address =
          kAligned ? start + i * sizeof(Load) : stepped(start, i, stride_bytes_);
      loads_[i] = {};
      if ((present & 1U << i) == 0) return;
      if constexpr (kAligned) {
        loads_[i] = *reinterpret_cast<const Load*>(address);
      } else {
        loads_[i].at[0] = load_word(reinterpret_cast<const Bits*>(address));
      }
    });
  }

  CONVKIT_DEVICE float operator[](int x) const {
    const int byte = (x + kLead) % kPerLoad * static_cast<int>(sizeof(Element));
    const uint32_t word = loads_[(x + kLead) / kPerLoad].at[byte / sizeof(uint32_t)];
    return widen(same_bits<Element>(static_cast<Bits>(word >> byte % sizeof(uint32_t) * CHAR_BIT)));
  }

 private:
  static constexpr int kPerLoad = kAligned ? kStencilColumns : 1;
  static constexpr int kLoads = kAligned ? 3 : kStencilColumns + kTaps - 1;
  static constexpr int kLead = kAligned ? kStencilColumns - kTaps / 2 : 0;
  // Whole words, as packing halves would wait for their loads.
  using Bits = std::conditional_t<sizeof(Element) == sizeof(uint16_t), uint16_t, uint32_t>;
  using Load = Values<uint32_t, ceil_div(kPerLoad * sizeof(Element), sizeof(uint32_t))>;

  int stride_bytes_;
  uint32_t present_ = 0;
  Load loads_[kLoads];
};

}  // namespace convkit::gpu
