// Sizes and layout, for the planner and the kernels.
//
// A cell is kCellRows rows of one packet of results. A wavefront's task is 16 cells, which may lie
// anywhere in the workgroup's box: they are the lines of a matrix product, whose depth is 16
// columns of their windows. The rows of a cell read the same rows of the source, each through
// another row of the filter, so every row that is loaded serves kCellRows products.
//
// Results fall into classes whose cells see the filter alike: the phases of a transposed layer, and
// along the rows also the lattices of a dilated one.
#pragma once

#include "gpu/shared/band_axis.h"
#include "gpu/shared/costs.h"
#include "gpu/shared/partial_sums.h"
#include "gpu/toeplitz/algorithm.h"

namespace convkit::gpu {

constexpr int kToeplitzThreads = 256;
constexpr int kToeplitzWorkgroups = 2;  // that a processor's registers hold
// Enough sums to hide a product's latency. Being odd, it lets a pitch spread the cells over the
// banks; it also divides the sides of most networks' planes.
constexpr int kCellRows = 7;
constexpr int kTaskCells = 16;
constexpr int kStepPackets = 2;
// A flag has a bit for each. Tensor cores add with truncation, so weight gradients need a limit
// too.
constexpr int kMostTurns = 32;
// The rows of a weight gradient that a wavefront sums at once, and that it reduces at once.
constexpr int kGradientRows = 7;
constexpr int kReducedRows = 4;

// Quotients that round down, also below zero.
inline int rounded_down(int value, int divisor) {
  return value >= 0 ? value / divisor : -ceil_div(-value, divisor);
}
CONVKIT_INLINE int packet_of(int column) {
  constexpr int kPacketBits = 3;
  static_assert(1 << kPacketBits == kPacketPixels);
  return column >> kPacketBits;
}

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
  int skew = 0;  // after every kPacketPixels channels

  CONVKIT_INLINE int channel_offset(int channel) const {
    return start + channel * channel_pitch +
           static_cast<int>(static_cast<unsigned>(channel) / kPacketPixels) * skew;
  }
};

// The sums of a weight gradient's task, on their way to being added along their diagonals. The
// pitches keep the lanes in different banks.
struct DiagonalScratch {
  static constexpr int kColumnPitch = 20;
  static constexpr int kRowPitch = kPacketPixels * (kColumnPitch + 1);
  static constexpr int kBytes = kReducedRows * kRowPitch * sizeof(float);
};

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
  int least_lead() const { return rounded_down(x.offset, x.source_step); }
  int window_packets(int lead) const {
    const int last = x.position(block_columns() - 1, x.taps - 1) + lead * x.source_step;
    return last / x.source_step / kPacketPixels + 1;
  }

  // A pass walks one phase of one slice of a filter. Transposed layers have several lists of them.
  CONVKIT_INLINE int pass_lists() const { return z.source_step * y.source_step; }
  CONVKIT_INLINE int pass_phases() const { return y.source_step == 1 ? row_phases() : 1; }
  CONVKIT_INLINE int pass_slices() const { return ceil_div(z.taps, z.taps_apart()); }
  CONVKIT_INLINE int passes() const { return sources * pass_slices() * pass_phases(); }

  // The rows of a filter that are a period apart form a phase, and are walked together.
  CONVKIT_INLINE int row_phases() const { return smaller(y.tap_period, y.taps); }
  int row_chunks() const { return ceil_div(ceil_div(y.taps, y.tap_period), kGradientRows); }
};

// The filters of a box, as 16-bit values. For each channel of the results, source and slice they
// lie column by column, with one more of zeros. A column holds its rows phase by phase.
struct FilterLayout {
  int phase_rows;
  // In bytes.
  int column_pitch;
  int slice_pitch;
  int source_pitch;
  int channel_pitch;

