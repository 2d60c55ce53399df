// Sizes and layout, for the planner and the kernels.
//
// A cell is kCellRows rows of one packet of results. A wavefront's task is 16 cells, which may lie
// anywhere in the workgroup's box: they are the lines of a matrix product, whose depth is 16 columns
// of their windows. The rows of a cell read the same rows of the source, each through another row of
// the filter, so every row that is loaded serves kCellRows products.
//
// Results fall into classes whose cells see the filter alike: the phases of a transposed layer, and
// along the rows also the lattices of a dilated one.
#pragma once

#include "gpu/shared/partial_sums.h"
#include "gpu/toeplitz/algorithm.h"

namespace convkit::gpu {

constexpr int kToeplitzThreads = 256;
constexpr int kToeplitzWorkgroups = 3;  // that a processor's registers hold
constexpr int kPacketPixels = kVectorBytes / sizeof(uint16_t);
// Enough sums to hide a product's latency. Being odd, it lets a pitch spread the cells over the
// banks; it also divides the sides of most networks' planes.
constexpr int kCellRows = 7;
constexpr int kTaskCells = 16;
constexpr int kStepPackets = 2;
// The rows of a weight gradient that a wavefront sums at once, and that it reduces at once.
constexpr int kGradientRows = 7;
constexpr int kReducedRows = 4;

// Result i reads source s through tap t where i * result_step + t * tap_step is
// offset + s * source_step. The taps of a transposed layer count from the last.
struct BandAxis {
  int sources;
  int taps;
  int results;
  int source_step;
  int tap_step;
  int result_step;
  int offset;
  // The least shift that takes results, taps and sources to others, in each of the three.
  int result_period;
  int tap_period;
  int source_period;

  BandAxis(const Axis& axis, bool transposed)
      : sources(static_cast<int>(transposed ? axis.output : axis.input)),
        taps(static_cast<int>(axis.kernel)),
        results(static_cast<int>(transposed ? axis.input : axis.output)),
        source_step(static_cast<int>(transposed ? axis.stride : 1)),
        tap_step(static_cast<int>(taps == 1 ? 1 : axis.dilation)),
        result_step(static_cast<int>(transposed ? 1 : axis.stride)),
        offset(static_cast<int>(transposed ? axis.reach() - 1 - axis.padding : axis.padding)) {
    const int stride = source_step * result_step;
    const int shift = stride / common_divisor(stride, tap_step) * tap_step;
    result_period = shift / result_step;
    tap_period = shift / tap_step;
    source_period = shift / source_step;
  }

  CONVKIT_INLINE int extent() const { return (taps - 1) * tap_step + 1; }

  // Of the source that `result` reads through `tap`, times source_step.
  CONVKIT_INLINE int position(int result, int tap) const {
    return result * result_step + tap * tap_step - offset;
  }

  // The sources that exist and that these results read.
  CONVKIT_INLINE Span read_by(int first, int count) const {
    const int begin = multiples_below(position(first, 0), source_step);
    const int end = multiples_below(position(first + count - 1, taps - 1) + 1, source_step);
    return {begin, larger(smaller(end, sources) - begin, 0)};
  }
  int most_read_by(int count) const {
    return smaller(ceil_div((count - 1) * result_step + extent(), source_step), sources);
  }
};

// Rounds down, also below zero.
CONVKIT_INLINE int packet_of(int column) { return (column - (column & (kPacketPixels - 1))) / kPacketPixels; }

// A box of one tensor in shared memory: planes of rows of packets.
struct BoxLayout {
  int channels;
  int samples;
  int slices;
  int rows;
  int packets;
  // In bytes.
  int start = 0;
  int row_pitch = 0;
  int slice_pitch = 0;
  int sample_pitch = 0;
  int channel_pitch = 0;

  // Returns its end.
  int place(int first, int row_packets, int plane_packets) {
    start = first;
    row_pitch = row_packets * kVectorBytes;
    slice_pitch = rows * row_pitch;
    sample_pitch = plane_packets * kVectorBytes;
    channel_pitch = samples * sample_pitch;
    return start + channels * channel_pitch;
  }

  double values() const { return product(channels, samples, slices, rows, packets, kPacketPixels); }
};

// The sums of a weight gradient's task, on their way to being added along their diagonals. The
// pitches keep the lanes in different banks.
struct DiagonalScratch {
  static constexpr int kColumnPitch = 20;
  static constexpr int kRowPitch = kPacketPixels * (kColumnPitch + 1);
  static constexpr int kBytes = kReducedRows * kRowPitch * sizeof(float);
};

// To add up partial sums, the slices of a weight gradient, which is dense, count as further rows.
inline Problem with_stacked_slices(Problem problem) {
  Geometry& geometry = problem.geometry;
  if (geometry.y.kernel == 1) problem.weight.row = problem.weight.slice;
  geometry.y.kernel *= std::exchange(geometry.z, kAbsentAxis).kernel;
  return problem;
}

// What does not depend on the box.
struct Bands {
  BandAxis z;
  BandAxis y;
  BandAxis x;
  int sources;  // channels of a group
  int targets;

  explicit Bands(const Problem& problem)
      : z(problem.geometry.z, problem.transposed()),
        y(problem.geometry.y, problem.transposed()),
        x(problem.geometry.x, problem.transposed()),
        sources(static_cast<int>(problem.sources())),
        targets(static_cast<int>(problem.targets())) {}

