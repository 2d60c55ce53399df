// Fetches the tiles of a patch matrix, one step of its depth at a time.
#pragma once

#include "core/repack.h"
#include "gpu/implicit_gemm/patch_matrix.h"
#include "gpu/shared/gemm.h"

namespace convkit::gpu {

enum class Access : int {
  kPackets,     // a packet is contiguous, aligned, and all inside or all outside the image
  kRowPackets,  // the same holds for neighbouring rows instead
  // Element by element, with neighbouring lanes on neighbouring rows or packets.
  kWholeAlongRows,  // no packet is cut short
  kAlongRows,
  kAlongDepth,
};

struct Gather {
  Image image;
  Access access;
  int x_step;  // between the elements of a packet
  int stride;

  static Gather of(const Image& image, const Side& depth, Access access) {
    const bool along_x = depth.packet_columns > 1;
    const uint32_t stride =
        along_x ? depth.x.step * image.column : static_cast<uint32_t>(depth.plane_stride);
    return {image, access, along_x ? depth.x.step : 0, static_cast<int>(stride)};
  }
};

// Transposing packets of rows deals them out over the tile, which keeps both the loads and the
// stores dense. This is where `row` ends up.
template <class Element, int kRows>
CONVKIT_DEVICE int dealt_position(unsigned row) {
  constexpr int kSize = kPacketSize<Element>;
  return static_cast<int>(row % kSize * (kRows / kSize) + row / kSize);
}

// `Modes` lists the accesses that the kernel needs. With kDepthRows, packets of rows are copied as
// they are.
template <class Element, int kRows, class Modes, bool kDepthRows = false>
struct PatchLoader {
  static constexpr int kSize = kPacketSize<Element>;
  using Bits = std::conditional_t<sizeof(Element) == sizeof(uint32_t), uint32_t, uint16_t>;

  const Gather& gather;
  const Side& depth;
  const Bits* origin;
  const Place* rows;  // in shared memory, like the two windows
  Place* windows;
  int first_packet;
  int first_plane;
  int first_thread;  // of those that fill the windows

  // Window 0 must be filled before the barrier that precedes the first load.
  CONVKIT_DEVICE void fill_window(int window) const {
    const int packet = thread_index() - first_thread;
    if (packet < 0 || packet >= kWindowPackets) return;
    windows[window % 2 * kWindowPackets + packet] = depth.place(
        gather.image, depth.digits(first_packet + window * kWindowPackets + packet), first_plane);
  }

  // Loads this operand's tile and that of `other`, both from packets of rows. Their loads are in
  // flight together.
  template <class Other>
  CONVKIT_DEVICE void transpose_with(const Other& other, int step, const OperandTile& tile,
                                     const OperandTile& other_tile) const {
    Packet loaded[kSize] = {};
    Packet other_loaded[kSize] = {};
    fetch_row_packets(packets_of(step), loaded);
    other.fetch_row_packets(other.packets_of(step), other_loaded);
    store_transposed(loaded, tile);
    other.store_transposed(other_loaded, other_tile);
  }

  CONVKIT_DEVICE void load(int step, const OperandTile& tile) const {
    const Place* packets = packets_of(step);
    if constexpr (kDepthRows) {
      copy_depth_rows(packets, tile);
    } else {
      with_constant(Modes{}, static_cast<int>(gather.access), [&](auto mode) CONVKIT_FLATTENED {
        constexpr auto kAccess = static_cast<Access>(decltype(mode)::value);
        if constexpr (kAccess == Access::kPackets) {
          copy_packets(packets, tile);
        } else if constexpr (kAccess == Access::kRowPackets) {
          transpose(packets, tile);
        } else {
          gather_elements<kAccess>(packets, tile);
        }
      });
    }
  }

  // As with kDepthRows.
  CONVKIT_DEVICE void load_by_depth(int step, const OperandTile& tile) const {
    copy_depth_rows(packets_of(step), tile);
  }

 private:
  template <class, int, class, bool>
  friend struct PatchLoader;

  // Call once for each step, as it also fills the next window.
  CONVKIT_DEVICE const Place* packets_of(unsigned step) const {
    if (step % kStepsPerWindow == 0) fill_window(static_cast<int>(step / kStepsPerWindow) + 1);
    return windows + step % (2 * kStepsPerWindow) * kPacketsPerStep;
  }

  static constexpr int kPacketsEach = ceil_div(kRows, kRowStep);
  CONVKIT_DEVICE static unsigned thread() { return threadIdx.x; }

  // The elements of one packet of one row.
  struct Walk {
    const Bits* first;
    int x;
    int count;
  };

  CONVKIT_DEVICE Walk walk(const Place& row, const Place& packet) const {
    return {entry(origin, row, packet), row.x + packet.x,
            gather.image.has_row(row.y + packet.y) ? packet.count : 0};
  }
  CONVKIT_DEVICE bool has(const Walk& walk, int i) const {
    return both(i < walk.count, gather.image.has_column(walk.x + i * gather.x_step));
  }

