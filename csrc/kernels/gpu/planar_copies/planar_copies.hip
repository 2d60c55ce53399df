// Transposes between channels-last tensors and their planar copies.
#include "gpu/device/platform.h"
#include "gpu/planar_copies/planar_copies.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;
[[maybe_unused]] constexpr int kResident = 4;  // enough loads in flight to fill the memory bus

struct Transposition {
  Strided interleaved;
  Strided planar;
  int64_t samples;
  int64_t channels;
  int64_t channel_blocks;
  int64_t pixel_blocks;
  int pixels;
  Divider width;
  int64_t workgroups = 0;
};

// A thread turns kChannels channels of a packet of pixels, in its registers.
template <class Bits, int kChannels, bool kToPlanar>
CONVKIT_KERNEL(kThreads, kResident)
transpose(CONVKIT_PARAMETERS(Transposition) job, int64_t first_workgroup) {
  constexpr int kPixels = kVectorBytes / sizeof(Bits);
  constexpr int kBlockLanes = kChannelLanes * kPixelLanes;
  using OfPixel = Values<Bits, kChannels>;
  using OfChannel = Values<Bits, kPixels>;
  // Backwards, so as to start with what the last launch left in the cache, and end with what the
  // next one reads first.
  int64_t sample =
      (job.workgroups - 1 - workgroup_index(first_workgroup)) * (kThreads / kBlockLanes) +
      thread_index() / kBlockLanes;
  const int64_t channel =
      (take_digit(sample, job.channel_blocks) * kChannelLanes + thread_index() % kChannelLanes) *
      kChannels;
  const int64_t first_pixel = (take_digit(sample, job.pixel_blocks) * kPixelLanes +
                               thread_index() / kChannelLanes % kPixelLanes) *
                              kPixels;
  if (!kToPlanar) await_previous_launch();
  if (sample >= job.samples || channel >= job.channels || first_pixel >= job.pixels) return;
  const int pixels = job.pixels - static_cast<int>(first_pixel);
  const auto pixel_at = [&](int i) CONVKIT_FLATTENED -> OfPixel& {
    int y = static_cast<int>(first_pixel) + i;
    const int x = job.width.take_digit(y);
    return *reinterpret_cast<OfPixel*>(static_cast<Bits*>(job.interleaved.data) +
                                       sample * job.interleaved.outer + channel +
                                       y * job.interleaved.row + x * job.interleaved.column);
  };
  const auto channel_at = [&](int i) CONVKIT_FLATTENED -> OfChannel& {
    return *reinterpret_cast<OfChannel*>(static_cast<Bits*>(job.planar.data) +
                                         sample * job.planar.outer +
                                         (channel + i) * job.planar.channel + first_pixel);
  };
  OfPixel by_pixel[kPixels] = {};
  OfChannel by_channel[kChannels] = {};
  if constexpr (kToPlanar) {
    static_for<kPixels>([&](int i) CONVKIT_FLATTENED {
      if (i < pixels) by_pixel[i] = pixel_at(i);
    });
  } else if (pixels >= kPixels) {
    static_for<kChannels>([&](int i) CONVKIT_FLATTENED { by_channel[i] = channel_at(i); });
  } else {
    // Nothing has written the end of a plane's last packet.
    static_for<kChannels * kPixels>([&](int i) CONVKIT_FLATTENED {
      if (i % kPixels < pixels)
        by_channel[i / kPixels].at[i % kPixels] = channel_at(i / kPixels).at[i % kPixels];
    });
  }
  static_for<kChannels * kPixels>([&](int i) CONVKIT_FLATTENED {
    Bits& interleaved = by_pixel[i % kPixels].at[i / kPixels];
    Bits& planar = by_channel[i / kPixels].at[i % kPixels];
    (kToPlanar ? planar : interleaved) = kToPlanar ? interleaved : planar;
  });
  if constexpr (kToPlanar) {
    static_for<kChannels>([&](int i)
                              CONVKIT_FLATTENED { store_whole(channel_at(i), by_channel[i]); });
  } else {
    static_for<kPixels>([&](int i) CONVKIT_FLATTENED {
      if (i < pixels) store_whole(pixel_at(i), by_pixel[i]);
    });
  }
}

template <class Bits, bool kToPlanar>
void launch_transposition(Transposition job, const Queue& queue) {
  const Strided& tensor = job.interleaved;
  const auto first = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) / sizeof(Bits));
  constexpr int kWide = sizeof(Bits) * kWideChannels <= kVectorBytes ? kWideChannels : 1;
  const bool is_wide =
      (first | tensor.outer | tensor.row | tensor.column | job.channels) % kWideChannels == 0;
  job.channel_blocks = ceil_div(job.channels, kChannelLanes * (is_wide ? kWide : 1));
  job.pixel_blocks = ceil_div<int64_t>(job.pixels, kPixelLanes * kVectorBytes / sizeof(Bits));
  const int64_t blocks = job.samples * job.channel_blocks * job.pixel_blocks;
  job.workgroups = ceil_div(blocks * kChannelLanes * kPixelLanes, kThreads);
  launch(is_wide ? transpose<Bits, kWide, kToPlanar> : transpose<Bits, 1, kToPlanar>,
         {job.workgroups, kThreads, 0, kToPlanar ? Start::kInTurn : Start::kEarly}, queue, job);
}

template <bool kToPlanar>
void copy_one_way(const PlanarCopy& copy, const Queue& queue) {
  const Transposition job{copy.interleaved,
                          copy.planar,
                          copy.samples,
                          copy.channels,
                          0,
                          0,
                          static_cast<int>(copy.rows * copy.width),
                          Divider(copy.width)};
  switch (element_bytes(copy.dtype)) {
    case sizeof(uint16_t):
      return launch_transposition<uint16_t, kToPlanar>(job, queue);
    case sizeof(uint32_t):
      return launch_transposition<uint32_t, kToPlanar>(job, queue);
    default:
      return launch_transposition<uint64_t, kToPlanar>(job, queue);
  }
}

}  // namespace

void copy_planes(const PlanarCopy& copy, const Queue& queue) {
  (copy.to_planar ? copy_one_way<true> : copy_one_way<false>)(copy, queue);
}

}  // namespace convkit::gpu
