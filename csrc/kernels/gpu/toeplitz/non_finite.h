// A band's zeros spread a non-finite sample over its cell. So such results are summed again,
// plainly.
#pragma once

#include "gpu/toeplitz/job.h"

namespace convkit::gpu {

// The taps that `result` reads from the staged `sources`: the first, its source, and how many.
struct Terms {
  int tap;
  int source;
  int count = 0;

  CONVKIT_DEVICE Terms(const BandAxis& axis, int result, const Span& sources) {
    const int start = axis.position(result, 0) - sources.first * axis.source_step;
    const int end =
        smaller(multiples_below((sources.count - 1) * axis.source_step + 1 - start, axis.tap_step),
                axis.taps);
    for (tap = multiples_below(-start, axis.tap_step); tap < end; ++tap) {
      source = sample_index(start + tap * axis.tap_step, axis.source_step);
      if (source < 0) continue;
      count = multiples_below(end - tap, axis.taps_apart());
      return;
    }
  }
};

template <class Element>
CONVKIT_DEVICE void redo_non_finite(const ToeplitzJob& job, const Box& box) {
  const ToeplitzLayout& layout = job.layout;
  const BoxPlace& place = box.result;
  const int columns = place.packets * kPacketPixels;
  const int count =
      place.channels.count * place.samples.count * place.slices.count * place.rows.count * columns;
#pragma unroll 1
  for (int index = thread_index(); index < count; index += workgroup_size()) {
    int channel = index;
    const int x = take_digit(channel, columns);
    const int y = take_digit(channel, place.rows.count);
    const int z = take_digit(channel, place.slices.count);
    const int sample = take_digit(channel, place.samples.count);
    Element& result = shared_at<Element>(BoxJob::plane_of(layout.result, channel, sample, z) +
                                         y * layout.result.row_pitch + x * sizeof(Element));
    if (is_finite(widen(result))) continue;
    const ChannelEntry& entry = job.channel_entry(channel);
    float sum = entry.bias;
    const Terms deep(layout.z, place.slices.first + z, box.source.slices);
    const Terms down(layout.y, place.rows.first + y, box.source.rows);
    const int left = larger(box.source.first_column, 0);
    const int right =
        smaller(box.source.first_column + box.source.packets * kPacketPixels, layout.x.sources);
    const Terms across(layout.x, place.first_column + x, {left, right - left});
    const int rows = across.count == 0 ? 0 : layout.sources * deep.count * down.count;
#pragma unroll 1
    for (int row = 0; row < rows && !__builtin_isnan(sum); ++row) {
      int source = row;
      const int i = take_digit(source, down.count);
      const int j = take_digit(source, deep.count);
      const Element* const samples =
          &shared_at<Element>(
              entry.sources + source * layout.source.channel_pitch +
              sample * layout.source.sample_pitch +
              (deep.source + j * layout.z.sources_apart()) * layout.source.slice_pitch +
              (down.source + i * layout.y.sources_apart()) * layout.source.row_pitch) +
          (left - box.source.first_column + across.source);
      const SharedAddress taps =
          entry.filter + job.row_offset(source, deep.tap + j * layout.z.taps_apart(),
                                        down.tap + i * layout.y.taps_apart());
#pragma unroll 2
      for (int k = 0; k < across.count; ++k) {
        const int tap = across.tap + k * layout.x.taps_apart();
        sum += widen(samples[k * layout.x.sources_apart()]) *
               widen(shared_at<Element>(taps + tap * layout.filter.column_pitch));
      }
    }
    narrow(sum, result);
  }
}

}  // namespace convkit::gpu
