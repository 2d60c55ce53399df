// Outputs and input gradients.
#include "gpu/line_bands/segments.h"
#include "gpu/shared/source_order.h"

namespace convkit::gpu {
namespace {

struct ProductJob : BandJob {
  Strided taps;
  int group_step;
  int member_step;
  const void* bias;
  Divider by_dilation;

  ProductJob(const Problem& problem, const BandLayout& of)
      : BandJob(problem, of),
        taps(taps_in_source_order(problem)),
        group_step(static_cast<int>(problem.weight_group_stride())),
        member_step(static_cast<int>(problem.weight_target_stride())),
        bias(problem.bias),
        by_dilation(of.axis.tap_step) {}
};

template <class Element>
class BandProducts {
 public:
  CONVKIT_DEVICE BandProducts(const ProductJob& job, const SegmentRun& run)
      : job_(job),
        layout_(job.layout),
        run_(run),
        bias_(job.bias == nullptr ? 0 : widen(static_cast<const Element*>(job.bias)[run.channel])) {
  }

  CONVKIT_DEVICE void make_band() const {
    const BandAxis& axis = layout_.axis;
    const uint16_t* const filter = static_cast<const uint16_t*>(job_.taps.data) +
                                   (run_.group * job_.group_step + run_.member * job_.member_step);
#pragma unroll 2
    for (int step = 0; step < run_.steps; ++step) {
      uint32_t taps[2 * kBlockWords] = {};
      static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
        const int source = step * kBandSide + depth_of(i / 2) + i % 2;
        int tap = smaller<unsigned>(
            source * axis.source_step - line_of(i / 2) * axis.result_step - run_.lead,
            axis.taps * axis.tap_step);
        const int between = job_.by_dilation.take_small_digit(tap);
        if (both(between == 0, tap < axis.taps))
          taps[i] = load_word(filter + tap * static_cast<int>(job_.taps.column));
      });
      Block block;
      static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
        block.words[w] = joined(taps[2 * w], 0, taps[2 * w + 1], 0);
      });
      keep_block(run_.memory + layout_.band() + step * kTaskBytes, block);
    }
  }

  CONVKIT_DEVICE void convolve(const SegmentRun::Segment& segment) const {
#pragma unroll 1
    for (int task = 0; task < segment.tasks; task += kBandTasksAtOnce) {
      const int tasks = smaller(segment.tasks - task, kBandTasksAtOnce);
      const SharedAddress sources =
          segment.slot + spaced_packet_offset(task * layout_.task_packets);
      if (any_lane(!sum<false>(sources, tasks))) {
        sync_wavefront();
        sum<true>(sources, tasks);
        sync_wavefront();
        mark_non_finite(sources, tasks);
      }
      sync_wavefront();
      store(segment.result_line, segment.first_result + task * kTaskResults, tasks);
      sync_wavefront();
    }
  }

 private:
  CONVKIT_DEVICE SharedAddress results() const { return run_.memory + layout_.results(); }

  CONVKIT_DEVICE static uint32_t finite_halves(uint32_t word) {
    return joined(is_finite(half_of<Element>(word, 0)) ? word : 0, 0,
                  is_finite(half_of<Element>(word, 1)) ? word : 0, 1);
  }

  // Returns whether this lane's rows have met only finite sources. The band's zeros spread any
  // other over its row, so kScreens takes those for zeros.
  template <bool kScreens>
  CONVKIT_DEVICE bool sum(SharedAddress sources, int tasks) const {
    BlockSums sums[kBandTasksAtOnce];
    for (BlockSums& each : sums) {
      for (float& value : each.at) value = bias_;
    }
    const int task_bytes = spaced_packet_offset(layout_.task_packets);
    int packet = own_line() * (layout_.task_packets / kBandSide) + own_half();
    SharedAddress band = run_.memory + layout_.band();
    int steps = run_.steps;
#pragma unroll 1
    do {
      const Block taps = kept_right(band);
      static_for<kBandTasksAtOnce>([&](int task) CONVKIT_FLATTENED {
        if (task > 0 && task >= tasks) return;
        // NOLINTNEXTLINE(misc-const-correctness): screening writes it.
        Block rows = load_block(sources + task * task_bytes + spaced_packet_offset(packet));
        if constexpr (kScreens) {
          for (uint32_t& word : rows.words) word = finite_halves(word);
        }
        multiply<Element>(sums[task], rows, taps);
      });
      packet += kBandSide / kPacketPixels;
      band += kTaskBytes;
    } while (--steps > 0);
    float total = 0;
    static_for<kBandTasksAtOnce>([&](int task) CONVKIT_FLATTENED {
      static_for<kLaneLines>([&](int w) CONVKIT_FLATTENED { total += sums[task].at[2 * w]; });
      store_sums<Element>(results() + task * kTaskBytes, kBandSide * sizeof(Element), sums[task]);
    });
    return is_finite(total);
  }

  CONVKIT_DEVICE void mark_non_finite(SharedAddress sources, int tasks) const {
    const BandAxis& axis = layout_.axis;
#pragma unroll 1
    for (int result = own_lane(); result < tasks * kTaskResults; result += kWavefrontSize) {
#pragma unroll 1
      for (int tap = 0; tap < axis.taps; ++tap) {
        const int position = run_.lead + result * axis.result_step + tap * axis.tap_step;
        if ((position & (axis.source_step - 1)) != 0) continue;
        const Element value{LineTensor::staged(sources, position >> (axis.source_step - 1))};
        if (is_finite(widen(value))) continue;
        (&shared_at<uint16_t>(results()))[result] = TopBits::kNan;
        break;
      }
    }
  }

  CONVKIT_DEVICE void store(int line, int first, int tasks) const {
    using Words = Values<uint32_t, sizeof(Packet) / sizeof(uint32_t)>;
    const LineTensor& to = job_.result;
    static_for<kBandTasksAtOnce * kTaskResults / kPacketPixels / kWavefrontSize>(
        [&](int round) CONVKIT_FLATTENED {
          const int own = (round * kWavefrontSize + own_lane()) * kPacketPixels;
          const int result = first + own;
          if (own >= tasks * kTaskResults || result >= to.length) return;
          const Words words = shared_at<Words>(results() + own * sizeof(Element));
          uint16_t* const packet = to.data + (line + result);
          if (result >= 0 && result + kPacketPixels <= to.length)
            return store_to_global(reinterpret_cast<Words*>(packet), words);
          static_for<kPacketPixels>([&](int i) CONVKIT_FLATTENED {
            if (is_within(result + i, to.length))
              store_global(packet + i, static_cast<uint16_t>(words.at[i / 2] >> i % 2 * kHalfBits));
          });
        });
  }

  const ProductJob& job_;
  const BandLayout& layout_;
  const SegmentRun& run_;
  float bias_;
};

template <class Element>
CONVKIT_KERNEL(kBandThreads, band_workgroups(false))
band_products(CONVKIT_PARAMETERS(ProductJob) job, int64_t first_workgroup) {
  const SegmentRun run(job, static_cast<int>(workgroup_index(first_workgroup)));
  if (!run.exists()) return;
  const BandProducts<Element> products(job, run);
  run.for_segments<false>([&]() CONVKIT_FLATTENED { products.make_band(); },
                          [&](const SegmentRun::Segment& segment)
                              CONVKIT_FLATTENED { products.convolve(segment); });
}

}  // namespace

void LineBands::run(const Problem& problem, const Config& config, char* workspace,
                    const Queue& queue) {
  const BandLayout layout(problem, config);
  if (problem.result == Role::kWeight)
    return launch_band_gradient(problem, layout, workspace, queue);
  const int lanes = queue.device.wavefront_size;
  launch(problem.dtype == DType::kFloat16 ? band_products<Float16> : band_products<BFloat16>,
         {layout.workgroups(problem.geometry, lanes), kBandThreads, layout.workgroup_bytes(lanes)},
         queue, ProductJob(problem, layout));
}

}  // namespace convkit::gpu
