// What the kernel for outputs and input gradients knows beyond its boxes. Whatever can be is worked
// out once, on the host or into tables in shared memory: beside its few products, a task has no
// time for arithmetic on indices.
#pragma once

#include "gpu/toeplitz/boxes.h"

namespace convkit::gpu {

// One channel of the results.
struct alignas(kVectorBytes) ChannelEntry {
  float bias;
  SharedAddress sources;
  SharedAddress filter;
  SharedAddress results;
};

// Its first source and its first tap, from a cell's own and from those of the channel.
struct alignas(kVectorBytes) PassEntry {
  int source_offset;
  int filter_offset;
  int row;
  uint16_t slice;
  uint16_t taps;  // zero in a list's unused entries
};

struct ToeplitzJob : BoxJob {
  // With the taps in the order of the bands.
  const uint16_t* weight;
  int group_stride;
  int target_stride;
  int source_stride;
  int slice_stride;
  int row_stride;
  int column_stride;
  const void* bias;
  int geometries;  // the tasks of one channel
  int tasks_each;  // of a wavefront
  int passes;
  int lowest_pass;  // no pass starts further down
  // Whether a task's cells may all meet padding for a whole step or row of the filter.
  bool skips_padding;
  Divider by_channel;
  Divider by_task;
  Divider by_column_class;
  Divider by_row_class;
  Divider by_target;
  Divider by_source;
  Divider by_tap_slice;
  Divider by_tap_row;
  Divider by_tap_packet;
  Divider by_tap_period;
  Divider by_source_period;
  Divider by_dilation;

  ToeplitzJob(const Problem& problem, const ToeplitzLayout& of, const DeviceLimits& device)
      : BoxJob(problem, of, device),
        weight(static_cast<const uint16_t*>(problem.weight.data)),
        group_stride(static_cast<int>(problem.weight_group_stride())),
        target_stride(static_cast<int>(problem.weight_target_stride())),
        source_stride(static_cast<int>(problem.weight_source_stride())),
        slice_stride(static_cast<int>(problem.weight.slice)),
        row_stride(static_cast<int>(problem.weight.row)),
        column_stride(static_cast<int>(problem.weight.column)),
        bias(problem.bias),
        geometries(of.classes() * of.tasks),
        tasks_each(ceil_div(of.result.channels * geometries, of.box.wavefronts)),
        passes(of.passes()),
        lowest_pass(((of.row_phases() - 1) * of.y.tap_step + of.y.source_step - 1 + rows.rest) /
                    of.y.source_step),
        skips_padding(of.y.offset >= of.strip_rows() || of.box.lead >= kPacketPixels ||
                      of.window > kStepPackets),
        by_channel(of.result.channels),
        by_task(of.tasks),
        by_column_class(of.x.source_step),
        by_row_class(of.y.result_period),
        by_target(of.targets),
        by_source(of.sources),
        by_tap_slice(of.z.taps),
        by_tap_row(of.y.taps),
        by_tap_packet(of.x.taps / kPacketPixels + 1),
        by_tap_period(of.y.tap_period),
        by_source_period(of.y.source_period),
        by_dilation(of.x.tap_step) {
    if (!problem.transposed()) return;
    weight += (of.z.taps - 1) * slice_stride + (of.y.taps - 1) * row_stride +
              (of.x.taps - 1) * column_stride;
    for (int* stride : {&slice_stride, &row_stride, &column_stride}) *stride = -*stride;
  }

  CONVKIT_DEVICE ChannelEntry& channel_entry(int channel) const {
    return shared_at<ChannelEntry>(shared_start() + layout.channel_table + channel * kVectorBytes);
  }

  // In a channel's filter, of the first tap of a row.
  CONVKIT_DEVICE int row_offset(int source, int slice, int row) const {
    const FilterLayout& filter = layout.filter;
    const int phase = by_tap_period.take_small_digit(row);
    return source * filter.source_pitch + slice * filter.slice_pitch +
           (phase * filter.phase_rows + row) * static_cast<int>(sizeof(uint16_t));
  }

