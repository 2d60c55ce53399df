#include "cpu/registry.h"
#include "cpu/shared/costs.h"
#include "gpu/registry.h"
#include "plan/copy_costs.h"
#include "planar/algorithm.h"

namespace convkit {
namespace {

constexpr const char* kPiece = "planar_piece";

std::vector<Plan> best_by_planes(const Search& outer, const PlanarPiece& piece) {
  PlanOptions options = outer.options;
  options.workspace_limit -= piece.bytes;
  options.forced.choices.erase(kPiece);
  Search search(piece.planar, outer.device, options, outer.count);
  const auto consider = [&](auto algorithm) {
    using Algorithm = decltype(algorithm);
    if (Algorithm::kTraits.reading == Reading::kByPlanes) search.consider<Algorithm>();
  };
  if (search.device.is_gpu) {
    gpu::Algorithms::for_each(consider);
  } else {
    cpu::Algorithms::for_each(consider);
  }
  return search.best();
}

// Of a last piece, which on a GPU may be shorter and take fewer chunks.
int64_t launches_of(const Plan& plan, const Problem& problem, const DeviceLimits& device) {
  int64_t launches = plan.launches;
  gpu::Algorithms::visit(plan, [&](auto algorithm, const auto& config) {
    launches = decltype(algorithm)::needs(problem, device, config).launches;
  });
  return launches;
}

// A CPU's plans are made for one shape, so its pieces are equal. They gain by staying in its cache.
int64_t cpu_piece(int64_t total, int64_t most, int64_t unit_bytes) {
  int64_t count = clamped(cpu::kSharedCacheBytes / unit_bytes, 1, smaller(most, total));
  while (total % count != 0) --count;
  return count;
}

// The copies take a volume for one tall image.
bool has_even_rows(const Geometry& geometry, const Strided& tensor, int64_t Axis::* extent) {
  return geometry.z.*extent == 1 || !tensor.channels_last() ||
         (tensor.slice == geometry.y.*extent * tensor.row &&
          product(geometry.z.*extent, geometry.y.*extent, geometry.x.*extent) < kMaxExtent);
}

}  // namespace

Choices PlanarCopies::Config::choices() const {
  return choices_of(inner) | Choices{{kPiece, piece}};
}

void PlanarCopies::offer(Search& search) {
  const Problem& problem = search.problem;
  const int64_t unit_bytes = PlanarPiece(problem, 0, 1, nullptr).bytes;
  if (!search.has_coverage || unit_bytes == 0 ||
      !has_even_rows(problem.geometry, problem.input, &Axis::input) ||
      !has_even_rows(problem.geometry, problem.output, &Axis::output))
    return;
  // The copies get up to three quarters of the workspace.
  const int64_t limit = search.options.workspace_limit;
  const int64_t most = (limit - limit / 4) / unit_bytes;
  if (most == 0) return;
  const int64_t total = PlanarPiece::total(problem);
  const int64_t count =
      search.device.is_gpu ? even_piece(total, most) : cpu_piece(total, most, unit_bytes);
  if (!search.allows(kPiece, count)) return;
  const int64_t pieces = ceil_div(total, count);
  const PlanarPiece piece(problem, 0, count, nullptr);
  const Problem last = PlanarPiece(problem, 0, total - (pieces - 1) * count, nullptr).planar;
  const auto copies = static_cast<int64_t>(piece.copies.size());
  double copying = 0;
  for (const PlanarCopy& copy : piece.copies) copying += seconds_to_copy(search, copy);
  const double faulting = search.device.is_gpu
                              ? 0
                              : cpu::fresh_workspace_cycles(search.costs, piece.bytes) *
                                    search.costs[cpu::kCycleSeconds];
  for (const Plan& inner : best_by_planes(search, piece)) {
    const int64_t launches =
        (pieces - 1) * inner.launches + launches_of(inner, last, search.device) + pieces * copies;
    search.offer({inner.traits, Config{count, inner},
                  product(pieces, inner.seconds + copying) + faulting, launches,
                  piece.bytes + inner.workspace_bytes});
  }
}

}  // namespace convkit
