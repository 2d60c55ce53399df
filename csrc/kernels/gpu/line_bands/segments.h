// The segments of one wavefront, and their way into shared memory. The planner sees that offsets
// fit 32 bits, and that all samples of a channel start at the same place in a packet.
#pragma once

#include "gpu/device/blocks.h"
#include "gpu/line_bands/layout.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {

void launch_band_gradient(const Problem& problem, const BandLayout& layout, char* workspace,
                          const Queue& queue);

struct LineTensor {
  uint16_t* data;
  int outer;
  int channel;
  int length;
  int end;  // of the offsets

  LineTensor(const Strided& tensor, int64_t batch, int64_t channels, int samples)
      : data(static_cast<uint16_t*>(tensor.data)),
        outer(static_cast<int>(tensor.outer)),
        channel(static_cast<int>(tensor.channel)),
        length(samples),
        end(static_cast<int>((batch - 1) * outer + (channels - 1) * channel + length)) {}

  // How far this element lies into its packet.
  CONVKIT_DEVICE int shift_of(unsigned offset) const {
    const auto first = static_cast<unsigned>(reinterpret_cast<uintptr_t>(data) / sizeof(uint16_t));
    return static_cast<int>((first + offset) % kPacketPixels);
  }

  // Starts to copy packets of the line at `line`, from its sample `first` on. Those that hold none
  // of its samples become zeros; the two at its ends also bring some of its neighbours'.
  CONVKIT_DEVICE void stage(int line, int first, int packets, SharedAddress to) const {
    constexpr int kAtOnce = kWavefrontSize * kPacketPixels;
    const int count = packets * kPacketPixels;
    // The first and the last of all packets may reach out of the tensor.
    if (line + first < 0 || line + first + count > end) {
#pragma unroll 1
      for (int i = own_lane(); i < count; i += kWavefrontSize)
        staged(to, i) = is_within(first + i, length) ? data[line + first + i] : 0;
      return;
    }
    const int own = own_lane() * kPacketPixels;
    const uint16_t* from = data + (line + first + own);
    to += spaced_packet_offset(own_lane());
    const int stop = first + count + kPacketPixels - 1;
#pragma unroll 1
    for (int last = first + own + kPacketPixels - 1; last < stop; last += kAtOnce) {
      copy_words<sizeof(Packet) / sizeof(uint32_t)>(to, from,
                                                    is_within(last, length + kPacketPixels - 1));
      from += kAtOnce;
      to += spaced_packet_offset(kWavefrontSize);
    }
  }

  CONVKIT_DEVICE static uint16_t& staged(SharedAddress start, unsigned index) {
    return (&shared_at<uint16_t>(
        start + spaced_packet_offset(index / kPacketPixels)))[index % kPacketPixels];
  }

  // Once the packets have come.
  CONVKIT_DEVICE void drop_neighbours(int first, int packets, SharedAddress start) const {
    const int lane = own_lane();
    const int index = lane - kPacketPixels + (lane < kPacketPixels ? 0 : length) - first;
    if (lane < 2 * kPacketPixels && is_within(index, packets * kPacketPixels))
      staged(start, index) = 0;
  }
};

struct BandJob {
  BandLayout layout;
  LineTensor source;
  LineTensor result;  // for a weight gradient, the output's
  int channels;
  int segments;  // of a channel
  Divider by_split;
  Divider by_segment;
  Divider by_member;

  BandJob(const Problem& problem, const BandLayout& of)
      : layout(of),
        source(problem.source(), problem.geometry.batch, problem.geometry.groups, of.axis.sources),
        result(problem.target(), problem.geometry.batch, problem.geometry.filters(),
               of.axis.results),
        channels(static_cast<int>(problem.geometry.filters())),
        segments(static_cast<int>(problem.geometry.batch * of.segments)),
        by_split(of.splits(problem.geometry)),
        by_segment(of.segments),
        by_member(problem.targets()) {}
};

