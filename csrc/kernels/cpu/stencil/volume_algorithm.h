// The stencil for depthwise layers on volumes.
#pragma once

#include "cpu/stencil/algorithm.h"
#include "spectral/stacks.h"

namespace convkit::cpu {

struct VolumeStencil {
  static constexpr Traits kTraits{"direct", "volume_stencil", Sums::kDirect,
                                  Stencil::kTraits.reading, Takes::kVolumes};

  struct Config : Stencil::Config {
    int64_t strands;  // the vectors of groups that a thread takes together

    Choices choices() const { return Stencil::Config::choices() | Choices{{"strands", strands}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// A strand keeps a ring of source slices, then the rest. Areas and offsets count vectors.
struct RingLayout {
  int64_t source_area;
  int64_t taps_area;
  int64_t target_area;
  int64_t filter;  // or its gradient
  int64_t slice;   // of the target
  int64_t totals;  // of the result's long sums
  int64_t strand;
  int64_t thread_bytes;

  RingLayout(const Stacks& stacks, int64_t strands, int vector_bytes) {
    const Correlation& work = stacks.correlation;
    source_area = used_area(work.left);
    taps_area = used_area(stacks.is_weight ? work.result : work.right);
    target_area = used_area(stacks.is_weight ? work.right : work.result);
    filter = smaller(stacks.depth.taps, stacks.depth.sources) * source_area;
    slice = filter + stacks.depth.taps * taps_area;
    totals = slice + target_area;
    strand = totals + (stacks.is_weight ? slice - filter : target_area);
    thread_bytes = round_up(strands * strand * vector_bytes, kWorkspaceAlignment);
  }
};

}  // namespace convkit::cpu
