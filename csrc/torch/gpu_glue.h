// Runs the GPU kernels on PyTorch's current stream. In a CPU build, these say how to get them.
#pragma once

#include "core/repack.h"
#include "gpu/channel_sums/layout.h"
#include "gpu/kept_spectra/plan.h"
#include "planar/algorithm.h"

namespace convkit {

DeviceLimits query_gpu(int index);

// The caller has made `index` the current device.
bool is_capturing_on_gpu(int index);
void convolve_on_gpu(int index, const Problem& problem, const Plan& plan, char* workspace);
void convolve_in_one_pass_on_gpu(int index, const Problem& of_output, const Problem& of_weight,
                                 const Plan& plan, char* workspace);
void copy_planes_on_gpu(int index, const PlanarCopy& copy);
void fold_margins_on_gpu(int index, const MarginCopy& step);
void sum_channels_on_gpu(int index, const gpu::ChannelSums& sums, char* workspace);
void repack_on_gpu(int index, const Repack& job);
void filter_by_kept_on_gpu(int index, const gpu::KeptPlan& plan, const gpu::KeptKernel& kernel,
                           bool is_adjoint, const float* source, float* target, char* workspace);
void start_solver_on_gpu(int index, const gpu::KeptPlan& plan, const gpu::KeptKernel& kernel,
                         const float* known, float* coverage, char* workspace);
void run_solver_on_gpu(int index, const gpu::KeptPlan& plan, char* kept,
                       const gpu::SolverSteps& steps, char* workspace);

}  // namespace convkit
