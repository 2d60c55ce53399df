// Moves a box of a 16-bit tensor between device memory and planes in shared memory. From a
// channels-last tensor, a thread takes a few channels of a packet of pixels and turns them in its
// registers; from any other, a few pixels of each of several channels.
#pragma once

#include "gpu/device/word_pairs.h"
#include "gpu/shared/divider.h"
#include "gpu/toeplitz/layout.h"
#include "gpu/toeplitz/moves.h"

namespace convkit::gpu {

// The part of a tensor that one box holds. Its columns may start before the tensor's, and end after.
struct BoxPlace {
  Span channels;
  Span samples;
  Span slices;
  Span rows;
  int first_column;
  int packets;
};

class BoxMover {
 public:
  BoxLayout layout;

  // The planner sees that offsets fit 32 bits.
  BoxMover(const Strided& tensor, int columns, const BoxLayout& box, const Moves& moves)
      : layout(box),
        data_(static_cast<uint16_t*>(tensor.data)),
        outer_(static_cast<int>(tensor.outer)),
        channel_(static_cast<int>(tensor.channel)),
        slice_(static_cast<int>(tensor.slice)),
        row_(static_cast<int>(tensor.row)),
        column_(static_cast<int>(tensor.column)),
        columns_(columns),
        moves_(moves),
        by_vector_(moves.by_channels ? ceil_div(box.channels, moves.width) : 1),
        by_unit_(box.packets * (moves.by_channels ? 1 : kPacketPixels / moves.width)),
        by_row_(box.rows),
        by_slice_(box.slices),
        by_sample_(box.samples),
        items_(static_cast<int>(moves.items(box))) {}

  // Columns that the tensor lacks become zeros. The caller awaits the copies.
  CONVKIT_DEVICE void load(const BoxPlace& place) const {
    if (moves_.by_channels) {
      with_constant(ChannelWidths{}, moves_.width, [&](auto width) CONVKIT_FLATTENED {
        load_channels<decltype(width)::value>(place);
      });
    } else if (moves_.width == 1) {
      load_singly(place, 0, 0);
    } else {
      with_constant(std::integer_sequence<int, 1, 2, 4>{}, moves_.width / 2,
                    [&](auto words) CONVKIT_FLATTENED { load_words<decltype(words)::value>(place); });
    }
  }

  // For moves of one pixel. The box lies `elements` further on in the tensor, and `bytes` in shared
  // memory.
  CONVKIT_DEVICE void load_singly(const BoxPlace& place, int elements, int bytes) const {
    for_items<1, kChannelsPerMove>(place, [&](const Item& item) CONVKIT_FLATTENED {
      uint32_t values[kChannelsPerMove] = {};
      const int present = has(item.column) ? item.channels : 0;
      static_for<kChannelsPerMove>([&](int i) CONVKIT_FLATTENED {
        if (i < present) values[i] = load_word(data_ + (elements + item.offset + i * channel_));
      });
      static_for<kChannelsPerMove>([&](int i) CONVKIT_FLATTENED {
        if (i < item.channels) {
          shared_at<uint16_t>(item.address + bytes + i * layout.channel_pitch) =
              static_cast<uint16_t>(values[i]);
        }
      });
    });
  }

  CONVKIT_DEVICE void store(const BoxPlace& place) const {
    if (moves_.by_channels) {
      with_constant(ChannelWidths{}, moves_.width, [&](auto width) CONVKIT_FLATTENED {
        store_channels<decltype(width)::value>(place);
      });
    } else {
      with_constant(PixelWidths{}, moves_.width, [&](auto width) CONVKIT_FLATTENED {
        store_pixels<decltype(width)::value>(place);
      });
    }
  }

 private:
  // One thread's turn.
  struct Item {
    int offset;  // in the tensor
    SharedAddress address;
    int column;    // of the tensor
    int channels;  // from its first to the box's last
  };

  template <int kWidth>
  using Bits = std::conditional_t<kWidth == 1, uint16_t, Values<uint32_t, larger(kWidth / 2, 1)>>;

  // A pixel's channels, in whole registers.
  template <int kWidth>
  using Pixel = Values<uint32_t, larger(kWidth / 2, 1)>;

  CONVKIT_DEVICE bool has(int column) const {
    return static_cast<unsigned>(column) < static_cast<unsigned>(columns_);
  }

