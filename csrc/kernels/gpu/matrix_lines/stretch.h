// Between device memory and the neighbouring rows that one wavefront has of half a tile. Samples
// move in whole packets where they can, wherever in a packet their line starts, and else singly.
#pragma once

#include "gpu/matrix_lines/passes.h"
#include "gpu/shared/line_job.h"

namespace convkit::gpu {

template <int kRows>
class RowStretch {
 public:
  static constexpr int kPlaces = kRows * kRowValues;

  // It starts at the tile's place `first`, and at `rows` in shared memory. Samples that lie before
  // the tile wrap around by `period` with a change of sign, unless that is zero.
  CONVKIT_DEVICE RowStretch(const LineSet& set, const LinePlace& line, int first,
                            SharedAddress rows, int period)
      : set_(set),
        data_(line.first),
        start_(line.start + first),
        span_(line.span - first),
        period_(line.span > 0 ? period : 0),
        rows_(rows) {}

  // Returns the largest magnitudes that this lane has seen, as larger_magnitudes() does.
  CONVKIT_DEVICE uint32_t load() const {
    const int shift = packet_shift();
    const Span whole = is_packed()
                           ? within(round_down(shift - start_ + kPacketValues - 1),
                                    round_down(end() + shift - (shift > 0 ? kPacketValues : 0)))
                           : Span{kPlaces, 0};
    uint32_t largest = 0;
#pragma unroll 1
    for (int done = 0; done < kPlaces; done += kMovesAtOnce * kMovePlaces) {
      const int own = done + own_lane() * kPacketValues;
      const auto load_packets = [&](Words(&packets)[kMovesAtOnce], int further) CONVKIT_FLATTENED {
        const auto* const from = packets_from(own - shift + further);
        static_for<kMovesAtOnce>([&](int i) CONVKIT_FLATTENED {
          if (is_within(own + i * kMovePlaces - whole.first, whole.count))
            packets[i] = load_whole(from + i * kWavefrontSize);
        });
      };
      Words packets[kMovesAtOnce] = {};
      load_packets(packets, 0);
      if (shift > 0) {
        Words next[kMovesAtOnce] = {};
        load_packets(next, kPacketValues);
        static_for<kMovesAtOnce>(
            [&](int i) CONVKIT_FLATTENED { packets[i] = shifted(packets[i], next[i], shift); });
      }
      const SharedAddress to = packet_address(own);
      static_for<kMovesAtOnce>([&](int i) CONVKIT_FLATTENED {
        for (const uint32_t word : packets[i].at) largest = larger_magnitudes(largest, word);
        shared_at<Words>(to + i * kMoveBytes) = packets[i];
      });
    }
    if (whole.count == kPlaces) return largest;
    sync_wavefront();
    for_singles(whole, [&](int first, int end, int start, uint32_t sign) CONVKIT_FLATTENED {
      constexpr int kInFlight = 8;
#pragma unroll 1
      for (int own = first + own_lane(); own < end; own += kInFlight * kWavefrontSize) {
        uint32_t values[kInFlight] = {};
        static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
          const int index = own + i * kWavefrontSize;
          if (index < end)
            values[i] = load_word(reinterpret_cast<const uint16_t*>(data_) + index * set_.stride);
        });
        static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
          const int index = own + i * kWavefrontSize;
          largest = larger_magnitudes(largest, values[i]);
          if (index < end)
            value(index * set_.step - start) = static_cast<uint16_t>(values[i] ^ sign);
        });
      }
    });
    return largest;
  }

  // After load(), sets the values that are `among` these to zero. Returns their troubles, and adds
  // the others to `largest`, which is one magnitude.
  CONVKIT_DEVICE int screen(const Magnitudes<uint16_t>& among, uint32_t& largest) const {
    const Magnitudes<uint16_t> non_finite(kNonFinite, DType::kBFloat16);
    int troubles = 0;
    sync_wavefront();
#pragma unroll 1
    for (int place = own_lane(); place < kPlaces; place += kWavefrontSize) {
      const uint16_t magnitude = value(place) & Magnitudes<uint16_t>::kMask;
      if (magnitude < among.least) {
        largest = larger<uint32_t>(largest, magnitude);
      } else {
        troubles |= non_finite.holds(magnitude) ? kNonFinite : kHuge;
        value(place) = 0;
      }
    }
    return troubles;
  }

  CONVKIT_DEVICE void store() const {
    const int shift = -packet_shift() & (kPacketValues - 1);
    Span whole{kPlaces, 0};
    if (is_packed()) {
      whole = within(round_down(-start_ - shift + kPacketValues - 1),
                     round_down(smaller(end(), kPlaces) - shift));
      const int own = own_lane() * kPacketValues;
      Words* const to = packets_from(own + shift);
      const SharedAddress from = packet_address(own);
      const SharedAddress next = packet_address(own + kPacketValues);
#pragma unroll kMovesAtOnce
      for (int i = 0; i < kPlaces / kMovePlaces; ++i) {
        if (!is_within(own + i * kMovePlaces - whole.first, whole.count)) continue;
        Words packet = shared_at<Words>(from + i * kMoveBytes);
        if (shift > 0) packet = shifted(packet, shared_at<Words>(next + i * kMoveBytes), shift);
        store_to_global(to + i * kWavefrontSize, packet);
      }
      whole.first = smaller(whole.first + shift, kPlaces);
    }
    if (whole.count == kPlaces) return;
    for_singles(whole, [&](int first, int end, int start, uint32_t sign) CONVKIT_FLATTENED {
#pragma unroll 2
      for (int index = first + own_lane(); index < end; index += kWavefrontSize) {
        const BFloat16 result{static_cast<uint16_t>(value(index * set_.step - start) ^ sign)};
        // Partial sums are floats.
        if (set_.dtype == DType::kFloat32) {
          store_global(reinterpret_cast<float*>(data_) + index * set_.stride, widen(result));
        } else {
          store_global(reinterpret_cast<uint16_t*>(data_) + index * set_.stride, result.bits);
        }
      }
    });
  }

  // Into the cache.
  CONVKIT_DEVICE void prefetch() const {
    const Span present = within(-start_, end());
    if (is_packed() && own_lane() == 0)
      prefetch_run(packets_from(present.first), present.count * static_cast<int>(sizeof(uint16_t)));
  }

 private:
  static constexpr int kPacketValues = kVectorBytes / sizeof(uint16_t);
  static constexpr int kPacketWords = kPacketValues / 2;
  // Of one packet for each lane.
  static constexpr int kMovePlaces = kWavefrontSize * kPacketValues;
  static constexpr int kMoveBytes = kMovePlaces / kRowValues * kRowPitch;
  static constexpr int kMovesAtOnce =
      kRows > 2 * kFewestTileRows ? 8 : kFewestTileRows* kRowValues / kMovePlaces;
  using Words = Values<uint32_t, kPacketWords>;

  CONVKIT_DEVICE static int round_down(int place) { return place & -kPacketValues; }

  CONVKIT_DEVICE static Span within(int first, int end) {
    first = clamped(first, 0, kPlaces);
    return {first, clamped(end, first, kPlaces) - first};
  }

  // The values from the `shift`-th of `low` on.
  CONVKIT_DEVICE static Words shifted(const Words& low, const Words& high, int shift) {
    uint32_t words[2 * kPacketWords];
    static_for<2 * kPacketWords>([&](int i) CONVKIT_FLATTENED {
      words[i] = (i < kPacketWords ? low : high).at[i % kPacketWords];
    });
    static_for<kPacketWords + 2>(
        [&](int i) CONVKIT_FLATTENED { words[i] = (shift & 4) != 0 ? words[i + 2] : words[i]; });
    static_for<kPacketWords + 1>(
        [&](int i) CONVKIT_FLATTENED { words[i] = (shift & 2) != 0 ? words[i + 1] : words[i]; });
    Words packet;
    static_for<kPacketWords>([&](int i) CONVKIT_FLATTENED {
      packet.at[i] =
          joined(words[i], shift & 1, (shift & 1) != 0 ? words[i + 1] : words[i], 1 - (shift & 1));
    });
    return packet;
  }

  CONVKIT_DEVICE bool is_packed() const {
    return set_.step == 1 && set_.stride == 1 && set_.dtype == DType::kBFloat16;
  }

  // These three are for packed samples. They end before this place.
  CONVKIT_DEVICE int end() const { return smaller(span_, set_.count - start_); }
  CONVKIT_DEVICE Words* packets_from(int place) const {
    return reinterpret_cast<Words*>(data_ + int64_t{start_ + place} * int64_t{sizeof(uint16_t)});
  }
  // How far into its packet the first place lies.
  CONVKIT_DEVICE int packet_shift() const {
    return static_cast<int>(reinterpret_cast<uintptr_t>(data_) / sizeof(uint16_t) + start_) &
           (kPacketValues - 1);
  }

  CONVKIT_DEVICE SharedAddress packet_address(unsigned place) const {
    return rows_ + place / kRowValues * kRowPitch +
           packet_offset(place % kRowValues / kPacketValues);
  }
  CONVKIT_DEVICE uint16_t& value(unsigned place) const {
    return (&shared_at<uint16_t>(packet_address(place)))[place % kPacketValues];
  }

  // Calls visit(first sample, end, start, sign) for those before the places `whole`, those after
  // them, and those that wrap around. Sample i lies at place i * step - start.
  template <class Visit>
  CONVKIT_DEVICE void for_singles(const Span& whole, const Visit& visit) const {
    constexpr uint32_t kSign = 0x8000;
#pragma unroll 1
    for (int part = 0; part < (period_ > 0 ? 3 : 2); ++part) {
      const bool wraps = part == 2;
      const int start = wraps ? start_ - period_ : start_;
      const int from = part == 1 ? whole.first + whole.count : 0;
      const int to = smaller(part == 0 ? whole.first : kPlaces, span_);
      if (from >= to) continue;
      visit(multiples_below(start + from, set_.step),
            smaller(multiples_below(start + to, set_.step), set_.count), start, wraps ? kSign : 0);
    }
  }

  const LineSet& set_;
  char* data_;
  int start_;
  int span_;
  int period_;
  SharedAddress rows_;
};

}  // namespace convkit::gpu
