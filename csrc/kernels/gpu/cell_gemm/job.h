// What the kernels share: where a box, a tap and a weight lie.
#pragma once

#include "gpu/cell_gemm/boxes.h"

namespace convkit::gpu {

static_assert(kCellBlockSide == kBlockSide);

struct Tap {
  int indices[kCellAxes];
};

struct CellJob {
  CellLayout layout;
  CellMover source;
  CellMover result;
  CellTaps taps[kCellAxes];
  bool is_transposed;
  // The weight, or a part of its gradient.
  void* weight;
  int output_stride;
  int input_stride;
  int tap_strides[kCellAxes];
  Divider by_box[kCellAxes];
  Divider by_sample_box;
  Divider by_tap[kCellAxes];
  Divider by_packet;
  Divider by_chunk;

  CellJob(const Cells& cells, const CellLayout& of, const Strided& weights)
      : layout(of),
        source(cells.source, of.source, cells.batch),
        result(cells.result, of.result, cells.batch),
        taps{cells.taps[0], cells.taps[1], cells.taps[2]},
        is_transposed(cells.is_transposed),
        weight(weights.data),
        output_stride(static_cast<int>(weights.outer)),
        input_stride(static_cast<int>(weights.channel)),
        tap_strides{static_cast<int>(weights.column), static_cast<int>(weights.row),
                    static_cast<int>(weights.slice)},
        by_sample_box(ceil_div(cells.batch, of.config.box.samples)),
        by_packet(of.config.chunk),
        by_chunk(of.chunks) {
    for (int axis = 0; axis < kCellAxes; ++axis) {
      by_box[axis] = Divider(ceil_div(cells.result.axes[axis].cells, of.config.box.sides[axis]));
      by_tap[axis] = Divider(taps[axis].count);
    }
  }

  // Removes it from `index`.
  CONVKIT_DEVICE CellPlace take_box(int& index) const {
    CellPlace first;
    for_axes([&](int axis) CONVKIT_FLATTENED {
      first.cells[axis] = by_box[axis].take_digit(index) * layout.config.box.sides[axis];
    });
    first.sample = by_sample_box.take_digit(index) * layout.config.box.samples;
    first.group = 0;
    return first;
  }

  CONVKIT_DEVICE CellPlace source_of(CellPlace place, const Tap& tap) const {
    for_axes([&](int axis) CONVKIT_FLATTENED {
      place.cells[axis] += taps[axis].origin + tap.indices[axis] * taps[axis].step;
    });
    return place;
  }

  // The first cell that is staged for a box of results.
  CONVKIT_DEVICE CellPlace source_box_of(const CellPlace& first) const {
    CellPlace place = source_of(first, {});
    place.cells[0] -= layout.lead;
    return place;
  }

  CONVKIT_DEVICE void list_cells(const CellPlace& first) const {
    source.list_cells(source_box_of(first));
    result.list_cells(first);
  }

  // Where the first tap of the box's result cell `index` reads. Past the last cell, any place.
  CONVKIT_DEVICE SharedAddress first_source(int index) const {
    const CellPlace place = result.cell_at({}, index < layout.config.box.cells() ? index : 0);
    return shared_start() + layout.source.values +
           (staged_index(place.cells, place.sample) + layout.lead) * layout.source.pitch;
  }

  CONVKIT_DEVICE Tap tap_at(int index) const {
    Tap tap;
    for_axes([&](int axis)
                 CONVKIT_FLATTENED { tap.indices[axis] = by_tap[axis].take_small_digit(index); });
    return tap;
  }

  // Of a packet of the depth, from first_source(). Past the last packet, that one's.
  CONVKIT_DEVICE int shift_of(int packet) const {
    int index = smaller(packet, layout.depth - 1);
    packet = by_packet.take_small_digit(index);
    Tap tap = tap_at(index);
    for_axes([&](int axis) CONVKIT_FLATTENED { tap.indices[axis] *= taps[axis].step; });
    return staged_index(tap.indices, 0) * layout.source.pitch + packet * kVectorBytes;
  }

  // That of output channel zero, for this feature of the input. Null if the filter has none.
  template <class Element>
  CONVKIT_DEVICE Element* weight_of(const Feature& input, const Tap& tap) const {
    bool exists = input.exists;
    uint32_t offset = static_cast<uint32_t>(input.channel) * input_stride;
    for_axes([&](int axis) CONVKIT_FLATTENED {
      const int cell = is_transposed ? taps[axis].count - 1 - tap.indices[axis] : tap.indices[axis];
      const int phases = source.tensor.axes[axis].phases * result.tensor.axes[axis].phases;
      const int index = cell * phases + input.phases[axis];
      exists &= index < taps[axis].kernel;
      offset += static_cast<uint32_t>(index) * tap_strides[axis];
    });
    return exists ? static_cast<Element*>(weight) + static_cast<int>(offset) : nullptr;
  }

  // The weight between two features, or null.
  template <class Element>
  CONVKIT_DEVICE const Element* weight_between(int group, const Feature& from, const Feature& to,
                                               const Tap& tap) const {
    const auto either = [&](auto first, auto second)
                            CONVKIT_FLATTENED { return is_transposed ? first : second; };
    Feature input{{}, either(to.channel, from.channel), both(from.exists, to.exists)};
    // The output's phases are zero.
    for_axes([&](int axis)
                 CONVKIT_FLATTENED { input.phases[axis] = from.phases[axis] + to.phases[axis]; });
    const int output = group * either(source.tensor.channels, result.tensor.channels) +
                       either(from.channel, to.channel);
    const Element* const first = weight_of<const Element>(input, tap);
    return first == nullptr ? nullptr : first + output * output_stride;
  }

  CONVKIT_DEVICE static void await_boxes() {
    close_copies();
    await_copies<0>();
    __syncthreads();
  }

 private:
  CONVKIT_DEVICE int staged_index(const int (&cells)[kCellAxes], int sample) const {
    const CellBox& box = layout.source.box;
    return ((sample * box.sides[2] + cells[2]) * box.sides[1] + cells[1]) * box.sides[0] + cells[0];
  }
};

// float32 has matrix cores here only as TF32.
template <class Body>
void with_cell_element(DType dtype, const Body& body) {
  if (dtype == DType::kFloat16) return body(Float16{});
  if (dtype == DType::kBFloat16) return body(BFloat16{});
  if constexpr (kBlocksTakeFloats) {
    if (dtype == DType::kFloat32) return body(float{});
  }
  throw_not_compiled(element_bytes(dtype));
}

void pack_cell_weights(const Problem& problem, const Cells& cells, const CellJob& products,
                       void* workspace, const Queue& queue);

void launch_cell_gradient(const Problem& problem, const CellLayout& layout, char* workspace,
                          const Queue& queue);

}  // namespace convkit::gpu
