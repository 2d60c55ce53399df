// Moves a box of a 16-bit tensor between device memory and planes in shared memory. From a
// channels-last tensor, a thread takes a few channels of a packet of pixels and turns them in its
// registers; from any other, a few pixels of each of several planes.
#pragma once

#include <algorithm>

#include "gpu/device/lanes.h"
#include "gpu/device/short_moves.h"
#include "gpu/device/word_pairs.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/lookahead.h"
#include "gpu/toeplitz/layout.h"
#include "gpu/toeplitz/moves.h"

namespace convkit::gpu {

// The part of a tensor that one box holds. Its columns may start before the tensor's, and end
// after.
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
  // The planner sees that offsets fit 32 bits.
  BoxMover(const Strided& tensor, int columns, bool is_line, const BoxLayout& box,
           const Moves& moves)
      : layout_(box),
        lookahead_(tensor, columns, is_line, sizeof(uint16_t)),
        data_(static_cast<uint16_t*>(tensor.data)),
        outer_(static_cast<int>(tensor.outer)),
        channel_(static_cast<int>(tensor.channel)),
        slice_(static_cast<int>(tensor.slice)),
        row_(static_cast<int>(tensor.row)),
        column_(static_cast<int>(tensor.column)),
        columns_(columns),
        moves_(moves),
        run_axis_(moves.run_axis(box)),
        items_(static_cast<int>(moves.items(box))),
        by_vector_(ceil_div(box.channels, moves.width)),
        by_unit_(box.packets * (moves.by_channels ? 1 : kPacketPixels / moves.width)),
        by_row_(box.rows) {
    std::array axes{PlaneAxis{Divider(box.slices), slice_, box.slice_pitch},
                    PlaneAxis{Divider(box.samples), outer_, box.sample_pitch},
                    PlaneAxis{Divider(box.channels), channel_, box.channel_pitch}};
    std::swap(axes.at(run_axis_), axes.back());
    low_ = axes[0];
    high_ = axes[1];
    run_ = axes[2];
  }

  // Columns that the tensor lacks become zeros. The caller awaits the copies.
  CONVKIT_DEVICE void load(const BoxPlace& place) const {
    if (moves_.by_channels) {
      with_constant(ChannelWidths{}, moves_.width, [&](auto width) CONVKIT_FLATTENED {
        load_channels<decltype(width)::value>(place);
      });
    } else if (moves_.width == 1) {
      load_singly(place);
    } else {
      with_constant(std::integer_sequence<int, 1, 2, 4>{}, moves_.width / 2,
                    [&](auto words)
                        CONVKIT_FLATTENED { load_words<decltype(words)::value>(place); });
    }
  }