  // The whole workgroup calls it. A barrier follows.
  template <class Element>
  CONVKIT_DEVICE void fill_tables(const Span& own_groups) const {
    const int channels = own_groups.count * layout.targets;
    const auto* const biases = static_cast<const Element*>(bias);
    Element own_bias{};
    if (thread_index() < channels && biases != nullptr)
      own_bias = biases[own_groups.first * layout.targets + thread_index()];
    // The last threads have the fewest taps to load.
#pragma unroll 1
    for (int i = workgroup_size() - 1 - thread_index(); i < layout.pass_lists() * passes;
         i += workgroup_size())
      shared_at<PassEntry>(shared_start() + layout.pass_table + i * kVectorBytes) = pass_at(i);
    load_filters(own_groups);
    if (thread_index() >= channels) return;
    int group = thread_index();
    by_target.take_small_digit(group);
    channel_entry(thread_index()) = {
        widen(own_bias), plane_of(layout.source, group * layout.sources, 0, 0),
        shared_start() + layout.filters + thread_index() * layout.filter.channel_pitch,
        plane_of(layout.result, thread_index(), 0, 0)};
  }

 private:
  // The first tap through which `result`, which is less than the source step, meets a source.
  CONVKIT_DEVICE static int first_tap(const BandAxis& axis, const BoxAxis& boxes, int result) {
#pragma unroll 1
    for (int tap = 0; tap < axis.source_step; ++tap) {
      int source = result + tap * axis.tap_step + boxes.rest;
      if (boxes.by_source_step.take_small_digit(source) == 0) return tap;
    }
    return axis.taps;
  }

  CONVKIT_DEVICE PassEntry pass_at(int index) const {
    const BandAxis& z = layout.z;
    const BandAxis& y = layout.y;
    int tap_y = take_digit(index, layout.pass_phases());
    int tap_z =
        take_digit(index, passes / (layout.sources * layout.pass_phases())) * z.taps_apart();
    const int source = by_source.take_small_digit(index);
    int row = rows.by_source_step.take_small_digit(index);
    tap_y += first_tap(y, rows, row);
    tap_z += first_tap(z, slices, index);
    if (tap_y >= y.taps || tap_z >= z.taps) return {};
    row += tap_y * y.tap_step + rows.rest;
    rows.by_source_step.take_small_digit(row);
    int slice = index + tap_z * z.tap_step + slices.rest;
    slices.by_source_step.take_small_digit(slice);
    const BoxLayout& box = layout.source;
    return {source * box.channel_pitch + slice * box.slice_pitch + row * box.row_pitch,
            row_offset(source, tap_z, tap_y), row, static_cast<uint16_t>(slice),
            static_cast<uint16_t>(by_tap_period.multiples_below(y.taps - tap_y))};
  }

  // A thread takes a packet of a row at a time.
  CONVKIT_DEVICE void load_filters(const Span& own_groups) const {
#pragma unroll 1
    for (int index = thread_index();; index += workgroup_size()) {
      int channel = index;
      const int row = by_tap_row.take_small_digit(channel);
      const int column = by_tap_packet.take_small_digit(channel) * kPacketPixels;
      const int slice = by_tap_slice.take_small_digit(channel);
      const int source = by_source.take_small_digit(channel);
      int group = channel;
      const int target = by_target.take_small_digit(group);
      if (group >= own_groups.count) return;
      const int first = (own_groups.first + group) * group_stride + target * target_stride +
                        source * source_stride + slice * slice_stride + row * row_stride +
                        column * column_stride;
      const int left = layout.x.taps - column;
      uint32_t taps[kPacketPixels] = {};
      static_for<kPacketPixels>([&](int i) CONVKIT_FLATTENED {
        const uint16_t* const from = strided<const uint16_t>(weight + first, i, column_stride);
        if (i < left) taps[i] = load_word(from);
      });
      const int pitch = layout.filter.column_pitch;
      const SharedAddress to = shared_start() + layout.filters +
                               channel * layout.filter.channel_pitch +
                               row_offset(source, slice, row) + column * pitch;
      static_for<kPacketPixels>([&](int i) CONVKIT_FLATTENED {
        const SharedAddress own = to + i * pitch;
        if (i <= left) shared_at<uint16_t>(own) = static_cast<uint16_t>(taps[i]);
      });
    }
  }
};

}  // namespace convkit::gpu
