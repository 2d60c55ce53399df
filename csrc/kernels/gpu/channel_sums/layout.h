// The sum of each channel of a dense tensor: the gradient of a bias. Workgroups sum shares of the
// terms, which are then added in a fixed order.
#pragma once

#include "core/device.h"
#include "core/problem.h"

namespace convkit::gpu {

constexpr int kChannelSumThreads = 256;
constexpr int64_t kMostChannelTerms = 1 << 30;  // and channels

// Of a tensor [outer, channels, inner], of any dtype but float64.
struct ChannelSums {
  DType dtype;
  const void* values;
  void* sums;
  int64_t outer;
  int64_t channels;
  int64_t inner;
};

// A unit is what a thread loads at once: of neighbouring channels if `inner` is one, else of terms.
struct ChannelSumLayout {
  int unit;
  int channel_units;
  int term_units;
  int along;   // the threads that share their channels; a power of two
  int share;   // the term units of a workgroup
  int blocks;  // of channel units
  int splits;

  ChannelSumLayout(const ChannelSums& job, const DeviceLimits& device) {
    constexpr int kWorkgroupsPerProcessor = 8;
    constexpr int kFewestTermsOfThread = 8;
    const bool is_interleaved = job.inner == 1;
    const auto first = static_cast<int64_t>(reinterpret_cast<uintptr_t>(job.values));
    const int64_t run_bytes =
        (is_interleaved ? job.channels : job.inner) * element_bytes(job.dtype);
    unit = (first | run_bytes) % kVectorBytes == 0 ? packet_size(job.dtype) : 1;
    channel_units = static_cast<int>(job.channels / (is_interleaved ? unit : 1));
    term_units = static_cast<int>(job.outer * job.inner / (is_interleaved ? 1 : unit));
    // Interleaved channels are taken in runs of a few cache lines, or else all.
    constexpr int kMostAcross = 32;
    along = kChannelSumThreads;
    while (along > kChannelSumThreads / kMostAcross && across() < channel_units &&
           (is_interleaved || along * kFewestTermsOfThread > term_units))
      along /= 2;
    blocks = ceil_div(channel_units, across());
    const int most = larger(device.processors * kWorkgroupsPerProcessor / blocks, 1);
    share = larger(ceil_div(term_units, most), along * kFewestTermsOfThread);
    splits = ceil_div(term_units, share);
  }

  CONVKIT_INLINE int across() const { return kChannelSumThreads / along; }
  int64_t workspace_bytes(const ChannelSums& job) const {
    return splits * job.channels * element_bytes(DType::kFloat32);
  }
};

}  // namespace convkit::gpu
