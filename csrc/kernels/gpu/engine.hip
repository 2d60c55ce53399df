#include "gpu/algorithms.h"
#include "gpu/platform.h"

namespace convkit::gpu {
namespace {

Launcher& launcher_for(const Plan& plan, Role result) {
  switch (plan.algorithm) {
    case Algorithm::kImplicitGemm:
      if (plan.variant == Variant::kPatches) return run_patch_gemm;
      if (plan.variant == Variant::kToeplitz) return run_toeplitz_gemm;
      return result == Role::kWeight ? run_implicit_gemm_weight_gradient : run_implicit_gemm;
    case Algorithm::kFusedTiles:
      return run_fused_tiles;
    case Algorithm::kFusedSum:
      return run_fused_sum;
    case Algorithm::kStagedTiles:
      return run_staged_tiles;
    case Algorithm::kLargeTiles:
      return run_large_tiles;
    case Algorithm::kDirect:
      if (plan.variant == Variant::kPoints) return run_direct_points;
      if (plan.variant == Variant::kStencil) return run_direct_stencil;
      break;
  }
  return result == Role::kWeight ? run_direct_weight_gradient : run_direct;
}

}  // namespace

DeviceLimits query_device(int index) {
  DeviceLimits limits = query_platform(index);
  limits.max_workgroup_size = smaller(limits.max_workgroup_size, kMaxWorkgroupSize);
  limits.shared_bytes = smaller(limits.shared_bytes, kSharedBytesCeiling);
  return limits;
}

void convolve(const Problem& problem, const Plan& plan, char* workspace, const Queue& queue) {
  Launcher& launcher = launcher_for(plan, problem.result);
  if (plan.planar_piece > 0) {
    run_on_planar_copies(launcher, problem, plan, workspace, queue);
  } else {
    launcher(problem, plan, workspace, queue);
  }
}

}  // namespace convkit::gpu
