// A wavefront's stripe of a wide tile, in shared memory: from device memory to folded blocks, and
// back.
#pragma once

#include "gpu/matrix_tiles/tiles.h"
#include "gpu/matrix_tiles/wide_layout.h"

namespace convkit::gpu {

// Its rows lie in slots, in their order. A folded quarter takes the place of a mirror image, with
// each packet ordered by the distance from the middle.
template <int kSide>
struct Stripe {
  static constexpr int kSamples = kSide * kFoldedSide;
  static constexpr int kSlots = kFoldedSide;
  static constexpr int kPitch = stripe_pitch(kSide);

  SharedAddress first;
  int index;  // counted from the tile's middle

  // Starts to fetch it: into shared memory if its samples move by words, else into the cache.
  CONVKIT_DEVICE void fetch(const TileTensor& tensor, const TilePlace& place) const {
    if (tensor.moved > 1) {
      with_word_moves(tensor, place, [&](const auto& moves) CONVKIT_FLATTENED {
        moves.for_each([&](int /*i*/, auto* from, SharedAddress to, bool present)
                           CONVKIT_FLATTENED {
                             copy_words<sizeof(*from) / sizeof(uint32_t)>(to, from, present);
                           });
      });
      return;
    }
    constexpr int kLineSamples = 64;
    const int y = TileTensor::sample_at(tensor.y, place.y, row_of(own_lane() % kSlots));
    const int left = multiples_below(place.x, tensor.x.step);
    const int end =
        smaller(multiples_below(place.x + tensor.x.limit, tensor.x.step), tensor.x.count);
#pragma unroll 1
    for (int x = left; y >= 0 && left < end && x < end + kLineSamples; x += kLineSamples)
      prefetch(tensor.data +
               (place.plane + y * tensor.y.stride + smaller(x, end - 1) * tensor.x.stride));
  }

  // After fetch(), and once its copies have arrived.
  CONVKIT_DEVICE void finish(const TileTensor& tensor, const TilePlace& place) const {
    if (tensor.moved == 1) {
      for_moves<uint16_t>(tensor, place, [&](const auto& moves) CONVKIT_FLATTENED {
        uint32_t values[kSlots] = {};
        moves.for_each([&](int i, uint16_t* from, SharedAddress /*to*/, bool present)
                           CONVKIT_FLATTENED {
                             if (present) values[i] = load_word(from);
                           });
        moves.for_each(
            [&](int i, uint16_t* /*from*/, SharedAddress to, bool /*present*/)
                CONVKIT_FLATTENED { shared_at<uint16_t>(to) = static_cast<uint16_t>(values[i]); });
      });
    }
    sync_wavefront();
  }

  CONVKIT_DEVICE void write(const TileTensor& tensor, const TilePlace& place) const {
    const auto store = [&](const auto& moves) CONVKIT_FLATTENED {
      moves.for_each([&](int /*i*/, auto* to, SharedAddress from, bool present) CONVKIT_FLATTENED {
        const auto values = shared_at<std::remove_pointer_t<decltype(to)>>(from);
        if (present) store_to_global(to, values);
      });
    };
    sync_wavefront();
    tensor.moved > 1 ? with_word_moves(tensor, place, store)
                     : for_moves<uint16_t>(tensor, place, store);
    sync_wavefront();
  }

