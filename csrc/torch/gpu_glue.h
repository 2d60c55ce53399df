// Runs the GPU kernels on PyTorch's current stream. In a CPU build, these say how to get them.
#pragma once

#include "core/repack.h"
#include "plan/plan.h"

namespace convkit {

DeviceLimits query_gpu(int index);

// The caller has made `index` the current device.
bool is_capturing_on_gpu(int index);
void convolve_on_gpu(int index, const Problem& problem, const Plan& plan, char* workspace);
void repack_on_gpu(int index, const Repack& job);

}  // namespace convkit