  CONVKIT_DEVICE void copy_packets(const Place* packets, const OperandTile& tile) const {
    const int row = thread() / kPacketsPerStep;
    if (kRows < kRowStep && row >= kRows) return;
    const Place packet = packets[thread() % kPacketsPerStep];
    Place places[kPacketsEach];
    static_for<kPacketsEach>([&](int i)
                                 CONVKIT_FLATTENED { places[i] = rows[row + i * kRowStep]; });
    Packet* const to = &tile.at(row, thread() % kPacketsPerStep);
    static_for<kPacketsEach>([&](int i) CONVKIT_FLATTENED {
      copy_packet(to + i * kGemmThreads, entry(origin, places[i], packet),
                  gather.image.has(places[i], packet));
    });
  }

  CONVKIT_DEVICE void copy_depth_rows(const Place* packets, const OperandTile& tile) const {
    constexpr int kGroups = kRows / kSize;
    constexpr int kTerms = kPacketsPerStep * kSize;
    const int group = thread() % kGroups;
    const int term = thread() / kGroups * kPacketsEach;
    const Walk terms = walk(rows[group * kSize], packets[term / kSize]);
    static_for<kPacketsEach>([&](int i) CONVKIT_FLATTENED {
      copy_packet(&tile.at(group / kPacketsPerStep * kTerms + term + i, group % kPacketsPerStep),
                  terms.first + (term % kSize + i) * gather.stride, has(terms, term % kSize + i));
    });
  }

  CONVKIT_DEVICE void transpose(const Place* packets, const OperandTile& tile) const {
    Packet loaded[kSize] = {};
    fetch_row_packets(packets, loaded);
    store_transposed(loaded, tile);
  }

  CONVKIT_DEVICE void fetch_row_packets(const Place* packets, Packet (&loaded)[kSize]) const {
    constexpr int kGroups = kRows / kSize;
    if (thread() >= kGroups * kPacketsPerStep) return;
    const Walk terms = walk(rows[thread() % kGroups * kSize], packets[thread() / kGroups]);
    static_for<kSize>([&](int i) CONVKIT_FLATTENED {
      if (has(terms, i))
        loaded[i] = *reinterpret_cast<const Packet*>(terms.first + i * gather.stride);
    });
  }

  CONVKIT_DEVICE void store_transposed(const Packet (&loaded)[kSize],
                                       const OperandTile& tile) const {
    constexpr int kGroups = kRows / kSize;
    const int group = thread() % kGroups;
    const int packet = thread() / kGroups;
    if (packet >= kPacketsPerStep) return;
    static_for<kSize>([&](int row) CONVKIT_FLATTENED {
      Packet packed;
      static_for<kPacketSize<uint32_t>>([&](int word) CONVKIT_FLATTENED {
        if constexpr (sizeof(Bits) == sizeof(uint32_t)) {
          packed.words[word] = loaded[word].words[row];
        } else {
          const auto pair =
              swap_middle(loaded[2 * word].words[row / 2], loaded[2 * word + 1].words[row / 2]);
          packed.words[word] = row % 2 == 0 ? pair.first : pair.second;
        }
      });
      tile.at(row * kGroups + group, packet) = packed;
    });
  }

  // All loads are issued before the first is used.
  template <Access kAccess>
  CONVKIT_DEVICE void gather_elements(const Place* packets, const OperandTile& tile) const {
    constexpr bool kAlongDepth = kAccess == Access::kAlongDepth;
    if (kRows < kRowStep && thread() >= kRows * kPacketsPerStep) return;
    const auto row_of = [](int i) CONVKIT_FLATTENED -> int {
      return kAlongDepth ? thread() / kPacketsPerStep + i * kRowStep : thread() % kRows;
    };
    const auto packet_of = [](int i) CONVKIT_FLATTENED -> int {
      return kAlongDepth ? thread() % kPacketsPerStep : thread() / kRows * kPacketsEach + i;
    };
    uint32_t values[kPacketsEach][kSize] = {};
    static_for<kPacketsEach>([&](int i) CONVKIT_FLATTENED {
      const Place row = rows[row_of(i)];
      const Place packet = packets[packet_of(i)];
      const Walk elements = walk(row, packet);
      const bool is_inside = gather.image.has(row, packet);
      static_for<kSize>([&](int j) CONVKIT_FLATTENED {
        const Bits* const element = elements.first + j * gather.stride;
        if (kAccess == Access::kWholeAlongRows ? is_inside : has(elements, j))
          values[i][j] = load_global(element);
      });
    });
    static_for<kPacketsEach>([&](int i) CONVKIT_FLATTENED {
      Packet packed;
      static_for<kPacketSize<uint32_t>>([&](int word) CONVKIT_FLATTENED {
        if constexpr (sizeof(Bits) == sizeof(uint32_t)) {
          packed.words[word] = values[i][word];
        } else {
          packed.words[word] = values[i][2 * word] + (values[i][2 * word + 1] << 16);
        }
      });
      tile.at(row_of(i), packet_of(i)) = packed;
    });
  }
};

template <Access... kAccesses>
using Accesses = std::integer_sequence<int, static_cast<int>(kAccesses)...>;

}  // namespace convkit::gpu
