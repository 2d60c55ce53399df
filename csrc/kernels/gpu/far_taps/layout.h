// Which results a thread takes, for the planner and the kernels.
#pragma once

#include "gpu/shared/along_rows.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {

constexpr int kFarThreads = 256;
constexpr int kFarWorkgroups = 3;  // that a processor's registers hold
constexpr int kFarResults = 8;     // of a thread
constexpr int kFarTapsAtOnce = 4;
constexpr int kFarLanes = 64;  // on neighbouring results

// A thread's results make a comb. They lie whole strides apart, so the same taps reach them all.
struct FarLayout {
  int64_t spacing;
  int64_t blocks;  // of a line; each has `spacing` combs
  int64_t combs;   // of one filter

  // `problem` is along_rows().
  explicit FarLayout(const Problem& problem)
      : spacing(kFarLanes * (problem.transposed() ? problem.geometry.x.stride : 1)),
        blocks(ceil_div(problem.target_size(problem.geometry.x), spacing * kFarResults)),
        combs(problem.geometry.batch * problem.geometry.y.output * blocks * spacing) {}
};

inline int64_t tap_chunks(const Problem& problem) {
  return ceil_div(problem.geometry.x.kernel, kFarTapsAtOnce);
}

}  // namespace convkit::gpu
