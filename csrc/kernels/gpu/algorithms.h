// The launchers behind convolve().
#pragma once

#include "gpu/engine.h"

namespace convkit::gpu {

using Launcher = void(const Problem& problem, const Plan& plan, char* workspace,
                      const Queue& queue);

Launcher run_direct;
Launcher run_direct_points;
Launcher run_direct_stencil;
Launcher run_direct_weight_gradient;
Launcher run_implicit_gemm;
Launcher run_implicit_gemm_weight_gradient;
Launcher run_patch_gemm;
Launcher run_toeplitz_gemm;
Launcher run_fused_tiles;
Launcher run_fused_sum;
Launcher run_staged_tiles;
Launcher run_large_tiles;

// Runs `launcher` on planar copies of the tensors that are channels-last.
void run_on_planar_copies(Launcher& launcher, const Problem& problem, const Plan& plan,
                          char* workspace, const Queue& queue);

// Partial sums of a weight gradient, in the arithmetic type, for the taps `y` and `x`.
struct PartialSums {
  Strided sums;
  int64_t split_stride;
  int64_t splits;
  TapRange y;
  TapRange x;

  // Laid out like a contiguous weight, split after split.
  static PartialSums packed(void* data, const Geometry& geometry, int64_t splits, TapRange y,
                            TapRange x) {
    const int64_t taps = y.count * x.count;
    return {
        {data, geometry.inputs * taps, taps, x.count, 1}, geometry.filters() * taps, splits, y, x};
  }
};

// Adds the splits in a fixed order and writes the weight gradient, with zeros at all other taps.
void add_partial_sums(const Problem& problem, const PartialSums& partial, const Queue& queue);

// Zeroes a weight gradient that has taps which never meet the image.
void zero_dropped_taps(const Problem& problem, const Queue& queue);

// Where an engine has noted its troubles (common/troubles.h). Mending starts early, and reads the
// flags that are older than the last launch while that still runs.
struct TroubleFlags {
  const int* early;
  int64_t early_count;
  const int* late;
};

// The last launch of an engine that needs_mending().
void mend_results(const Correlation& correlation, const TroubleFlags& flags, const Queue& queue);

}  // namespace convkit::gpu