  // One wavefront calls it.
  CONVKIT_DEVICE void prefetch(const BoxPlace& place) const {
    const int first = larger(place.first_column, 0);
    const int stop = smaller(place.first_column + place.packets * kPacketPixels, columns_);
    lookahead_.fetch(
        {place.samples, place.channels, place.slices, place.rows, {first, stop - first}});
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
  // Slices, samples or channels.
  struct PlaneAxis {
    Divider by_count;
    int stride;
    int pitch;
  };

  // One thread's turn.
  struct Item {
    uint16_t* first;
    SharedAddress address;
    int column;  // of the tensor
    int planes;  // along the run, from its first to the box's last
  };

  template <int kWidth>
  using Bits = std::conditional_t<kWidth == 1, uint16_t, Values<uint32_t, larger(kWidth / 2, 1)>>;

  // A pixel's channels, in whole registers.
  template <int kWidth>
  using Pixel = Values<uint32_t, larger(kWidth / 2, 1)>;

  CONVKIT_DEVICE bool has(int column) const { return is_within(column, columns_); }

  template <int kPixels, int kPlanes = kPlanesPerMove, bool kByChannels = false, class Visit>
  CONVKIT_DEVICE void for_items(const BoxPlace& place, const Visit& visit) const {
    const int corner = place.samples.first * outer_ + place.channels.first * channel_ +
                       place.slices.first * slice_ + place.rows.first * row_ +
                       place.first_column * column_;
    const int axis = kByChannels ? 2 : run_axis_;
    const int lows = axis == 0 ? place.channels.count : place.slices.count;
    const int highs = axis == 1 ? place.channels.count : place.samples.count;
    const int planes = axis == 0   ? place.slices.count
                       : axis == 1 ? place.samples.count
                                   : place.channels.count;
#pragma unroll 1
    for (int index = unhoisted(thread_index()); index < items_; index += workgroup_size()) {
      int rest = index;
      const int vector = kByChannels ? by_vector_.take_small_digit(rest) : 0;
      const int x = by_unit_.take_small_digit(rest) * kPixels;
      const int y = by_row_.take_small_digit(rest);
      const int low = low_.by_count.take_small_digit(rest);
      const int high = kByChannels ? rest : high_.by_count.take_small_digit(rest);
      const int plane = (kByChannels ? vector : rest) * kPlanes;
      if (both(both(both(x < place.packets * kPacketPixels, y < place.rows.count),
                    both(low < lows, high < highs)),
               plane < planes)) {
        visit(Item{
            data_ + (corner + plane * run_.stride + high * high_.stride + low * low_.stride +
                     y * row_ + x * column_),
            shared_start() +
                (kByChannels ? layout_.channel_offset(plane) : layout_.start + plane * run_.pitch) +
                high * high_.pitch + low * low_.pitch + y * layout_.row_pitch +
                x * static_cast<int>(sizeof(uint16_t)),
            place.first_column + x, planes - plane});
      }
    }
  }

  CONVKIT_DEVICE void load_singly(const BoxPlace& place) const {
    for_items<1>(place, [&](const Item& item) CONVKIT_FLATTENED {
      uint32_t values[kPlanesPerMove] = {};
      const int present = has(item.column) ? item.planes : 0;
      static_for<kPlanesPerMove>([&](int i) CONVKIT_FLATTENED {
        const uint16_t* const from = strided<uint16_t>(item.first, i, run_.stride);
        if (i < present) values[i] = load_word(from);
      });
      static_for<kPlanesPerMove>([&](int i) CONVKIT_FLATTENED {
        if (i < item.planes)
          shared_at<uint16_t>(item.address + i * run_.pitch) = static_cast<uint16_t>(values[i]);
      });
    });
  }

  template <int kWords>
  CONVKIT_DEVICE void load_words(const BoxPlace& place) const {
    for_items<2 * kWords>(place, [&](const Item& item) CONVKIT_FLATTENED {
      const bool present = has(item.column);
      static_for<kPlanesPerMove>([&](int i) CONVKIT_FLATTENED {
        const char* const from = strided<char>(item.first, i, run_.stride);
        if (i < item.planes) copy_words<kWords>(item.address + i * run_.pitch, from, present);
      });
    });
  }

  template <int kWidth>
  CONVKIT_DEVICE void store_pixels(const BoxPlace& place) const {
    for_items<kWidth>(place, [&](const Item& item) CONVKIT_FLATTENED {
      if (!has(item.column)) return;
      Bits<kWidth> values[kPlanesPerMove];
      static_for<kPlanesPerMove>([&](int i) CONVKIT_FLATTENED {
        values[i] =
            shared_at<Bits<kWidth>>(item.address + smaller(i, item.planes - 1) * run_.pitch);
      });
      static_for<kPlanesPerMove>([&](int i) CONVKIT_FLATTENED {
        Bits<kWidth>* const to = strided<Bits<kWidth>>(item.first, i, run_.stride);
        if (i < item.planes) store_to_global(to, values[i]);
      });
    });
  }

  template <int kWidth>
  CONVKIT_DEVICE void load_channels(const BoxPlace& place) const {
    for_items<kPacketPixels, kWidth, true>(place, [&](const Item& item) CONVKIT_FLATTENED {
      Pixel<kWidth> pixels[kPacketPixels] = {};
      static_for<kPacketPixels>([&](int i) CONVKIT_FLATTENED {
        const uint16_t* const from = strided<uint16_t>(item.first, i, column_);
        if (!has(item.column + i)) return;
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
        shared_at<Packet>(item.address + channel * layout_.channel_pitch) = packet;
      });
    });
  }

  template <int kWidth>
  CONVKIT_DEVICE void store_channels(const BoxPlace& place) const {
    for_items<kPacketPixels, kWidth, true>(place, [&](const Item& item) CONVKIT_FLATTENED {
      Packet packets[kWidth];
      static_for<kWidth>([&](int channel) CONVKIT_FLATTENED {
        packets[channel] = shared_at<Packet>(item.address + channel * layout_.channel_pitch);
      });
      static_for<kPacketPixels>([&](int i) CONVKIT_FLATTENED {
        Bits<kWidth> pixel;
        if constexpr (kWidth == 1) {
          pixel = static_cast<uint16_t>(packets[0].words[i / 2] >> i % 2 * kHalfBits);
        } else {
          static_for<kWidth / 2>([&](int pair) CONVKIT_FLATTENED {
            pixel.at[pair] = joined(packets[2 * pair].words[i / 2], i % 2,
                                    packets[2 * pair + 1].words[i / 2], i % 2);
          });
        }
        Bits<kWidth>* const to = strided<Bits<kWidth>>(item.first, i, column_);
        if (item.column + i < columns_) store_to_global(to, pixel);
      });
    });
  }

  BoxLayout layout_;
  BoxLookahead lookahead_;
  uint16_t* data_;
  int outer_;
  int channel_;
  int slice_;
  int row_;
  int column_;
  int columns_;
  Moves moves_;
  int run_axis_;
  int items_;
  Divider by_vector_;
  Divider by_unit_;
  Divider by_row_;
  PlaneAxis low_{};
  PlaneAxis high_{};
  PlaneAxis run_{};
};

}  // namespace convkit::gpu
