// An image tensor read as a matrix, without building it. One side of the matrix runs over pixels
// (sample, y, x) and the other over features (channel, y tap, x tap); an entry lies at the sum of
// the two sides' coordinates, and is zero outside the image.
#pragma once

#include "gpu/device/platform.h"
#include "gpu/implicit_gemm/products.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {

// What one side of the matrix adds to an entry's position. Offsets count elements from a
// workgroup's first sample; the planner sees that those of real entries fit 31 bits.
struct alignas(kPlaceBytes) Place {
  static constexpr int kNowhere = -2 * kMaxGridExtent;

  uint32_t offset;
  int y;
  int x;
  int count;  // of a packet: how many of its elements exist
};

template <class Element>
CONVKIT_DEVICE Element* entry(Element* origin, const Place& a, const Place& b) {
  return origin + static_cast<int>(a.offset + b.offset);
}

struct Image {
  void* data;
  uint32_t row;
  uint32_t column;
  int height;
  int width;

  CONVKIT_DEVICE bool has_row(int y) const {
    return static_cast<unsigned>(y) < static_cast<unsigned>(height);
  }
  CONVKIT_DEVICE bool has_column(int x) const {
    return static_cast<unsigned>(x) < static_cast<unsigned>(width);
  }
  CONVKIT_DEVICE bool has(const Place& a, const Place& b) const {
    return both(has_row(a.y + b.y), has_column(a.x + b.x));
  }
};

inline Image image_of(const Strided& tensor, int64_t height, int64_t width) {
  return {tensor.data, static_cast<uint32_t>(tensor.row), static_cast<uint32_t>(tensor.column),
          static_cast<int>(height), static_cast<int>(width)};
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
  Divider by_plane;
  Divider by_y;
  Divider by_x;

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

  // Planes count from `first_plane`.
  CONVKIT_DEVICE Place place(const Image& image, const Digits& at, int first_plane = 0) const {
    const int row = y.origin + at.y * y.step;
    const int column = x.origin + at.x * x.step;
    return {(at.plane - first_plane) * static_cast<uint32_t>(plane_stride) + row * image.row +
                column * image.column,
            at.plane < planes && at.y < y.count && at.x < x.count ? row : Place::kNowhere, column,
            packet_columns > 1 ? smaller(x.count - at.x, packet_columns)
                               : smaller(planes - at.plane, packet_planes)};
  }
};

// Whether every `packet`-th channel of every pixel starts an aligned run of channels.
inline bool has_channel_packets(const Strided& tensor, int64_t channels, DType dtype) {
  const int packet = packet_size(dtype);
  return channels % packet == 0 && has_channel_vectors(tensor, dtype, packet);
}

// The same for the columns of every row.
inline bool has_column_packets(const Strided& tensor, int64_t width, DType dtype) {
  return has_channel_packets({tensor.data, tensor.outer, tensor.column, tensor.row, tensor.channel},
                             width, dtype);
}

}  // namespace convkit::gpu
