// Where a workgroup's boxes lie, and their moves. Only pixels of the image are staged: a load from
// any other place is sent to zeros. The planner sees that offsets fit 32 bits.
#pragma once

#include "gpu/channel_pairs/layout.h"
#include "gpu/device/blocks.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/source_order.h"

namespace convkit::gpu {

void launch_pair_gradient(const Problem& problem, const PairsLayout& layout, char* workspace,
                          const Queue& queue);

struct LatticeAxis {
  struct Part {
    int first_result;
    int results;
    int first_source;
    int sources;
    int origin;
  };

  Divider by_step;
  Divider by_lattice;
  Divider by_box;
  int side;
  int taps;
  int padding;
  int sources;
  int results;

  LatticeAxis(const Problem& problem, const Axis& axis, int box_side)
      : by_step(PairsLayout::lattice_step(axis)),
        by_lattice(PairsLayout::lattices(problem, axis)),
        by_box(ceil_div(PairsLayout::lattice_results(problem, axis), box_side)),
        side(box_side),
        taps(static_cast<int>(axis.kernel)),
        padding(static_cast<int>(source_padding(problem, axis))),
        sources(static_cast<int>(problem.source_size(axis))),
        results(static_cast<int>(problem.target_size(axis))) {}

  CONVKIT_DEVICE Part take_part(int& index) const {
    const auto step = static_cast<int>(by_step.divisor);
    if (step == 1) {
      const int first = by_box.take_digit(index) * side;
      const int count = smaller(side, results - first);
      const int start = larger(first - padding, 0);
      return {first, count, start,
              larger(smaller(first - padding + count + taps - 1, sources) - start, 0),
              first - padding - start};
    }
    int first = by_lattice.take_digit(index);
    first += by_box.take_digit(index) * side * step;
    const int count = smaller(side, by_step.multiples_below(results - first));
    const int skipped = by_step.multiples_below(padding - first);
    const int start = first - padding + skipped * step;
    return {first, count, start,
            clamped(count + taps - 1 - skipped, 0, by_step.multiples_below(sources - start)),
            -skipped};
  }
};

// A thread takes a few channels of one column, row after row.
struct OctetMoves {
  Strided tensor;
  OctetPlanes planes;
  int channels;
  int width;
  int slice_step;
  int row_step;
  int column_step;
  Divider by_piece;
  Divider by_column;
  Divider by_slice;

  OctetMoves(const Geometry& geometry, const Strided& of, const OctetPlanes& staged, int octets)
      : tensor(of),
        planes(staged),
        channels(static_cast<int>(geometry.groups)),
        width(pair_move_width(of, channels)),
        slice_step(static_cast<int>(of.slice * PairsLayout::lattice_step(geometry.z))),
        row_step(static_cast<int>(of.row * PairsLayout::lattice_step(geometry.y))),
        column_step(static_cast<int>(of.column * PairsLayout::lattice_step(geometry.x))),
        by_piece(octets * kOctet / width),
        by_column(staged.columns),
        by_slice(staged.slices) {}

  // Without sources, a first one may lie anywhere; so this wraps round.
  CONVKIT_DEVICE int offset_of(unsigned sample, unsigned z, unsigned y, unsigned x) const {
    const auto step = [](int64_t stride)
                          CONVKIT_FLATTENED { return static_cast<unsigned>(stride); };
    return static_cast<int>(sample * step(tensor.outer) + z * step(tensor.slice) +
                            y * step(tensor.row) + x * step(tensor.column));
  }

  // Calls visit(address in shared memory, offset of the pixel, channel of the box) for the first
  // row of each of this thread's columns.
  template <class Visit>
  CONVKIT_DEVICE void for_columns(const PixelBox& box, SharedAddress start,
                                  const Visit& visit) const {
    const auto items =
        static_cast<int>(by_piece.divisor) * planes.columns * planes.slices * box.samples;
#pragma unroll 1
    for (int item = unhoisted(thread_index()); item < items; item += workgroup_size()) {
      int sample = item;
      const unsigned channel = by_piece.take_small_digit(sample) * width;
      const int column = by_column.take_small_digit(sample);
      const int slice = by_slice.take_small_digit(sample);
      if (column >= box.columns || slice >= box.slices) continue;
      visit(start + channel / kOctet * planes.octet_pitch + channel % kOctet * 2 +
                sample * planes.sample_pitch + slice * planes.slice_pitch + column * kVectorBytes,
            box.offset + sample * static_cast<int>(tensor.outer) + slice * slice_step +
                column * column_step,
            static_cast<int>(channel));
    }
  }

  // Channels beyond the last are zeros.
  CONVKIT_DEVICE void load(const PixelBox box, int first_channel, SharedAddress start) const {
    for_columns(box, start, [&](SharedAddress to, int offset, int channel) CONVKIT_FLATTENED {
      const bool exists = first_channel + channel < channels;
      const uint16_t* const top = static_cast<const uint16_t*>(tensor.data) + offset +
                                  (exists ? first_channel + channel : 0);
      with_constant(PairMoveWidths{}, width, [&](auto count) CONVKIT_FLATTENED {
        constexpr int kWidth = decltype(count)::value;
        const uint16_t* from = top;
#pragma unroll 4
        for (int row = 0; row < box.rows; ++row, to += planes.row_pitch, from += row_step) {
          if constexpr (kWidth == 1) {
            shared_at<uint16_t>(to) = exists ? load_global(from) : uint16_t{0};
          } else {
            copy_words<kWidth / 2>(to, from, exists);
          }
        }
        shared_at<Values<uint16_t, kWidth>>(to) = {};
      });
    });
  }