  // The bits of the largest magnitude; or any bits from float16's infinity on, if those are.
  CONVKIT_DEVICE uint16_t largest() const {
    uint32_t most[kQuarters] = {};
    for_mirrored_packets([&](const Packet(&packets)[kQuarters], int /*line*/, int /*packet*/)
                             CONVKIT_FLATTENED {
                               static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
                                 for (const uint32_t word : packets[quarter].words)
                                   most[quarter] = larger_magnitudes(most[quarter], word);
                               });
                             });
    return largest_of_pairs(most);
  }

  // In place.
  template <class Element>
  CONVKIT_DEVICE void fold(float scale) const {
    constexpr int kWords = kPacketSamples / 2;
    for_mirrored_packets([&](const Packet(&packets)[kQuarters], int line,
                             int packet) CONVKIT_FLATTENED {
      Packet folded[kQuarters];
      static_for<kWords>([&](int w) CONVKIT_FLATTENED {
        float sums[2][kQuarters];
        static_for<2>([&](int half) CONVKIT_FLATTENED {
          static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
            const int place = quarter % 2 == 0 ? 2 * w + half : kPacketSamples - 1 - 2 * w - half;
            sums[half][quarter] = half_of<Element>(packets[quarter].words[place / 2], place % 2);
          });
          mirror(sums[half], scale, 0);
        });
        static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
          folded[quarter].words[w] = pair_of<Float16>(sums[0][quarter], sums[1][quarter]);
        });
      });
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        shared_at<Packet>(packet_at(quarter, line, packet)) = folded[quarter];
      });
    });
  }

  // As the right operand of a product. Any wavefront may ask, after a barrier.
  CONVKIT_DEVICE Block folded(int quarter, int across) const {
    const int lane = crossed_lane();
    return uncrossed(load_block(packet_at(quarter, own_line(lane), 2 * across + own_half(lane))));
  }

  template <class Element>
  CONVKIT_DEVICE void unfold(int across, const BlockSums (&quarters)[kQuarters], float scale,
                             float bias) const {
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      float sums[2][kQuarters];
      static_for<2>([&](int half) CONVKIT_FLATTENED {
        static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
          sums[half][quarter] = quarters[quarter].at[2 * w + half];
        });
        mirror(sums[half], scale, bias);
      });
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        const int left = quarter % 2;
        shared_at<uint32_t>(mirrored(quarter, line_of(w), across * kBlockSide + depth_of(w), 2)) =
            pair_of<Element>(sums[left][quarter], sums[1 - left][quarter]);
      });
    });
  }

  // Becomes the values of `other`; or adds them, unless they are the first.
  template <class Element>
  CONVKIT_DEVICE void gather(const Stripe& other, bool is_first) const {
    sync_wavefront();
    other.for_mirrored_packets(
        [&](const Packet(&packets)[kQuarters], int line, int packet) CONVKIT_FLATTENED {
          static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
            Packet& place = shared_at<Packet>(packet_at(quarter, line, packet));
            Packet sums = packets[quarter];
            if (!is_first) {
              const Packet earlier = place;
              static_for<kPacketSamples / 2>([&](int w) CONVKIT_FLATTENED {
                const auto sum = [&](int half) CONVKIT_FLATTENED {
                  return half_of<Element>(earlier.words[w], half) +
                         half_of<Element>(sums.words[w], half);
                };
                sums.words[w] = pair_of<Element>(sum(0), sum(1));
              });
            }
            place = sums;
          });
        });
    sync_wavefront();
  }

  // Calls visit(sample, row, column) for its places in these spans of the tile.
  template <class Element, class Visit>
  CONVKIT_DEVICE void for_each(const Span& rows, const Span& columns, const Visit& visit) const {
    sync_wavefront();
#pragma unroll 1
    for (int x = columns.first + own_lane(); x < columns.first + columns.count;
         x += kWavefrontSize) {
#pragma unroll 2
      for (int slot = 0; slot < kSlots; ++slot) {
        if (is_within(row_of(slot) - rows.first, rows.count))
          visit(shared_at<Element>(address(slot, x)), row_of(slot), x);
      }
    }
    sync_wavefront();
  }

  // Calls visit(the four packets, their line, their index from the middle) for this lane's.
  template <class Visit>
  CONVKIT_DEVICE void for_mirrored_packets(const Visit& visit) const {
    constexpr unsigned kPackets = kSamples / 2 / kPacketSamples;
#pragma unroll 2
    for (unsigned i = own_lane(); i < kBlockSide * kPackets; i += kWavefrontSize) {
      const auto line = static_cast<int>(i / kPackets);
      const auto packet = static_cast<int>(i % kPackets);
      Packet packets[kQuarters];
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        packets[quarter] = shared_at<Packet>(packet_at(quarter, line, packet));
      });
      visit(packets, line, packet);
    }
  }

 private:
  static constexpr int kPacketSamples = kVectorBytes / sizeof(uint16_t);

  CONVKIT_DEVICE int row_of(int slot) const {
    return kSamples / 2 - kBlockSide + slot + (slot < kBlockSide ? -index : index) * kBlockSide;
  }
  CONVKIT_DEVICE SharedAddress address(int slot, int column) const {
    return first + slot * kPitch + column * static_cast<int>(sizeof(uint16_t));
  }
  // Of `count` samples, of which the nearest lies at `distance` from the middle.
  CONVKIT_DEVICE SharedAddress mirrored(int quarter, int line, int distance, int count) const {
    return address(quarter / 2 == 0 ? kBlockSide + line : kBlockSide - 1 - line,
                   kSamples / 2 + (quarter % 2 == 0 ? distance : -distance - count));
  }
  CONVKIT_DEVICE SharedAddress packet_at(int quarter, int line, int packet) const {
    return mirrored(quarter, line, packet * kPacketSamples, kPacketSamples);
  }

  // A lane's units of one column.
  template <class Unit>
  struct Moves {
    static constexpr int kWidth = kPacketSamples * sizeof(Unit) / kVectorBytes;
    static constexpr int kLanesAcross =
        smaller(kWavefrontSize, (kSide > 2 ? 4 : 2) * kFoldedSide / kWidth);
    static constexpr int kRowsAtOnce = kWavefrontSize / kLanesAcross;

    const uint16_t* tops[2];  // of the two halves
    SharedAddress top;
    uint32_t present;  // a bit for each slot from the first on
    // From an even slot and from an odd one. Where every other place holds a sample, two neighbours
    // have the address of that one.
    int strides[2];

    // Calls visit(index, unit in the tensor, its address here, whether the tensor has it).
    template <class Visit>
    CONVKIT_DEVICE void for_each(const Visit& visit) const {
      static_for<2>([&](int half) CONVKIT_FLATTENED {
        const uint16_t* from = tops[half];
        static_for<kBlockSide / kRowsAtOnce>([&](int i) CONVKIT_FLATTENED {
          const int slot = half * kBlockSide + i * kRowsAtOnce;
          visit(slot, strided<Unit>(from, 0, 0), top + slot * kPitch, (present >> slot & 1) != 0);
          from = strided<const uint16_t>(from, kRowsAtOnce, strides[kWidth == 1 ? i % 2 : 1]);
        });
      });
    }
  };

  template <class Unit, class Body>
  CONVKIT_DEVICE void for_moves(const TileTensor& tensor, const TilePlace& place,
                                const Body& body) const {
    static_assert(kMostMatrixStride == 2);
    using Own = Moves<Unit>;
    const int is_sparse = Own::kWidth == 1 ? tensor.y.step - 1 : 0;
    const int row = row_of(own_lane() % kSlots);
    const auto rows = static_cast<uint32_t>(
        lanes_where(both(both(row < tensor.y.limit, ((place.y + row) & is_sparse) == 0),
                         is_within((place.y + row) >> is_sparse, tensor.y.count))));
    const int slot = own_lane() / Own::kLanesAcross;
#pragma unroll 1
    for (int column = own_lane() % Own::kLanesAcross * Own::kWidth; column < kSamples;
         column += Own::kLanesAcross * Own::kWidth) {
      const int x =
          Own::kWidth == 1 ? sample_index(place.x + column, tensor.x.step) : place.x + column;
      const auto top = [&](int half) CONVKIT_FLATTENED {
        const int64_t y = (place.y + row_of(half * kBlockSide) + slot + is_sparse) >> is_sparse;
        return tensor.data + (place.plane + y * tensor.y.stride + int64_t{x} * tensor.x.stride);
      };
      body(Own{{top(0), top(1)},
               address(slot, column),
               both(column < tensor.x.limit, is_within(x, tensor.x.count)) ? rows >> slot : 0,
               {is_sparse ? 0 : tensor.y.stride, tensor.y.stride}});
    }
  }

  template <class Body>
  CONVKIT_DEVICE void with_word_moves(const TileTensor& tensor, const TilePlace& place,
                                      const Body& body) const {
    with_constant(std::integer_sequence<int, 1, 2, 4>{}, tensor.moved / 2,
                  [&](auto words) CONVKIT_FLATTENED {
                    for_moves<Values<uint32_t, decltype(words)::value>>(tensor, place, body);
                  });
  }
};

}  // namespace convkit::gpu
