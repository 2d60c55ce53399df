// A layer's tensors, seen as cells. A cell of the output is a pixel, and its features are the
// channels. A cell of the input holds one stride of pixels along each axis, and its features are
// the channels of all those phases. Between cells the layer then has no stride, and fewer taps.
#pragma once

#include "gpu/cell_gemm/algorithm.h"

namespace convkit::gpu {

constexpr int kCellAxes = CellBox::kAxes;
// The cells that a thread takes at once from each of several planes, to turn them in its registers.
constexpr int kTurnedCells = 4;

struct CellAxis {
  int size;
  int phases;
  int skipped;  // the phases of the first cell that lie before the tensor
  int stride;
  int cells;

  CellAxis() = default;
  CellAxis(int64_t pixels, int64_t cell_pixels, int64_t padding, int64_t pixel_stride)
      : size(static_cast<int>(pixels)),
        phases(static_cast<int>(cell_pixels)),
        skipped(static_cast<int>(padding % cell_pixels)),
        stride(static_cast<int>(pixel_stride)),
        cells(ceil_div(size + skipped, phases)) {}
};

// Features are counted in the order in which they lie in memory.
struct CellTensor {
  void* data;
  int outer;
  int channel;
  int channels;  // of a group
  bool is_interleaved;
  bool is_grouped;
  CellAxis axes[kCellAxes];
  int features;
  int element_bytes;

  CellTensor(const Problem& problem, bool is_input) {
    const Geometry& geometry = problem.geometry;
    const Strided& tensor = is_input ? problem.input : problem.output;
    const auto axis = [&](const Axis& of, int64_t stride) {
      return is_input ? CellAxis(of.input, of.stride, of.padding, stride)
                      : CellAxis(of.output, 1, 0, stride);
    };
    data = tensor.data;
    outer = static_cast<int>(tensor.outer);
    channel = static_cast<int>(tensor.channel);
    channels = static_cast<int>(is_input ? geometry.inputs : geometry.outputs);
    is_interleaved = tensor.channels_last();
    is_grouped = geometry.groups > 1;
    axes[0] = axis(geometry.x, tensor.column);
    axes[1] = axis(geometry.y, tensor.row);
    axes[2] = axis(geometry.z, tensor.slice);
    features = channels * axes[0].phases * axes[1].phases * axes[2].phases;
    element_bytes = convkit::element_bytes(problem.dtype);
  }

  CONVKIT_INLINE int packet_features() const { return kVectorBytes / element_bytes; }
  int packets() const { return ceil_div(features, packet_features()); }

  // The features that are neighbours in memory. A group starts where a run does.
  int run() const {
    if (!is_interleaved) return axes[0].stride == 1 ? axes[0].phases : 1;
    return channels * (axes[0].stride == channels && !is_grouped ? axes[0].phases : 1);
  }

  // The features that move as one. They are all inside the tensor, or all outside.
  int piece() const {
    const CellAxis& x = axes[0];
    const int pixel = is_interleaved ? channels : 1;
    const int edges = x.stride == pixel ? x.skipped * pixel | x.size * pixel : x.stride;
    return lowest_bit(alignment() | run() | edges | (is_interleaved ? 0 : channel));
  }

  // Whether kTurnedCells of a plane can move as one.
  bool can_turn() const {
    return features == channels && !is_interleaved && axes[0].stride == 1 &&
           lowest_bit(alignment() | axes[0].size | channel) >= kTurnedCells;
  }

 private:
  static int lowest_bit(int bits) { return bits & -bits; }

  // A tensor without data counts as aligned.
  int alignment() const {
    const auto address = static_cast<int>(reinterpret_cast<uintptr_t>(data) % kVectorBytes);
    return address / element_bytes | outer | axes[1].stride | axes[2].stride | packet_features();
  }
};

// Through its i-th tap, a result cell reads the source cell `origin` + i * `step` further on.
struct CellTaps {
  int count;
  int step;
  int origin;
  int kernel;

  CellTaps() = default;
  CellTaps(const Axis& axis, bool transposed)
      : count(static_cast<int>(ceil_div(axis.kernel, axis.stride))),
        step(static_cast<int>(axis.dilation)),
        origin(static_cast<int>(axis.padding / axis.stride)),
        kernel(static_cast<int>(axis.kernel)) {
    origin = transposed ? origin - halo() : -origin;
  }

  CONVKIT_INLINE int halo() const { return (count - 1) * step; }
};

// The result of a weight gradient, in this sense, is the output's gradient.
struct Cells {
  CellTensor source;
  CellTensor result;
  CellTaps taps[kCellAxes];
  int all_taps;
  int batch;
  bool is_transposed;

  explicit Cells(const Problem& problem)
      : source(problem, !problem.transposed()),
        result(problem, problem.transposed()),
        taps{{problem.geometry.x, problem.transposed()},
             {problem.geometry.y, problem.transposed()},
             {problem.geometry.z, problem.transposed()}},
        all_taps(taps[0].count * taps[1].count * taps[2].count),
        batch(static_cast<int>(problem.geometry.batch)),
        is_transposed(problem.transposed()) {}

  // Whether the filter has been filled up to whole cells.
  bool has_zero_taps() const {
    const CellTensor& input = is_transposed ? result : source;
    for (int axis = 0; axis < kCellAxes; ++axis) {
      if (taps[axis].kernel % input.axes[axis].phases != 0) return true;
    }
    return false;
  }

  // Whether the weights of each packet of the source lie evenly spaced, up to its last feature:
  // from channel to channel, or else from tap to tap.
  bool has_channel_packets() const {
    return source.features == source.channels ||
           (source.is_interleaved && source.channels % source.packet_features() == 0);
  }
  bool packs_by_packets() const {
    const int phases = source.axes[0].phases;
    return has_channel_packets() ||
           (!source.is_interleaved && phases % source.packet_features() == 0 &&
            taps[0].kernel % phases == 0);
  }

  // The staged columns before the first that a box reads.
  int lead() const { return source.can_turn() ? taps[0].origin & (kTurnedCells - 1) : 0; }
  int column_multiple() const { return source.can_turn() || result.can_turn() ? kTurnedCells : 1; }

  CellBox sources_of(CellBox box) const {
    for (int axis = 0; axis < kCellAxes; ++axis) box.sides[axis] += taps[axis].halo();
    if (source.can_turn()) box.sides[0] = round_up(box.sides[0] + lead(), kTurnedCells);
    return box;
  }

  int64_t boxes(const CellBox& box) const {
    int64_t count = ceil_div(batch, box.samples);
    for (int axis = 0; axis < kCellAxes; ++axis)
      count *= ceil_div(result.axes[axis].cells, box.sides[axis]);
    return count;
  }
};

}  // namespace convkit::gpu
