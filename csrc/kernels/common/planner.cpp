#include "common/gpu_costs.h"
#include "common/planar_copies.h"

namespace convkit {
namespace {

// The engines that work plane by plane.
void offer_gpu_planar(Search& search) {
  if (!search.is_spectral) return;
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
  plan->launches = pieces * (plan->launches + copies);
  plan->seconds = product(pieces, plan->seconds + copies * kLaunchSeconds +
                                      memory_seconds(search.device, product(2, piece.bytes)));
  search.offer(*plan);
}

}  // namespace

Search::Search(const Problem& searched, const DeviceLimits& limits, const PlanOptions& chosen)
    : problem(searched),
      device(limits),
      options(chosen),
      is_spectral(fits_32_bits() && useful_taps(problem.geometry.y).count > 0 &&
                  useful_taps(problem.geometry.x).count > 0) {
  if (!is_spectral) return;
  y = coverage(problem.geometry.y, problem.result);
  x = coverage(problem.geometry.x, problem.result);
}

void Search::offer(const Plan& plan, bool is_least) {
  constexpr double kPenaltyOverLimit = 8;
  if (!wants(plan.variant)) return;
  const bool fits = plan.workspace_bytes <= options.workspace_limit;
  const double score = plan.seconds * (fits ? 1 : kPenaltyOverLimit);
  if ((fits || is_least) && score < best_score_) {
    best_ = plan;
    best_score_ = score;
  }
}

double Search::tensor_bytes() const {
  const Geometry& geometry = problem.geometry;
  return product(
      element_bytes(problem.dtype), geometry.groups,
      product(geometry.batch, geometry.inputs, geometry.y.input, geometry.x.input) +
          product(geometry.batch, geometry.outputs, geometry.y.output, geometry.x.output) +
          product(geometry.inputs, geometry.outputs, geometry.y.kernel, geometry.x.kernel));
}

bool Search::fits_32_bits() const {
  const Geometry& geometry = problem.geometry;
  for (const Axis& axis : {geometry.y, geometry.x}) {
    const int64_t span =
        axis.input + axis.padding + axis.reach() + axis.dilation + (axis.output + 1) * axis.stride;
    if (span >= kMaxGridExtent) return false;
  }
  return larger(larger(geometry.inputs, geometry.outputs), geometry.batch) < kMaxGridExtent &&
         product(geometry.y.input, geometry.x.input) < kMaxExtent &&
         product(geometry.y.output, geometry.x.output) < kMaxExtent;
}

bool Search::offsets_fit_32_bits() const {
  const Geometry& geometry = problem.geometry;
  const auto fits = [&](const Strided& tensor, int64_t outers, int64_t channels,
                        int64_t Axis::* size) {
    return product(outers, larger(tensor.outer, 1)) + product(channels, tensor.channel) +
               product(geometry.y.*size + geometry.y.dilation, tensor.row) +
               product(geometry.x.*size + geometry.x.dilation, tensor.column) <
           kMaxExtent / 2;
  };
  const int64_t outputs = geometry.groups * geometry.outputs;
  return fits_32_bits() &&
         fits(problem.input, geometry.batch, geometry.groups * geometry.inputs, &Axis::input) &&
         fits(problem.output, geometry.batch, outputs, &Axis::output) &&
         fits(problem.weight, outputs, geometry.inputs, &Axis::kernel);
}

std::optional<Extents> Search::extents(Tile tile) const {
  const int64_t tiles = int64_t{y.tiles(tile.height)} * x.tiles(tile.width);
  if (tiles == 0 || product(tiles, problem.geometry.batch) >= kMaxGridExtent) return std::nullopt;
  return correlation_extents(problem, tiles);
}

Plan make_plan(const Problem& problem, const DeviceLimits& device, const PlanOptions& options) {
  Search search(problem, device, options);
  if (device.is_gpu) {
    offer_gpu_direct(search);
    offer_gpu_implicit_gemm(search);
    offer_gpu_planar(search);
    if (search.is_spectral) offer_planar_copies(search);
  } else {
    offer_cpu_direct(search);
    if (search.is_spectral) offer_cpu_tiles(search);
  }
  if (const std::optional<Plan>& best = search.best()) return *best;
  // The direct engines always offer a plan, so a forced choice was ruled out.
  return make_plan(problem, device,
                   {options.workspace_limit, options.allow_tf32, options.allow_matrix_cores});
}

}  // namespace convkit