  CONVKIT_DEVICE void store(const PixelBox box, int first_channel, SharedAddress start) const {
    for_columns(box, start, [&](SharedAddress from, int offset, int channel) CONVKIT_FLATTENED {
      if (first_channel + channel >= channels) return;
      uint16_t* to = static_cast<uint16_t*>(tensor.data) + offset + first_channel + channel;
      with_constant(PairMoveWidths{}, width, [&](auto count) CONVKIT_FLATTENED {
        constexpr int kWidth = decltype(count)::value;
        using Piece =
            std::conditional_t<kWidth == 1, uint16_t, Values<uint32_t, larger(kWidth / 2, 1)>>;
#pragma unroll 4
        for (int row = 0; row < box.rows; ++row, from += planes.row_pitch, to += row_step) {
          const Piece piece = shared_at<Piece>(from);
          store_to_global(reinterpret_cast<Piece*>(to), piece);
        }
      });
    });
  }

  // Puts zeros for the non-finite values of a staged box, and notes their channels in the flags of
  // the octets.
  template <class Element>
  CONVKIT_DEVICE void screen(const PixelBox& box, SharedAddress start) const {
    for_columns(box, start, [&](SharedAddress top, int /*offset*/, int first) CONVKIT_FLATTENED {
      unsigned found = 0;
#pragma unroll 1
      for (int row = 0; row < box.rows; ++row) {
#pragma unroll 1
        for (int i = 0; i < width; ++i) {
          Element& value = (&shared_at<Element>(top + row * planes.row_pitch))[i];
          if (is_finite(widen(value))) continue;
          value.bits = 0;
          found |= 1U << (first % kOctet + i);
        }
      }
      if (found != 0)
        atomicOr(&shared_at<unsigned>(shared_start() + PairsLayout::kOctetFlags) + first / kOctet,
                 found);
    });
  }
};

struct PairsJob {
  PairsLayout layout;
  LatticeAxis z;
  LatticeAxis y;
  LatticeAxis x;
  OctetMoves source;
  OctetMoves result;
  int batch;
  int boxes;
  Divider by_block;
  Divider by_octet;

  PairsJob(const Problem& problem, const PairsLayout& of)
      : layout(of),
        z(problem, problem.geometry.z, of.box.slices),
        y(problem, problem.geometry.y, of.box.rows),
        x(problem, problem.geometry.x, of.box.columns),
        source(problem.geometry, problem.source(), of.source, of.box.octets),
        result(problem.geometry, problem.target(), of.result, of.box.octets),
        batch(static_cast<int>(problem.geometry.batch)),
        boxes(static_cast<int>(of.boxes)),
        by_block(of.channel_blocks(problem.geometry)),
        by_octet(of.box.octets) {}

  CONVKIT_DEVICE PairBox box_at(int index) const {
    const LatticeAxis::Part across = x.take_part(index);
    const LatticeAxis::Part down = y.take_part(index);
    const LatticeAxis::Part deep = z.take_part(index);
    const int sample = index * layout.box.samples;
    const int samples = smaller(layout.box.samples, batch - sample);
    return {{source.offset_of(sample, deep.first_source, down.first_source, across.first_source),
             samples, down.sources > 0 ? deep.sources : 0, down.sources, across.sources},
            deep.origin,
            down.origin,
            across.origin,
            {result.offset_of(sample, deep.first_result, down.first_result, across.first_result),
             samples, deep.results, down.results, across.results}};
  }

  CONVKIT_DEVICE SharedAddress slot(int turn) const {
    return shared_start() + layout.first_slot + (turn & (layout.box.slots - 1)) * layout.slot_bytes;
  }

  CONVKIT_DEVICE static unsigned& flag() {
    return shared_at<unsigned>(shared_start() + PairsLayout::kFlag);
  }

  CONVKIT_DEVICE static PairBox& box_of(int turn) {
    return (&shared_at<PairBox>(shared_start() + PairsLayout::kHeadBytes))[turn];
  }

  // Clears the head and places the boxes. Returns their count.
  CONVKIT_DEVICE int begin(int split) const {
    const int first = split * layout.box.turns;
    const int turns = smaller(layout.box.turns, boxes - first);
    if (thread_index() < PairsLayout::kHeadBytes / kVectorBytes)
      (&shared_at<Packet>(shared_start()))[thread_index()] = {};
    if (thread_index() < turns) box_of(thread_index()) = box_at(first + thread_index());
    return turns;
  }
};

using OctetWords = Values<uint32_t, kOctetPairs>;

CONVKIT_DEVICE OctetWords load_shared_packet(SharedAddress address) {
  return shared_at<OctetWords>(address);
}

// A column of a staged slice, as one lane reads it.
struct StagedColumn {
  SharedAddress top;
  int pitch;

  StagedColumn() = default;
  CONVKIT_DEVICE StagedColumn(SharedAddress first, int row_pitch, bool exists)
      : top(exists ? first : shared_start()), pitch(exists ? row_pitch : 0) {}

  CONVKIT_DEVICE OctetWords at(int row, int rows) const {
    return load_shared_packet(top + smaller<unsigned>(row, rows) * pitch);
  }
};

// Keeps the channel of a pair that the lane's column of a product is for.
CONVKIT_DEVICE uint32_t own_channel_mask() { return 0xffffU << line_of(0) % 2 * kHalfBits; }

}  // namespace convkit::gpu
