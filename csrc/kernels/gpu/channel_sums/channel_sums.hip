#include "core/running_sum.h"
#include "gpu/device/short_moves.h"
#include "gpu/device/word_pairs.h"
#include "gpu/engine.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

struct SumsJob : ChannelSums {
  ChannelSumLayout layout;
  float* partial;
  Divider by_block;
  Divider by_inner;  // in units
};

template <class Element, int kUnit>
CONVKIT_KERNEL(kChannelSumThreads, 4)
sum_shares(CONVKIT_PARAMETERS(SumsJob) job, int64_t first_workgroup) {
  constexpr int kInFlight = kUnit == 1 ? 8 : 4;
  using Unit = Values<Element, kUnit>;
  const ChannelSumLayout& layout = job.layout;
  const bool is_interleaved = job.inner == 1;
  // Neighbouring threads take neighbouring units.
  const int lanes = is_interleaved ? layout.across() : layout.along;
  const int fast = thread_index() & (lanes - 1);
  const int slow = thread_index() >> exponent_of(lanes);
  const int member = is_interleaved ? slow : fast;
  auto split = static_cast<int>(workgroup_index(first_workgroup));
  const int channel =
      job.by_block.take_digit(split) * layout.across() + (is_interleaved ? fast : slow);
  const int end =
      channel < layout.channel_units ? smaller((split + 1) * layout.share, layout.term_units) : 0;
  const int64_t run = job.by_inner.divisor;
  const Unit* const own = static_cast<const Unit*>(job.values) + channel * run;

  float totals[kUnit] = {};
  float recent[kUnit] = {};
#pragma unroll 1
  for (int first = split * layout.share + member; first < end; first += kInFlight * layout.along) {
    using Words = Values<uint32_t, ceil_div(sizeof(Unit), sizeof(uint32_t))>;
    Words words[kInFlight] = {};
    static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
      int outer = first + i * layout.along;
      if (outer >= end) return;
      const int inner = job.by_inner.take_digit(outer);
      const Unit* const unit = own + (outer * (layout.channel_units * run) + inner);
      if constexpr (sizeof(Unit) == sizeof(Words)) {
        words[i] = load_whole(reinterpret_cast<const Words*>(unit));
      } else {
        words[i].at[0] = load_word(reinterpret_cast<const uint16_t*>(unit));
      }
    });
    static_for<kUnit>([&](int j) CONVKIT_FLATTENED {
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        if constexpr (std::is_same_v<Element, float>) {
          recent[j] += same_bits<float>(words[i].at[j]);
        } else {
          recent[j] += half_of<Element>(words[i].at[j / 2], j % 2);
        }
      });
      // The rounding of 16-bit terms hides that of any thread's sum.
      if constexpr (std::is_same_v<Element, float>) fold(totals[j], recent[j]);
    });
  }

  float* const sums = reinterpret_cast<float*>(shared_memory()) + thread_index();
  static_for<kUnit>(
      [&](int j) CONVKIT_FLATTENED { sums[j * kChannelSumThreads] = totals[j] + recent[j]; });
  const int apart = is_interleaved ? lanes : 1;
#pragma unroll 1
  for (int half = layout.along / 2; half > 0; half /= 2) {
    __syncthreads();
    if (member >= half) continue;
    static_for<kUnit>([&](int j) CONVKIT_FLATTENED {
      sums[j * kChannelSumThreads] += sums[j * kChannelSumThreads + half * apart];
    });
  }
  if (member > 0 || channel >= layout.channel_units) return;
  float* const partial = job.partial + split * job.channels;
  float all = 0;
  static_for<kUnit>([&](int j) CONVKIT_FLATTENED {
    if (is_interleaved) partial[channel * kUnit + j] = sums[j * kChannelSumThreads];
    all += sums[j * kChannelSumThreads];
  });
  if (!is_interleaved) partial[channel] = all;
}

}  // namespace

void sum_channels(const ChannelSums& sums, char* workspace, const Queue& queue) {
  const ChannelSumLayout layout(sums, queue.device);
  const SumsJob job{sums, layout, reinterpret_cast<float*>(workspace), Divider(layout.blocks),
                    Divider(layout.term_units / sums.outer)};
  with_element<float>(sums.dtype, [&](auto element) {
    using Element = decltype(element);
    constexpr int kPacket = kVectorBytes / sizeof(Element);
    launch(layout.unit == 1 ? sum_shares<Element, 1> : sum_shares<Element, kPacket>,
           {int64_t{layout.blocks} * layout.splits, kChannelSumThreads,
            kChannelSumThreads * layout.unit * static_cast<int>(sizeof(float))},
           queue, job);
  });
  add_partial_rows(sums.dtype, sums.sums, sums.channels, workspace, layout.splits, queue);
}

}  // namespace convkit::gpu
