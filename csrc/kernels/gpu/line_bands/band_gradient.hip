// Weight gradients. Here the rows are the depth of the product, which pairs each source of their
// windows with each of their own values. A tap's gradient is the sum of one diagonal of those
// pairs.
#include "gpu/device/transposed_loads.h"
#include "gpu/line_bands/segments.h"

namespace convkit::gpu {
namespace {

struct GradientJob : BandJob {
  float* partial_sums;
};

using StepSums = BlockSums[kMostBandGradientSteps];

template <class Element>
CONVKIT_DEVICE void add_segment(const BandLayout& layout, const SegmentRun::Segment& segment,
                                int steps, StepSums& sums) {
  using Loads = TransposedLoads<Element>;
  constexpr int kRowPackets = kBandSide / kPacketPixels;
  SharedAddress gradients = segment.slot + layout.source_bytes +
                            spaced_packet_offset(Loads::template row<true>() * kRowPackets +
                                                 Loads::template byte<true>() / kVectorBytes);
  const int packet = Loads::template row<false>() * (layout.task_packets / kBandSide) +
                     Loads::template byte<false>() / kVectorBytes;
  SharedAddress sources = segment.slot;
#pragma unroll 1
  for (int task = 0; task < segment.tasks; ++task) {
    const Block factors =
        Loads::template load<true>([&](int) CONVKIT_FLATTENED { return gradients; });
#pragma unroll
    for (int step = 0; step < kMostBandGradientSteps; ++step) {
      if (step > 0 && step >= steps) break;
      const Block windows = Loads::template load<false>([&](int) CONVKIT_FLATTENED {
        return sources + spaced_packet_offset(packet + step * kRowPackets);
      });
      multiply<Element>(sums[step], windows, factors);
    }
    gradients += spaced_packet_offset(kBandSide * kRowPackets);
    sources += spaced_packet_offset(layout.task_packets);
  }
}

template <class Element>
CONVKIT_KERNEL(kBandThreads, band_workgroups(true))
band_gradient(CONVKIT_PARAMETERS(GradientJob) job, int64_t first_workgroup) {
  const SegmentRun run(job, static_cast<int>(workgroup_index(first_workgroup)));
  if (!run.exists()) return;
  StepSums sums = {};
  run.for_segments<true>([]() CONVKIT_FLATTENED {},
                         [&](const SegmentRun::Segment& segment) CONVKIT_FLATTENED {
                           add_segment<Element>(job.layout, segment, run.steps, sums);
                         });

  float* const pairs = &shared_at<float>(run.memory);
  sync_wavefront();
  static_for<kMostBandGradientSteps>([&](int step) CONVKIT_FLATTENED {
    if (step >= run.steps) return;
    static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
      pairs[(step * kBandSide + line_of(i / 2)) * kBandSumPitch + depth_of(i / 2) + i % 2] =
          sums[step].at[i];
    });
  });
  sync_wavefront();
  const BandAxis& axis = job.layout.axis;
#pragma unroll 1
  for (int tap = own_lane(); tap < axis.taps; tap += kWavefrontSize) {
    const float* const first = pairs + (run.lead + tap * axis.tap_step) * kBandSumPitch;
    float sum = 0;
    static_for<kBandSide>([&](int result) CONVKIT_FLATTENED {
      sum += first[result * (axis.result_step * kBandSumPitch + 1)];
    });
    job.partial_sums[(int64_t{run.split} * job.channels + run.channel) * axis.taps + tap] = sum;
  }
}

}  // namespace

void launch_band_gradient(const Problem& problem, const BandLayout& layout, char* workspace,
                          const Queue& queue) {
  const int lanes = queue.device.wavefront_size;
  launch(problem.dtype == DType::kFloat16 ? band_gradient<Float16> : band_gradient<BFloat16>,
         {layout.workgroups(problem.geometry, lanes), kBandThreads, layout.workgroup_bytes(lanes)},
         queue, GradientJob{{problem, layout}, reinterpret_cast<float*>(workspace)});
  add_partial_sums(problem, layout.partial_sums(problem, workspace), queue);
}

}  // namespace convkit::gpu
