// An image tensor read as a matrix, without building it. One side of the matrix runs over pixels
// (sample, y, x) and the other over features (channel, y tap, x tap); an entry lies at the sum of
// the two sides' coordinates, and is zero outside the image.
#pragma once

#include "gpu/divider.h"
#include "gpu/gemm.h"

namespace convkit::gpu {

struct alignas(kPlaceBytes) Place {
  static constexpr int kNowhere = -2 * kMaxGridExtent;

  int64_t offset;
  int y;
  int x;
};

struct Image {
  char* data;  // of one group
  int64_t row;
  int64_t column;
  int height;
  int width;

  CONVKIT_DEVICE bool has_row(int y) const {
    return static_cast<unsigned>(y) < static_cast<unsigned>(height);
  }
  CONVKIT_DEVICE bool has_column(int x) const {
    return static_cast<unsigned>(x) < static_cast<unsigned>(width);
  }
  CONVKIT_DEVICE bool has(const Place& a, const Place& b) const {
    return has_row(a.y + b.y) && has_column(a.x + b.x);
  }
};

inline Image image_of(const Strided& tensor, int64_t height, int64_t width) {
  return {static_cast<char*>(tensor.data), tensor.row, tensor.column, static_cast<int>(height),
          static_cast<int>(width)};
}

// What one of an index's digits adds to a coordinate.
struct Digit {
  int count;
  int step;
  int origin;
};

// One side of the matrix. The depth side counts packets, which run along planes or along x.
struct Side {
  struct Digits {
    int plane;  // a sample or a channel
    int y;
    int x;
  };

  int planes;
  int64_t plane_stride;
  Digit y;
  Digit x;
  bool planes_first;  // planes are the fastest digit; else the slowest
  int packet_planes = 1;
  int packet_columns = 1;
  Divider by_plane{};
  Divider by_y{};
  Divider by_x{};

  // Call after the counts are set.
  CONVKIT_INLINE void prepare() {
    by_plane = Divider(ceil_div(planes, packet_planes));
    by_y = Divider(y.count);
    by_x = Divider(ceil_div(x.count, packet_columns));
  }

  CONVKIT_INLINE int size() const {
    return y.count * x.count == 0
               ? 0
               : static_cast<int>(by_plane.divisor * by_y.divisor * by_x.divisor);
  }

  CONVKIT_DEVICE Digits digits(int index) const {
    const int first_plane = planes_first ? by_plane.take_digit(index) : 0;
    const int column = by_x.take_digit(index);
    const int row = by_y.take_digit(index);
    // An index past the end shows as a plane past the end.
    const int plane =
        planes_first ? (index == 0 ? first_plane : static_cast<int>(by_plane.divisor)) : index;
    return {plane * packet_planes, row, column * packet_columns};
  }

  CONVKIT_DEVICE Place place(const Image& image, const Digits& at) const {
    const int row = y.origin + at.y * y.step;
    const int column = x.origin + at.x * x.step;
    return {at.plane * plane_stride + row * image.row + column * image.column,
            at.plane < planes ? row : Place::kNowhere, column};
  }

  // How many elements of the packet at `at` exist.
  CONVKIT_DEVICE int packet_size(const Digits& at) const {
    return packet_columns > 1 ? smaller(x.count - at.x, packet_columns)
                              : smaller(planes - at.plane, packet_planes);
  }

  // The whole workgroup fills table[0 .. count) from index `first` on.
  CONVKIT_DEVICE void tabulate(const Image& image, int first, int count, Place* table) const {
    for (int i = thread_index(); i < count; i += workgroup_size())
      table[i] = place(image, digits(first + i));
  }
};

// How a tile of the matrix is best fetched.
enum class Access : int {
  kPackets,     // a packet is contiguous, aligned, and all inside or all outside the image
  kTransposed,  // the same holds for neighbouring rows instead
  kAlongRows,   // element by element; neighbouring lanes take neighbouring rows
  kAlongDepth,  // element by element; neighbouring lanes take neighbouring packets
};

// Whether every `packet`-th channel of every pixel starts an aligned run of channels.
inline bool has_channel_packets(const Strided& tensor, int64_t channels, DType dtype) {
  const int packet = kVectorBytes / element_bytes(dtype);
  return tensor.channel == 1 && reinterpret_cast<uintptr_t>(tensor.data) % kVectorBytes == 0 &&
         (channels | tensor.outer | tensor.row | tensor.column) % packet == 0;
}

// The same for the columns of every row.
inline bool has_column_packets(const Strided& tensor, int64_t width, DType dtype) {
  return has_channel_packets({tensor.data, tensor.outer, tensor.column, tensor.row, tensor.channel},
                             width, dtype);
}

template <class Element>
struct PatchLoader {
  static constexpr int kSize = kPacketSize<Element>;
  using Bits = std::conditional_t<sizeof(Element) == sizeof(uint32_t), uint32_t, uint16_t>;

