// Takes the place of gpu_glue.cpp in a build without GPU kernels.
#include <c10/util/Exception.h>

#include "gpu_glue.h"

namespace convkit {
namespace {

[[noreturn]] void refuse() {
  TORCH_CHECK(false,
              "torch_convkit was built without GPU kernels, because CONVKIT_CPU_ONLY was set, or "
              "because the build saw neither a GPU nor a GPU compiler that matches this PyTorch. "
              "Unset CONVKIT_CPU_ONLY, and install nvcc (set CUDA_HOME) or hipcc (set ROCM_HOME); "
              "then, in the source folder, run: "
              "pip install --no-build-isolation --no-deps --force-reinstall .");
}

}  // namespace

DeviceLimits query_gpu(int /*index*/) { refuse(); }

bool is_capturing_on_gpu(int /*index*/) { refuse(); }

void convolve_on_gpu(int /*index*/, const Problem& /*problem*/, const Plan& /*plan*/,
                     char* /*workspace*/) {
  refuse();
}

void convolve_in_one_pass_on_gpu(int /*index*/, const Problem& /*of_output*/,
                                 const Problem& /*of_weight*/, const Plan& /*plan*/,
                                 char* /*workspace*/) {
  refuse();
}

void copy_planes_on_gpu(int /*index*/, const PlanarCopy& /*copy*/) { refuse(); }

void fold_margins_on_gpu(int /*index*/, const MarginCopy& /*step*/) { refuse(); }

void sum_channels_on_gpu(int /*index*/, const gpu::ChannelSums& /*sums*/, char* /*workspace*/) {
  refuse();
}

void repack_on_gpu(int /*index*/, const Repack& /*job*/) { refuse(); }

void filter_by_kept_on_gpu(int /*index*/, const gpu::KeptPlan& /*plan*/,
                           const gpu::KeptKernel& /*kernel*/, bool /*is_adjoint*/,
                           const float* /*source*/, float* /*target*/, char* /*workspace*/) {
  refuse();
}

void start_solver_on_gpu(int /*index*/, const gpu::KeptPlan& /*plan*/,
                         const gpu::KeptKernel& /*kernel*/, const float* /*known*/,
                         float* /*coverage*/, char* /*workspace*/) {
  refuse();
}

void run_solver_on_gpu(int /*index*/, const gpu::KeptPlan& /*plan*/, char* /*kept*/,
                       const gpu::SolverSteps& /*steps*/, char* /*workspace*/) {
  refuse();
}

}  // namespace convkit
