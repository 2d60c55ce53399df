// How a team moves a segment between a tensor and shared memory.
#pragma once

#include "gpu/device/platform.h"
#include "gpu/lines/layout.h"

namespace convkit::gpu {

// A thread's place, if the lanes follow the layout of `tensor`.
struct Seat {
  int line;  // of the workgroup
  int member;

  CONVKIT_DEVICE Seat(const LineLayout& layout, const Strided& tensor) {
    const bool is_across = lies_across(tensor);
    const int width = is_across ? layout.lines : layout.team;
    const int low = thread_index() & (width - 1);
    const int high = thread_index() >> exponent_of(width);
    line = is_across ? low : high;
    member = is_across ? high : low;
  }
};

// Calls move(first place, spacing, spacing in the tensor's bytes) for each of this thread's batches
// of kBatch places below `count`. Along a dense line the spacings are constants, which spares most
// of the address arithmetic.
template <class Element, int kBatch, class Move>
CONVKIT_DEVICE void for_each_batch(int team, int member, int step, int count, const Move& move) {
  constexpr int kSize = sizeof(Element);
  if (step == 1 && team >= kBanks) {
#pragma unroll 1
    for (int at = (member & -kBanks) * kBatch + (member & (kBanks - 1)); at < count;
         at += team * kBatch)
      move(at, Constant<kBanks>{}, Constant<kBanks * kSize>{});
  } else {
#pragma unroll 1
    for (int at = member; at < count; at += team * kBatch) move(at, team, team * step * kSize);
  }
}

template <class Bytes>
CONVKIT_DEVICE char* further(char* address, int steps, Bytes bytes) {
  if constexpr (std::is_same_v<Bytes, int>) {
    return stepped(address, steps, bytes);
  } else {
    return address + steps * Bytes::value;
  }
}

// The samples of a line in a tensor, of which a segment starts at `origin`.
template <class Element>
struct Segment {
  Element* line;
  int step;
  int length;  // zero if the line is absent
  int origin;

  // Zeros stand for what lies outside the line.
  template <int kBatch>
  CONVKIT_DEVICE void stage(int team, int member, int count, float* to) const {
    using Bits = std::conditional_t<sizeof(Element) == sizeof(uint16_t), uint16_t, uint32_t>;
    const unsigned limit = stop(count);
    const auto move = [&](int at, auto spacing, auto bytes) CONVKIT_FLATTENED {
      char* const first = address(at);
      uint32_t words[kBatch] = {};
      static_for<kBatch>([&](int i) CONVKIT_FLATTENED {
        const auto* const sample = reinterpret_cast<const Bits*>(further(first, i, bytes));
        if (static_cast<unsigned>(origin + at + i * spacing) < limit) words[i] = load_word(sample);
      });
      static_for<kBatch>([&](int i) CONVKIT_FLATTENED {
        const float value = widen(same_bits<Element>(static_cast<Bits>(words[i])));
        if (i * spacing < count - at) to[at + i * spacing] = value;
      });
    };
    for_each_batch<Element, kBatch>(team, member, step, count, move);
  }

  CONVKIT_DEVICE void store(int team, int member, int count, const float* from) const {
    const unsigned limit = stop(count);
    const auto move = [&](int at, auto spacing, auto bytes) CONVKIT_FLATTENED {
      char* const first = address(at);
      static_for<kLineResults>([&](int i) CONVKIT_FLATTENED {
        auto* const sample = reinterpret_cast<Element*>(further(first, i, bytes));
        const bool exists = static_cast<unsigned>(origin + at + i * spacing) < limit;
        const auto value = narrowed<Element>(exists ? from[at + i * spacing] : 0);
        if (exists) store_global(sample, value);
      });
    };
    for_each_batch<Element, kLineResults>(team, member, step, count, move);
  }

 private:
  CONVKIT_DEVICE unsigned stop(int count) const { return clamped(origin + count, 0, length); }
  CONVKIT_DEVICE char* address(int at) const {
    return reinterpret_cast<char*>(line + int64_t{origin + at} * step);
  }
};

// Enough loads in flight for a segment with a short halo.
constexpr int kSourceBatch = kLineResults + 3;

// Calls body(step), as a constant if it is one.
template <class Body>
CONVKIT_DEVICE void with_step(int step, const Body& body) {
  if (step == 1) {
    body(Constant<1>{});
  } else {
    body(step);
  }
}

// Calls meet(result, tap, source) for a thread's results and kTaps taps, reading each source once.
template <int kTaps, class Step, class Meet>
CONVKIT_DEVICE void slide(const float* sources, Step step, const Meet& meet) {
#pragma unroll
  for (int place = 0; place < kLineResults + kTaps - 1; ++place) {
    const float source = sources[place * step];
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      if (place >= tap && place - tap < kLineResults) meet(place - tap, tap, source);
    }
  }
}

void launch_line_weights(const Problem& problem, const LineLayout& layout, int64_t splits,
                         char* workspace, const Queue& queue);

}  // namespace convkit::gpu