  // The results of one cell of each class.
  CONVKIT_INLINE int strip_rows() const { return kCellRows * y.result_period; }
  CONVKIT_INLINE int block_columns() const { return kPacketPixels * x.source_step; }
  CONVKIT_INLINE int classes() const { return z.source_step * y.result_period * x.source_step; }

  // That with which a window starts at the first source that it needs.
  int least_lead() const {
    return x.offset >= 0 ? x.offset / x.source_step : -ceil_div(-x.offset, x.source_step);
  }
  int window_packets(int lead) const {
    const int last = x.position(block_columns() - 1, x.taps - 1) + lead * x.source_step;
    return last / x.source_step / kPacketPixels + 1;
  }

  // The passes of a weight gradient over the rows of one slice of a filter.
  CONVKIT_INLINE int row_phases() const { return smaller(y.tap_period, y.taps); }
  int row_chunks() const { return ceil_div(ceil_div(y.taps, y.tap_period), kGradientRows); }
};

// Shared memory holds a packet of zeros, a flag, the biases, and the boxes of the source and of the
// results. Then come the filters; or for a weight gradient its totals and each wavefront's scratch.
struct ToeplitzLayout : Bands {
  static constexpr int kFlag = kVectorBytes;
  static constexpr int kBiases = 2 * kVectorBytes;

  Toeplitz::Config box;
  int window;  // in packets
  // Of the source's columns and `lead` more, the packets that hold any.
  int first_packet;
  int end_packet;
  int tasks;  // of one class of one channel
  BoxLayout source;
  BoxLayout result;
  BoxLayout filter;  // its samples are the layer's inputs; one such box follows for each output
  int shares = 1;    // the wavefronts that sum the same taps
  int totals = 0;
  int scratch = 0;
  int bytes;

  ToeplitzLayout(const Problem& problem, const Bands& bands, const Toeplitz::Config& config,
                 int wavefronts)
      : Bands(bands),
        box(config),
        window(window_packets(box.lead)),
        first_packet(packet_of(box.lead)),
        end_packet(packet_of(box.lead + x.sources - 1) + 1),
        tasks(ceil_div(cells(), kTaskCells)),
        source{box.groups * sources, box.samples, z.most_read_by(box_slices()),
               y.most_read_by(box_rows()),
               smaller((box.blocks - 1) * x.result_step + window, end_packet - first_packet)},
        result{box.groups * targets, box.samples, smaller(box_slices(), z.results),
               smaller(box_rows(), y.results), box.blocks * x.source_step},
        // Each row ends with a zero.
        filter{box.groups, static_cast<int>(problem.geometry.inputs), z.taps, y.taps,
               x.taps / kPacketPixels + 1} {
    bytes = kBiases + round_up(result.channels * static_cast<int>(sizeof(float)), kVectorBytes);
    bytes = spread(source, y.source_period, x.result_step);
    bytes = spread(result, y.result_period, x.source_step);
    if (problem.result != Role::kWeight) {
      const int end = filter.place(bytes, filter.packets, z.taps * y.taps * filter.packets);
      bytes += (end - bytes) * static_cast<int>(problem.geometry.outputs);
      return;
    }
    shares = clamped(wavefronts / gradient_units(), 1, tasks);
    totals = bytes;
    scratch = totals + shares * box_taps() * static_cast<int>(sizeof(float));
    bytes = scratch + wavefronts * DiagonalScratch::kBytes;
  }

  CONVKIT_INLINE int box_slices() const { return box.slices * z.source_step; }
  CONVKIT_INLINE int box_rows() const { return box.strips * strip_rows(); }
  CONVKIT_INLINE int box_columns() const { return box.blocks * block_columns(); }
  CONVKIT_INLINE int cells() const { return box.samples * box.blocks * box.strips * box.slices; }
  CONVKIT_INLINE int box_taps() const {
    return box.groups * sources * targets * z.taps * y.taps * x.taps;
  }
  int gradient_units() const {
    return box.groups * sources * targets * z.taps * row_phases() * row_chunks();
  }

  // Of all samples of one box of groups.
  int64_t boxes(const Geometry& geometry) const {
    return ceil_div(geometry.batch, box.samples) * ceil_div(z.results, box_slices()) *
           ceil_div(y.results, box_rows()) * ceil_div(x.results, box_columns());
  }
  int64_t splits(const Geometry& geometry) const { return ceil_div(boxes(geometry), box.turns); }

 private:
  // Cells count samples first, then blocks, then strips. The pitches put eight cells in a row into
  // different banks, if that costs little room.
  int spread(BoxLayout& layout, int row_step, int packet_step) const {
    constexpr int kBanks = 8;  // of packets
    const int per_sample = larger(kBanks / box.samples, 1);
    int pitch = layout.packets;
    for (int more = 0; box.strips > 1 && more <= layout.packets / 4; ++more) {
      if ((kCellRows * row_step * (layout.packets + more) - box.blocks * packet_step) % per_sample)
        continue;
      pitch += more;
      break;
    }
    int plane = layout.slices * layout.rows * pitch;
    const int apart = packet_step % 2 == 0 ? 1 : per_sample;
    if (box.samples > 1) plane = round_up(plane + apart, 2 * apart) - apart;
    return layout.place(bytes, pitch, plane);
  }
};

}  // namespace convkit::gpu
