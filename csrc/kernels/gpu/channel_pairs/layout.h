// Sizes and layout, for the planner and the kernels.
//
// A cell is 2 x 2 results of one pair of channels: the eight columns of a product. A wavefront
// takes the four pairs of one octet, whose pixels are packets in shared memory. A dilated layer is
// a plain one on each of its lattices.
#pragma once

#include <algorithm>

#include "gpu/channel_pairs/algorithm.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {

constexpr int kOctet = kVectorBytes / sizeof(uint16_t);
constexpr int kOctetPairs = kOctet / 2;
constexpr int kCellSide = 2;

// A task is eight strips. Its products have two cells of each as their lines, and as their depth a
// term: 2 x 4 pixels of the cells' windows. The cells below one another share their loads.
constexpr int kStripCells = 4;
constexpr int kStripRows = kStripCells * kCellSide;
constexpr int kStripColumns = 2 * kCellSide;
constexpr int kTaskStrips = 8;
constexpr int kTermColumns = 4;
// The terms below one another whose taps may stay in registers.
using PassTerms = std::integer_sequence<int, 2, 3, 4, 5>;
constexpr int kPairsThreads = 384;
constexpr int kMostPairTurns = 32;  // a flag has a bit for each

// A weight gradient's products have a patch of 4 x 4 pixels of a window as their lines, and half
// the cells of a square as their depth. A wavefront keeps the sums of a few patches.
constexpr int kPatchSide = 4;
constexpr int kSquareSide = 8;
constexpr int kUnitPatches = 4;
constexpr int kPairGradientThreads = 512;
constexpr int kPatchSums = kPatchSide * kPatchSide * kOctet;  // of one pair

// The channels that one move may take.
using PairMoveWidths = std::integer_sequence<int, kOctet, kOctet / 2, 1>;

inline int pair_move_width(const Strided& tensor, int64_t channels) {
  const int64_t all = channels | tensor.outer | tensor.slice | tensor.row | tensor.column |
                      static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) / 2);
  return all % kOctet == 0 ? kOctet : all % (kOctet / 2) == 0 ? kOctet / 2 : 1;
}

// The part of a tensor that a box has.
struct PixelBox {
  int offset;
  int samples;
  int slices;
  int rows;
  int columns;
};

struct alignas(kVectorBytes) PairBox {
  PixelBox source;
  // Of the first result's window, seen from the first staged source.
  int front;
  int top;
  int left;
  PixelBox result;
};

// A box of one tensor in shared memory, with a row of zeros after each slice. The pitches are in
// bytes, and keep in different banks both the pixels of two cells and the octets of neighbouring
// pixels.
struct OctetPlanes {
  int slices;
  int rows;
  int columns;
  int row_pitch;
  int slice_pitch;
  int sample_pitch;
  int octet_pitch;
  int bytes;

  OctetPlanes(const ChannelPairs::Config& box, int deep, int down, int across)
      : slices(deep), rows(down), columns(across) {
    constexpr int kBanks = 8;  // of packets
    row_pitch = (round_up(columns + kCellSide, kStripColumns) - kCellSide) * kVectorBytes;
    slice_pitch = (rows + 1) * row_pitch;
    sample_pitch = slices * slice_pitch;
    octet_pitch = round_up(box.samples * sample_pitch, kBanks * kVectorBytes) +
                  ceil_div(kBanks, box.octets) % kBanks * kVectorBytes;
    bytes = box.octets * octet_pitch;
  }
};

// Shared memory holds a packet of zeros, a flag and one for each octet, the box of each turn, the
// filters, and the slots. Results take the place of their sources, and so do a weight gradient's
// sums at the end.
struct PairsLayout {
  static constexpr int kMostOctets = 8;
  static constexpr int kFlag = kVectorBytes;
  static constexpr int kOctetFlags = 2 * kVectorBytes;
  static constexpr int kHeadBytes = kOctetFlags + kMostOctets * sizeof(uint32_t);