  const Image& image;
  const Side& depth;
  const Place* rows;  // in shared memory
  int tile_rows;
  Access access;
  int first_step;
  int64_t group_offset;
  int thread;  // two operands number their threads differently, so that idle ones differ

  CONVKIT_DEVICE void load(int step, const OperandTile& tile) const {
    const int row_step = workgroup_size() / kPacketsPerStep;
    // Workgroup sizes are powers of two.
    const bool along_rows = access == Access::kAlongRows;
    const int packet = along_rows ? thread >> exponent_of(row_step) : thread % kPacketsPerStep;
    const int first_row = along_rows ? thread & (row_step - 1) : thread / kPacketsPerStep;
    const Side::Digits digits = depth.digits((first_step + step) * kPacketsPerStep + packet);
    const Place at = depth.place(image, digits);
    const Bits* origin = reinterpret_cast<const Bits*>(image.data) + group_offset + at.offset;
    if (access == Access::kPackets) {
#pragma unroll 4
      for (int row = first_row; row < tile_rows; row += row_step) {
        const Place place = rows[row];
        const bool present = image.has(place, at);
        copy_packet(&tile.at(row, packet),
                    present ? origin + place.offset : static_cast<const void*>(image.data),
                    present);
      }
      return;
    }
    const Walk walk{at, origin, depth.packet_size(digits),
                    depth.packet_columns > 1 ? depth.x.step : 0,
                    static_cast<int>(depth.packet_columns > 1 ? depth.x.step * image.column
                                                              : depth.plane_stride)};
    if (access == Access::kTransposed) {
      for (int row = first_row * kSize; row < tile_rows; row += row_step * kSize)
        transpose(walk, row, packet, tile);
    } else {
      for (int row = first_row; row < tile_rows; row += kRowsInFlight * row_step)
        gather(walk, row, row_step, packet, tile);
    }
  }

 private:
  static constexpr int kRowsInFlight = 4;

  // The elements of one packet.
  struct Walk {
    Place at;
    const Bits* origin;
    int count;
    int x_step;
    int stride;
  };

  // A bit for each element of the packet that lies in the image.
  CONVKIT_DEVICE unsigned present(const Walk& walk, const Place& row) const {
    if (!image.has_row(row.y + walk.at.y)) return 0;
    const unsigned all = (1U << walk.count) - 1;
    const int x = row.x + walk.at.x;
    if (walk.x_step == 0) return image.has_column(x) ? all : 0;
    unsigned bits = 0;
    static_for<kSize>([&](int i) CONVKIT_FLATTENED {
      bits |= image.has_column(x + i * walk.x_step) ? 1U << i : 0;
    });
    return bits & all;
  }

  CONVKIT_DEVICE void gather(const Walk& walk, int first_row, int row_step, int packet,
                             const OperandTile& tile) const {
    uint32_t values[kRowsInFlight][kSize] = {};
    static_for<kRowsInFlight>([&](int r) CONVKIT_FLATTENED {
      const int row = first_row + r * row_step;
      if (row >= tile_rows) return;
      const Place place = rows[row];
      const unsigned bits = present(walk, place);
      const Bits* first = walk.origin + place.offset;
      static_for<kSize>([&](int i) CONVKIT_FLATTENED {
        if ((bits >> i & 1U) != 0) values[r][i] = load_global(first + i * walk.stride);
      });
    });
    static_for<kRowsInFlight>([&](int r) CONVKIT_FLATTENED {
      const int row = first_row + r * row_step;
      if (row >= tile_rows) return;
      Packet packed;
      static_for<kPacketSize<uint32_t>>([&](int word) CONVKIT_FLATTENED {
        if constexpr (sizeof(Bits) == sizeof(uint32_t)) {
          packed.words[word] = values[r][word];
        } else {
          packed.words[word] = values[r][2 * word] | values[r][2 * word + 1] << 16;
        }
      });
      tile.at(row, packet) = packed;
    });
  }

  CONVKIT_DEVICE void transpose(const Walk& walk, int first_row, int packet,
                                const OperandTile& tile) const {
    const Place place = rows[first_row];
    const unsigned bits = present(walk, place);
    Packet loaded[kSize] = {};
    static_for<kSize>([&](int i) CONVKIT_FLATTENED {
      if ((bits >> i & 1U) != 0)
        loaded[i] = *reinterpret_cast<const Packet*>(walk.origin + place.offset + i * walk.stride);
    });
    static_for<kSize>([&](int r) CONVKIT_FLATTENED {
      Packet packed;
      static_for<kPacketSize<uint32_t>>([&](int word) CONVKIT_FLATTENED {
        if constexpr (sizeof(Bits) == sizeof(uint32_t)) {
          packed.words[word] = loaded[word].words[r];
        } else {
          const auto pair =
              swap_middle(loaded[2 * word].words[r / 2], loaded[2 * word + 1].words[r / 2]);
          packed.words[word] = r % 2 == 0 ? pair.first : pair.second;
        }
      });
      tile.at(first_row + r, packet) = packed;
    });
  }
};

}  // namespace convkit::gpu
