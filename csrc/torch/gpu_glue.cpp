#include "gpu_glue.h"

#include <c10/util/Exception.h>

#include "gpu/boundaries/boundaries.h"
#include "gpu/engine.h"
#include "gpu/kept_spectra/engine.h"
#include "gpu/planar_copies/planar_copies.h"
#include "runtime.h"

// CUDA and ROCm builds of PyTorch both export this, under this name. Its header hides it behind
// macros that only PyTorch's own source translation sets.
extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t device_index, void** stream);

namespace convkit {
namespace {

gpu::Queue current_queue(int index) {
  void* stream = nullptr;
  TORCH_CHECK(aoti_torch_get_current_cuda_stream(index, &stream) == 0,
              "torch_convkit: cannot get the current stream of GPU ", index);
  return {stream, device_limits(index)};
}

}  // namespace

DeviceLimits query_gpu(int index) { return gpu::query_device(index); }

bool is_capturing_on_gpu(int index) { return gpu::is_capturing(current_queue(index)); }

void convolve_on_gpu(int index, const Problem& problem, const Plan& plan, char* workspace) {
  gpu::convolve(problem, plan, workspace, current_queue(index));
}

void convolve_in_one_pass_on_gpu(int index, const Problem& of_output, const Problem& of_weight,
                                 const Plan& plan, char* workspace) {
  gpu::convolve_in_one_pass(of_output, of_weight, plan, workspace, current_queue(index));
}

void copy_planes_on_gpu(int index, const PlanarCopy& copy) {
  gpu::copy_planes(copy, current_queue(index));
}

void fold_margins_on_gpu(int index, const MarginCopy& step) {
  gpu::copy_margins(step, current_queue(index));
}

void sum_channels_on_gpu(int index, const gpu::ChannelSums& sums, char* workspace) {
  gpu::sum_channels(sums, workspace, current_queue(index));
}

void repack_on_gpu(int index, const Repack& job) { gpu::repack(job, current_queue(index)); }

void filter_by_kept_on_gpu(int index, const gpu::KeptPlan& plan, const gpu::KeptKernel& kernel,
                           bool is_adjoint, const float* source, float* target, char* workspace) {
  gpu::filter_by_kept(plan, kernel, is_adjoint, source, target, workspace, current_queue(index));
}

void start_solver_on_gpu(int index, const gpu::KeptPlan& plan, const gpu::KeptKernel& kernel,
                         const float* known, float* coverage, char* workspace) {
  gpu::start_solver(plan, kernel, known, coverage, workspace, current_queue(index));
}

void run_solver_on_gpu(int index, const gpu::KeptPlan& plan, char* kept,
                       const gpu::SolverSteps& steps, char* workspace) {
  gpu::run_solver(plan, kept, steps, workspace, current_queue(index));
}

}  // namespace convkit