  ChannelPairs::Config box;
  OctetPlanes source;
  OctetPlanes result;
  // The terms or patches of a cell's window.
  int down;
  int across;
  int pass_terms = 0;
  int shares;  // the wavefronts of one octet: tasks, or units of patches
  // An octet's filter is its bias, and then slices of packets within a border of zeros.
  int filters;
  int filter_row_pitch = 0;
  int filter_slice_pitch = 0;
  int filter_pitch = 0;
  int first_slot;
  int slot_bytes;
  int bytes;
  int64_t boxes;  // of one block of channels

  PairsLayout(const Problem& problem, const ChannelPairs::Config& config)
      : box(config),
        source(box, most_read(problem, problem.geometry.z, box.slices),
               most_read(problem, problem.geometry.y, box.rows),
               most_read(problem, problem.geometry.x, box.columns)),
        result(box, box.slices, box.rows, box.columns),
        boxes(ceil_div(problem.geometry.batch, box.samples) *
              boxes_along(problem, problem.geometry.z, box.slices) *
              boxes_along(problem, problem.geometry.y, box.rows) *
              boxes_along(problem, problem.geometry.x, box.columns)) {
    const Geometry& geometry = problem.geometry;
    const auto slices = static_cast<int>(geometry.z.kernel);
    const auto window_rows = static_cast<int>(geometry.y.kernel) + kCellSide - 1;
    const auto window_columns = static_cast<int>(geometry.x.kernel) + kCellSide - 1;
    filters = first_slot = kHeadBytes + box.turns * static_cast<int>(sizeof(PairBox));
    if (problem.result == Role::kWeight) {
      down = ceil_div(window_rows, kPatchSide);
      across = ceil_div(window_columns, kPatchSide);
      const int patches = slices * down * across;
      shares = ceil_div(patches, kUnitPatches);
      slot_bytes = source.bytes + result.bytes;
      const int sums = box.octets * kOctetPairs * patches * kPatchSums;
      bytes = first_slot + larger(box.slots * slot_bytes, sums * static_cast<int>(sizeof(float)));
      return;
    }
    const int terms = ceil_div(window_rows, kCellSide);
    apply_values(PassTerms{}, [&](auto... counts) {
      pass_terms =
          larger(static_cast<int>(even_piece(terms, std::max({counts...}))), std::min({counts...}));
    });
    down = round_up(terms, pass_terms);
    across = ceil_div(window_columns, kTermColumns);
    shares = ceil_div(strips(), kTaskStrips);
    filter_row_pitch = (across * kTermColumns + kCellSide) * kVectorBytes;
    filter_slice_pitch = (down * kCellSide + 1) * filter_row_pitch;
    filter_pitch = kVectorBytes + slices * filter_slice_pitch;
    first_slot += box.octets * filter_pitch;
    slot_bytes = larger(source.bytes, result.bytes);
    bytes = first_slot + box.slots * slot_bytes;
  }

  // Of the lattice that has most.
  static int64_t lattice_results(const Problem& problem, const Axis& axis) {
    return ceil_div(problem.target_size(axis), lattice_step(axis));
  }
  static int64_t lattice_step(const Axis& axis) { return axis.kernel == 1 ? 1 : axis.dilation; }
  static int64_t lattices(const Problem& problem, const Axis& axis) {
    return smaller(lattice_step(axis), problem.target_size(axis));
  }
  static int64_t boxes_along(const Problem& problem, const Axis& axis, int side) {
    return lattices(problem, axis) * ceil_div(lattice_results(problem, axis), side);
  }

  CONVKIT_INLINE int strips() const {
    return box.samples * box.slices * (box.rows / kStripRows) * (box.columns / kStripColumns);
  }
  CONVKIT_INLINE int wavefronts() const { return box.octets * shares; }
  int64_t splits() const { return ceil_div(boxes, box.turns); }
  int64_t channel_blocks(const Geometry& geometry) const {
    return ceil_div(geometry.groups, box.octets * kOctet);
  }
  PartialSums partial_sums(const Problem& problem, char* workspace) const {
    return PartialSums::of_all_taps(workspace, with_stacked_slices(problem).geometry, splits());
  }

 private:
  static int most_read(const Problem& problem, const Axis& axis, int side) {
    return static_cast<int>(smaller(smaller(lattice_results(problem, axis), side) + axis.kernel - 1,
                                    ceil_div(problem.source_size(axis), lattice_step(axis))));
  }
};

}  // namespace convkit::gpu