  template <int kPixels, int kChannels, bool kByChannels = false, class Visit>
  CONVKIT_DEVICE void for_items(const BoxPlace& place, const Visit& visit) const {
    const int corner = place.samples.first * outer_ + place.channels.first * channel_ +
                       place.slices.first * slice_ + place.rows.first * row_;
#pragma unroll 1
    for (int index = thread_index(); index < items_; index += kToeplitzThreads) {
      int rest = index;
      const int vector = kByChannels ? by_vector_.take_digit(rest) : 0;
      const int x = by_unit_.take_digit(rest) * kPixels;
      const int y = by_row_.take_digit(rest);
      const int z = layout.slices > 1 ? by_slice_.take_digit(rest) : 0;
      const int sample = kByChannels ? rest : by_sample_.take_digit(rest);
      const int channel = (kByChannels ? vector : rest) * kChannels;
      if (both(both(both(x < place.packets * kPacketPixels, y < place.rows.count),
                    both(z < place.slices.count, sample < place.samples.count)),
               channel < place.channels.count)) {
        const int column = place.first_column + x;
        visit(Item{
            corner + sample * outer_ + channel * channel_ + z * slice_ + y * row_ + column * column_,
            shared_start() + layout.start + channel * layout.channel_pitch +
                sample * layout.sample_pitch + z * layout.slice_pitch + y * layout.row_pitch +
                x * static_cast<int>(sizeof(uint16_t)),
            column, place.channels.count - channel});
      }
    }
  }

  template <int kWords>
  CONVKIT_DEVICE void load_words(const BoxPlace& place) const {
    for_items<2 * kWords, kChannelsPerMove>(place, [&](const Item& item) CONVKIT_FLATTENED {
      const bool present = has(item.column);
      const uint16_t* const first = data_ + (present ? item.offset : 0);
      const int step = present ? channel_ : 0;
      static_for<kChannelsPerMove>([&](int i) CONVKIT_FLATTENED {
        if (i < item.channels)
          copy_words<kWords>(item.address + i * layout.channel_pitch, first + i * step, present);
      });
    });
  }

  template <int kWidth>
  CONVKIT_DEVICE void store_pixels(const BoxPlace& place) const {
    for_items<kWidth, kChannelsPerMove>(place, [&](const Item& item) CONVKIT_FLATTENED {
      const int present = has(item.column) ? item.channels : 0;
      Bits<kWidth> values[kChannelsPerMove] = {};
      static_for<kChannelsPerMove>([&](int i) CONVKIT_FLATTENED {
        if (i < present)
          values[i] = shared_at<Bits<kWidth>>(item.address + i * layout.channel_pitch);
      });
      static_for<kChannelsPerMove>([&](int i) CONVKIT_FLATTENED {
        if (i < present)
          store_whole(*reinterpret_cast<Bits<kWidth>*>(data_ + (item.offset + i * channel_)),
                      values[i]);
      });
    });
  }

  template <int kWidth>
  CONVKIT_DEVICE void load_channels(const BoxPlace& place) const {
    for_items<kPacketPixels, kWidth, true>(place, [&](const Item& item) CONVKIT_FLATTENED {
      Pixel<kWidth> pixels[kPacketPixels] = {};
      static_for<kPacketPixels>([&](int i) CONVKIT_FLATTENED {
        if (!has(item.column + i)) return;
        const uint16_t* const from = data_ + (item.offset + i * column_);
        if constexpr (kWidth == 1) {
          pixels[i].at[0] = load_word(from);
        } else {
          pixels[i] = load_whole(reinterpret_cast<const Pixel<kWidth>*>(from));
        }
      });
      static_for<kWidth>([&](int channel) CONVKIT_FLATTENED {
        Packet packet;
        static_for<kPacketPixels / 2>([&](int i) CONVKIT_FLATTENED {
          packet.words[i] = joined(pixels[2 * i].at[channel / 2], channel % 2,
                                   pixels[2 * i + 1].at[channel / 2], channel % 2);
        });
        shared_at<Packet>(item.address + channel * layout.channel_pitch) = packet;
      });
    });
  }

  template <int kWidth>
  CONVKIT_DEVICE void store_channels(const BoxPlace& place) const {
    for_items<kPacketPixels, kWidth, true>(place, [&](const Item& item) CONVKIT_FLATTENED {
      Packet packets[kWidth];
      static_for<kWidth>([&](int channel) CONVKIT_FLATTENED {
        packets[channel] = shared_at<Packet>(item.address + channel * layout.channel_pitch);
      });
      static_for<kPacketPixels>([&](int i) CONVKIT_FLATTENED {
        if (!has(item.column + i)) return;
        auto& to = *reinterpret_cast<Bits<kWidth>*>(data_ + (item.offset + i * column_));
        if constexpr (kWidth == 1) {
          to = static_cast<uint16_t>(packets[0].words[i / 2] >> i % 2 * kHalfBits);
        } else {
          Pixel<kWidth> pixel;
          static_for<kWidth / 2>([&](int pair) CONVKIT_FLATTENED {
            pixel.at[pair] = joined(packets[2 * pair].words[i / 2], i % 2,
                                    packets[2 * pair + 1].words[i / 2], i % 2);
          });
          store_whole(to, pixel);
        }
      });
    });
  }

  uint16_t* data_;
  int outer_;
  int channel_;
  int slice_;
  int row_;
  int column_;
  int columns_;
  Moves moves_;
  Divider by_vector_;
  Divider by_unit_;
  Divider by_row_;
  Divider by_slice_;
  Divider by_sample_;
  int items_;
};

}  // namespace convkit::gpu
