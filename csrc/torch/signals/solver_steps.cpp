// The operators behind richardson_lucy on a GPU, whose steps run inside the sweeps of a kept
// spectrum. Images are float32 and contiguous, and slide along their last psf.dim() dimensions.
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "gpu_glue.h"
#include "kept_route.h"
#include "workspace.h"

namespace convkit {
namespace {

constexpr const char* kFunction = "richardson_lucy";

std::optional<gpu::KeptPlan> plan_for(const at::Tensor& images, const at::Tensor& psf,
                                      std::string_view boundary,
                                      const std::optional<KeptRival>& rival = std::nullopt) {
  at::DimVector dims;
  for (int64_t dim = -psf.dim(); dim < 0; ++dim) dims.push_back(dim);
  const SignalCall call{
      Role::kOutput,
      images,
      psf,
      c10::SymDimVector(images.sym_sizes()),
      at::kFloat,
      {dims, Mode::kSame, parse_boundary(kFunction, boundary), /*flips=*/true, Spectrum::kKept}};
  call.check();
  if (images.numel() == 0 || !images.is_cuda()) return std::nullopt;
  const std::optional<KeptShape> shape = kept_shape(call, SignalLayout(call));
  return shape ? kept_plan(*shape, images.device(), rival) : std::nullopt;
}

const float* checked(const char* argument, const at::Tensor& tensor, const at::Tensor& like,
                     int64_t count) {
  TORCH_CHECK(tensor.scalar_type() == at::kFloat && tensor.device() == like.device() &&
                  tensor.is_contiguous() && tensor.numel() == count,
              kFunction, ": bad ", argument);
  return floats_of(tensor);
}

// Returns the PSF's spectrum, and the adjoint of the mask `known`; or nothing, if layers should
// take the steps. Without a mask, that adjoint is of one image; on a circle it is then empty, for
// ones.
std::vector<at::Tensor> start_solver(const at::Tensor& images,
                                     const std::optional<at::Tensor>& mask, const at::Tensor& psf,
                                     std::string_view boundary) {
  // Half of those in a step.
  constexpr int kLayerPasses = 4;
  std::optional<gpu::KeptPlan> plan =
      plan_for(images, psf, boundary, KeptRival{false, kLayerPasses});
  if (!plan) return {};
  const c10::DeviceGuard guard(images.device());
  const bool has_coverage = mask || plan->shape.boundary != Boundary::kCircular;
  const at::Tensor known =
      mask           ? *mask
      : has_coverage ? at::ones(images.sizes().slice(images.dim() - psf.dim()), images.options())
                     : at::empty({0}, images.options());
  if (has_coverage) plan = plan_for(known, psf, boundary).value();
  const at::Tensor kept = allocate_bytes(plan->kept_bytes(), images);
  const at::Tensor coverage = at::empty(known.sizes(), known.options());
  const Workspace workspace(plan->workspace_bytes(), images.device());
  start_solver_on_gpu(images.device().index(), *plan,
                      {checked("psf", psf, images, psf.numel()), /*flips=*/true,
                       /*conjugates=*/false, bytes_of(kept), 0},
                      checked("mask", known, images, known.numel()),
                      has_coverage ? floats_of(coverage) : nullptr, workspace.data());
  return {kept, coverage};
}

at::Tensor run_solver(const at::Tensor& start, const at::Tensor& observed, const at::Tensor& psf,
                      std::string_view boundary, const at::Tensor& kept, const at::Tensor& coverage,
                      double least_coverage, const at::Tensor& floors,
                      const std::optional<at::Tensor>& background, int64_t steps) {
  const std::optional<gpu::KeptPlan> plan = plan_for(start, psf, boundary);
  TORCH_CHECK(plan, kFunction, ": the workspace limit was lowered during the run");
  TORCH_CHECK(steps > 0 && steps <= kMaxExtent && kept.device() == start.device() &&
                  static_cast<int64_t>(kept.nbytes()) == plan->kept_bytes(),
              kFunction, ": bad steps or spectrum");
  const int64_t pixels = start.numel();
  const int64_t images = plan->shape.images;
  const bool shares_coverage = coverage.numel() != pixels;
  const c10::DeviceGuard guard(start.device());
  const at::Tensor estimate = at::empty(start.sizes(), start.options());
  const Workspace workspace(plan->workspace_bytes(), start.device());
  run_solver_on_gpu(
      start.device().index(), *plan, bytes_of(kept),
      {checked("image", observed, start, pixels), checked("start", start, start, pixels),
       floats_of(estimate), checked("floors", floors, start, images),
       coverage.numel() == 0
           ? nullptr
           : checked("coverage", coverage, start, shares_coverage ? pixels / images : pixels),
       shares_coverage, static_cast<float>(least_coverage),
       background ? checked("background", *background, start, pixels) : nullptr,
       static_cast<int>(steps)},
      workspace.data());
  return estimate;
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, CUDA, library) {
  library.impl("_start_solver", TORCH_FN(start_solver));
  library.impl("_run_solver", TORCH_FN(run_solver));
}

}  // namespace convkit