  explicit FilterLayout(const Bands& bands)
      : phase_rows(ceil_div(bands.y.taps, bands.y.tap_period)),
        // Odd, to spread the columns over the banks.
        column_pitch((bands.row_phases() * phase_rows | 1) * static_cast<int>(sizeof(uint16_t))),
        slice_pitch((bands.x.taps + 1) * column_pitch),
        source_pitch(bands.z.taps * slice_pitch),
        channel_pitch(bands.sources * source_pitch) {}
};

// Shared memory holds a packet of zeros, one with a flag, and the boxes of the source and of the
// results. Then come the filters and the tables of job.h; or for a weight gradient its totals and
// each wavefront's scratch.
struct ToeplitzLayout : Bands {
  static constexpr int kFlag = kVectorBytes;
  static constexpr int kHeadBytes = 2 * kVectorBytes;

  Toeplitz::Config box;
  int window;  // in packets
  // Of the source's columns and `lead` more, the packets that hold any.
  int first_packet;
  int end_packet;
  int tasks;  // of one class of one channel
  BoxLayout source;
  BoxLayout result;
  FilterLayout filter;
  int filters = 0;
  int channel_table = 0;
  int pass_table = 0;
  int shares = 1;  // the wavefronts that sum the same taps
  int totals = 0;
  int scratch = 0;
  int bytes = kHeadBytes;

  ToeplitzLayout(const Problem& problem, const Bands& bands, const Toeplitz::Config& config)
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
        filter(bands) {
    spread(source, problem.source(), source.slices, source.rows, y.source_period, x.result_step);
    if (problem.result != Role::kWeight) {
      // Cells are written whole.
      spread(result, problem.target(), box_slices(), box_rows(), y.result_period, x.source_step);
      filters = bytes;
      // The row after a filter's last is read, though not used.
      channel_table = filters + round_up(result.channels * filter.channel_pitch + 1, kVectorBytes);
      pass_table = channel_table + result.channels * kVectorBytes;
      bytes = pass_table + pass_lists() * passes() * kVectorBytes;
      return;
    }
    spread(result, problem.target(), result.slices, result.rows, y.result_period, x.source_step);
    shares = clamped(box.wavefronts / gradient_units(), 1, tasks);
    totals = bytes;
    scratch = totals + shares * box_taps() * static_cast<int>(sizeof(float));
    bytes = scratch + box.wavefronts * DiagonalScratch::kBytes;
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

  // The workgroups that a processor holds.
  int resident(const DeviceLimits& device) const {
    return resident_workgroups(device, box.wavefronts * device.wavefront_size,
                               kToeplitzThreads * kToeplitzWorkgroups, bytes);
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
  void spread(BoxLayout& layout, const Strided& tensor, int slices, int rows, int row_step,
              int packet_step) {
    constexpr int kBanks = 8;  // of packets
    const int per_sample = larger(kBanks / box.samples, 1);
    int pitch = layout.packets;
    for (int more = 0; box.strips > 1 && more <= layout.packets / 4; ++more) {
      if ((kCellRows * row_step * (layout.packets + more) - box.blocks * packet_step) % per_sample)
        continue;
      pitch += more;
      break;
    }
    int plane = slices * rows * pitch;
    const int apart = packet_step % 2 == 0 ? 1 : per_sample;
    if (box.samples > 1) plane = round_up(plane + apart, 2 * apart) - apart;
    // Neighbouring lanes of a channels-last move take different packets of channels.
    // The channels of a group stay evenly spaced.
    if (tensor.channels_last() && layout.channels > kPacketPixels &&
        kPacketPixels % (layout.channels / box.groups) == 0)
      layout.skew = larger(kBanks * kPacketPixels / layout.channels, 1) * kVectorBytes;
    layout.start = bytes;
    layout.row_pitch = pitch * kVectorBytes;
    layout.slice_pitch = rows * layout.row_pitch;
    layout.sample_pitch = plane * kVectorBytes;
    layout.channel_pitch = layout.samples * layout.sample_pitch;
    bytes = layout.channel_offset(layout.channels);
  }
};

}  // namespace convkit::gpu
