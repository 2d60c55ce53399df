#include "common/gpu_costs.h"
#include "common/planar_copies.h"

namespace convkit {
namespace {

// The engines that work plane by plane.
void offer_gpu_planar(Search& search) {
  if (!search.has_coverage) return;
  offer_gpu_toeplitz(search);
  offer_gpu_chip_tiles(search);
  offer_gpu_large_tiles(search);
}

// The best of them on planar copies, which get up to three quarters of the workspace.
void offer_planar_copies(Search& search) {
  const Problem& problem = search.problem;
  const int64_t total = PlanarPiece::total(problem);
  const int64_t unit_bytes = PlanarPiece(problem, 0, 1, nullptr).bytes;
  if (unit_bytes == 0) return;
  const int64_t most =
      (search.options.workspace_limit - search.options.workspace_limit / 4) / unit_bytes;
  if (most == 0) return;
  const int64_t count = even_piece(total, most);
  const PlanarPiece piece(problem, 0, count, nullptr);
  PlanOptions options = search.options;
  options.workspace_limit -= piece.bytes;
  Search inner(piece.planar, search.device, options);
  offer_gpu_planar(inner);
  std::optional<Plan> plan = inner.best();
  if (!plan) return;
  const Geometry& geometry = problem.geometry;
  const int copies =
      (PlanarPiece::needs_copy(problem.input, geometry.groups * geometry.inputs) ? 1 : 0) +
      (PlanarPiece::needs_copy(problem.output, geometry.groups * geometry.outputs) ? 1 : 0);
  const int64_t pieces = ceil_div(total, count);
  plan->planar_piece = count;
  plan->workspace_bytes += piece.bytes;
  // A shorter last piece may take fewer chunks.
  const Problem last = PlanarPiece(problem, 0, total - (pieces - 1) * count, nullptr).planar;
  const int64_t last_launches =
      plan->algorithm == Algorithm::kStagedTiles  ? staged_launches(last, *plan)
      : plan->algorithm == Algorithm::kLargeTiles ? large_launches(last, *plan, search.device)
                                                  : plan->launches;
  plan->launches = (pieces - 1) * plan->launches + last_launches + pieces * copies;
  plan->seconds = product(pieces, plan->seconds + copies * kLaunchSeconds +
                                      memory_seconds(search.device, product(2, piece.bytes)));
  search.offer(*plan);
}

}  // namespace

Plan make_plan(const Problem& problem, const DeviceLimits& device, const PlanOptions& options) {
  Search search(problem, device, options);
  if (device.is_gpu) {
    offer_gpu_direct(search);
    offer_gpu_implicit_gemm(search);
    offer_gpu_planar(search);
    if (search.has_coverage) offer_planar_copies(search);
  } else {
    offer_cpu_direct(search);
    if (search.has_coverage) offer_cpu_tiles(search);
  }
  if (const std::optional<Plan>& best = search.best()) return *best;
  // The direct engines always offer a plan, so a forced choice was ruled out.
  return make_plan(problem, device,
                   {options.workspace_limit, options.allow_tf32, options.allow_matrix_cores});
}

}  // namespace convkit
