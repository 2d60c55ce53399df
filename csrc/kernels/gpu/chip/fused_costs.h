// How the two fused algorithms may divide their work, and what ready spectra cost them.
#pragma once

#include "gpu/chip/costs.h"
#include "gpu/chip/fused_layout.h"

namespace convkit::gpu::chip {

// A thread waits for ready spectra. With so many threads on a processor, that doubles its time.
inline const Cost kReadyThreads{"gpu.chip.ready_threads", 130};
// A kernel first fetches its code, which grows with its tile.
inline const Cost kColdCodeSecondsPerSide{"gpu.chip.cold_code_seconds_per_side", 4e-8};
inline const Cost kReadyCodeSecondsPerSide{"gpu.chip.ready_code_seconds_per_side", 3e-8};
inline const Cost kLongestCodeSeconds{"gpu.chip.longest_code_seconds", 5e-6};  // of ready spectra
// Of a sample's wait, for each further share of its sector that comes with it.
inline const Cost kSampleScrapShare{"gpu.chip.sample_scrap_share", 0.3};
inline const Cost kColdMendingSeconds{"gpu.chip.cold_mending_seconds", 8e-6};

struct FusedCandidate : Candidate {
  Ready ready;

  FusedCandidate(const Candidate& plain, Ready operand) : Candidate(plain), ready(operand) {}

  bool is_ready() const { return ready != Ready::kNone; }

  FusedConfig config(int slots, int64_t share, int64_t tiles) const {
    return {side,
            ready,
            slots,
            share,
            ceil_div(tiles, share),
            /*takes_channels=*/false,
            search.problem.boundary != Boundary::kZeros};
  }

  // Ready spectra make no sense where each is used once.
  bool makes_sense() const {
    const double most_tiles =
        product(extents.groups, larger(extents.rows, extents.columns), extents.terms);
    return !is_ready() || (most_tiles <= kMaxExtent &&
                           (ready == Ready::kLeft ? extents.columns : extents.rows) > 1);
  }

  // What clean data pays where no test for zeros can rule out silence.
  double presumed_silence_seconds() const {
    const Correlation work = correlation();
    if (zero_test(work) != ZeroTest::kNone || probed_cells(work) == 0) return 0;
    return costs[kColdMendingSeconds] + product(extents.columns, probe_seconds(search, work));
  }

  // The fused kernel's launch and mending, and all of the kernel that makes ready spectra.
  double fixed_seconds() const {
    const double own =
        costs[kLaunchSeconds] + side * costs[kColdCodeSecondsPerSide] + presumed_silence_seconds();
    if (!is_ready()) return own;
    const ReadyLayout layout(ready, extents, tile());
    const double line = load_column + transform_line;
    return own + costs[kLaunchSeconds] + side * costs[kReadyCodeSecondsPerSide] +
           (side == kLargestUnrolledTile ? costs[kLongestCodeSeconds] : 0) +
           (line * costs[kCyclesPerInstruction] + 3 * costs[kMemoryLatencyCycles]) *
               costs[kCycleSeconds] +
           issue_seconds(search,
                         product(layout.box.count(), side, line) / costs[kIssueEfficiency]) +
           memory_seconds(search, product(layout.bytes));
  }

  // Of the fused kernel, with its tensors' traffic.
  double fused_seconds(double workgroups, int slots, int shared_bytes, double busy,
                       double alone) const {
    const double bytes =
        search.tensor_bytes() * (1 + (access_waste - 1) * costs[kSampleScrapShare]);
    return overlapped((is_ready() ? 1 + costs[kReadyThreads] / chip_tile_threads(side) : 1) *
                          kernel_seconds(workgroups, slots, shared_bytes, busy, alone, bytes),
                      tensor_seconds);
  }

  // Calls visit(share) for a few ways to deal `tiles` tiles to workgroups of which `others` more
  // run beside them: from as few workgroups as can be to many waves.
  template <class Visit>
  void for_each_share(int64_t tiles, double others, const Visit& visit) const {
    constexpr int kMostWorkgroupsPerProcessor = 32;
    const int64_t fewest = ceil_div(tiles, kMostTilesPerWorkgroup);
    if (const std::optional<int64_t> splits = search.forced("splits"))
      return visit(ceil_div(tiles, larger(*splits, fewest)));
    int64_t last_share = 0;
    for (int workgroups = 0; workgroups <= kMostWorkgroupsPerProcessor;
         workgroups += 1 + workgroups / 3) {
      const auto splits =
          static_cast<int64_t>(product(workgroups, search.device.processors) / others);
      const int64_t share = ceil_div(tiles, larger(splits, fewest));
      if (share != last_share) visit(share);
      last_share = share;
    }
  }

  // Slot counts that waste few lanes, in steps of about a fifth.
  template <class Visit>
  void for_each_slot_count(int multiple, const Visit& visit) const {
    int last = 0;
    for (int wavefronts = 1; last + multiple <= most_slots(); wavefronts += 1 + wavefronts / 5) {
      const int slots = smaller(wavefronts * search.device.wavefront_size / side, most_slots()) /
                        multiple * multiple;
      if (slots > last && search.allows("slots", slots)) visit(slots);
      last = slots;
    }
  }
};

// Calls visit(candidate) for the tiles of the variants without ready spectra, under any boundary.
template <class Visit>
void for_each_plain_candidate(Search& search, const Visit& visit) {
  for_each_candidate(search, ChipTileSides{}, [&](Candidate tile) {
    tile.load_column += tile.echo_column();
    tile.store_column += tile.fold_column();
    visit(tile);
  });
}

}  // namespace convkit::gpu::chip
