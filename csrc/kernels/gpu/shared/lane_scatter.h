// How scattered the loads are of a kernel whose lanes take neighbouring results in memory.
#pragma once

#include "gpu/shared/costs.h"

namespace convkit::gpu {

// Of weights that lie whole cache lines apart, and so all in one bank of the cache.
inline const Cost kSameBankFactor{"gpu.same_bank_factor", 2};

struct LaneScatter {
  static constexpr int kFewestLanes = 32;

  double source;
  double weight = 0;

  explicit LaneScatter(const Search& search) {
    const Problem& problem = search.problem;
    const Strided& from = problem.source();
    const int64_t step = problem.transposed() ? 1 : problem.geometry.x.stride;
    source = scatter(from.column * step, problem.dtype);
    if (!problem.target().channels_last()) {
      // Short rows put a wavefront on several of them.
      source += 1 / product(problem.target_size(problem.geometry.x));
      return;
    }
    const int64_t targets = problem.targets();
    source = problem.geometry.groups == 1
                 ? 0
                 : scatter(from.channel * problem.sources(), problem.dtype) / product(targets);
    const int64_t apart =
        targets > 1 ? problem.weight_target_stride() : problem.weight_group_stride();
    const bool shares_bank = apart * element_bytes(problem.dtype) % kCacheLineBytes == 0;
    weight = scatter(apart, problem.dtype) * (shares_bank ? search.costs[kSameBankFactor] : 1) *
             smaller(product(problem.geometry.groups, targets) / kFewestLanes, 1.0);
    // With few channels, a wavefront spans several pixels.
    source +=
        scatter(from.column * step, problem.dtype) / product(problem.geometry.groups, targets);
  }
};

}  // namespace convkit::gpu