class SegmentRun {
 public:
  struct Segment {
    int source_line;
    int result_line;
    int first_source;
    int first_result;
    int tasks;  // may be none
    int packets;
    SharedAddress slot;
  };

  int channel;
  int split;
  int group;
  int member;
  // From a row's first source to its first result's first tap, as BandAxis::position() counts.
  int lead;
  int steps;
  SharedAddress memory;

  CONVKIT_DEVICE SegmentRun(const BandJob& job, int workgroup)
      : channel(workgroup * (kBandThreads / kWavefrontSize) + own_wavefront()),
        split(job.by_split.take_digit(channel)),
        group(channel),
        member(job.by_member.take_digit(group)),
        memory(shared_start() + own_wavefront() * job.layout.bytes),
        job_(job) {
    const BandAxis& axis = job.layout.axis;
    first_result_ = -job.result.shift_of(static_cast<unsigned>(channel) * job.result.channel);
    const int position = axis.position(first_result_, 0);
    first_source_ = position >> (axis.source_step - 1);
    first_source_ -=
        job.source.shift_of(static_cast<unsigned>(group) * job.source.channel + first_source_);
    lead = position - first_source_ * axis.source_step;
    steps = job.layout.steps_for(lead);
  }

  CONVKIT_DEVICE bool exists() const { return channel < job_.channels; }

  // Calls prepare() while the first copies are under way, and use(segment) once the source, and
  // with kBoth the other tensor, lie in its slot.
  template <bool kBoth, class Prepare, class Use>
  CONVKIT_DEVICE void for_segments(const Prepare& prepare, const Use& use) const {
    const BandLayout& layout = job_.layout;
    const int first = split * layout.turns;
    const int turns = smaller(layout.turns, job_.segments - first);
    const auto result_packets = [](const Segment& segment) CONVKIT_FLATTENED {
      return segment.tasks * (kTaskResults / kPacketPixels);
    };
    int slot = 0;
#pragma unroll 1
    for (int turn = 1 - kBandSlots; turn < turns; ++turn) {
      sync_wavefront();
      if (const int next = turn + kBandSlots - 1; next < turns) {
        const Segment ahead = segment_at(first + next, slot);
        job_.source.stage(ahead.source_line, ahead.first_source, ahead.packets, ahead.slot);
        if (kBoth)
          job_.result.stage(ahead.result_line, ahead.first_result, result_packets(ahead),
                            ahead.slot + layout.source_bytes);
      }
      close_copies();
      slot = slot + 1 == kBandSlots ? 0 : slot + 1;
      if (turn == -1) prepare();
      if (turn < 0) continue;
      const Segment segment = segment_at(first + turn, slot);
      await_copies<kBandSlots - 1>();
      sync_wavefront();
      job_.source.drop_neighbours(segment.first_source, segment.packets, segment.slot);
      if (kBoth)
        job_.result.drop_neighbours(segment.first_result, result_packets(segment),
                                    segment.slot + layout.source_bytes);
      sync_wavefront();
      use(segment);
    }
  }

 private:
  CONVKIT_DEVICE Segment segment_at(int sample, int slot) const {
    const BandLayout& layout = job_.layout;
    const int task = job_.by_segment.take_digit(sample) * layout.tasks;
    const int first_result = first_result_ + task * kTaskResults;
    const int left = larger(job_.result.length - first_result, 0);
    const int tasks =
        smaller(static_cast<int>(ceil_div<unsigned>(left, kTaskResults)), layout.tasks);
    return {sample * job_.source.outer + group * job_.source.channel,
            sample * job_.result.outer + channel * job_.result.channel,
            first_source_ + task * layout.task_packets * kPacketPixels,
            first_result,
            tasks,
            tasks > 0 ? layout.packets(tasks, steps) : 0,
            memory + slot * layout.slot_bytes};
  }

  const BandJob& job_;
  int first_result_;
  int first_source_;
};

}  // namespace convkit::gpu
