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

// A CPU's plans are made for one shape, so its pieces are equal.
int64_t largest_divisor(int64_t total, int64_t most) {
  int64_t divisor = clamped(most, 1, total);
  while (total % divisor != 0) --divisor;
  return divisor;
}

// Where the copies of one sample outgrow `room`, a few groups at a time. They fill whole cache
// lines of each pixel, as a part of a line would cost as much.
int64_t cpu_groups(const Problem& problem, int64_t room) {
  const Geometry& geometry = problem.geometry;
  const int64_t sample_bytes = PlanarPiece(problem, {}, {1, geometry.groups}, nullptr).bytes;
  if (sample_bytes <= room) return geometry.groups;
  const int64_t group_bytes =
      smaller(geometry.inputs, geometry.outputs) * element_bytes(problem.dtype);
  const int64_t most = room / ceil_div(sample_bytes, geometry.groups);
  int64_t groups = larger(largest_divisor(geometry.groups, most),
                          smaller(ceil_div(cpu::kCacheLineBytes, group_bytes), geometry.groups));
  while (geometry.groups % groups != 0) ++groups;
  return groups;
}

// The copies take a volume for one tall image.
bool has_even_rows(const Geometry& geometry, const Strided& tensor, int64_t Axis::* extent) {
  return geometry.z.*extent == 1 || !tensor.channels_last() ||
         (tensor.slice == geometry.y.*extent * tensor.row &&
          product(geometry.z.*extent, geometry.y.*extent, geometry.x.*extent) < kMaxExtent);
}

}  // namespace

Choices PlanarCopies::Config::choices() const {
  return choices_of(inner) | Choices{{kPiece, first_cut}};
}

void PlanarCopies::offer(Search& search) {
  const Problem& problem = search.problem;
  if (!search.has_coverage || !has_even_rows(problem.geometry, problem.input, &Axis::input) ||
      !has_even_rows(problem.geometry, problem.output, &Axis::output))
    return;
  // The copies get up to three quarters of the workspace.
  const int64_t room = search.options.workspace_limit - search.options.workspace_limit / 4;
  // A CPU gains by those that stay in its cache.
  const int64_t cached_room = smaller(room, cpu::kSharedCacheBytes);
  const SamplesAndGroups whole = SamplesAndGroups::of(problem);
  const auto cut = PlanarPiece::first_cut(problem);
  SamplesAndGroups size = whole;
  if (!search.device.is_gpu && problem.result != Role::kWeight)
    size.groups = cpu_groups(problem, cached_room);
  size.*cut = 1;
  const int64_t unit_bytes = PlanarPiece(problem, {}, size, nullptr).bytes;
  if (unit_bytes == 0 || unit_bytes > room) return;
  size.*cut = search.device.is_gpu ? even_piece(whole.*cut, room / unit_bytes)
                                   : largest_divisor(whole.*cut, cached_room / unit_bytes);
  if (!search.allows(kPiece, size.*cut)) return;
  const int64_t pieces =
      ceil_div(whole.samples, size.samples) * ceil_div(whole.groups, size.groups);
  const PlanarPiece piece(problem, {}, size, nullptr);
  SamplesAndGroups last_size = size;
  last_size.*cut = (whole.*cut - 1) % size.*cut + 1;
  const Problem last = PlanarPiece(problem, {}, last_size, nullptr).planar;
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
    search.offer({inner.traits, Config{size, size.*cut, inner},
                  product(pieces, inner.seconds + copying) + faulting, launches,
                  piece.bytes + inner.workspace_bytes});
  }
}

}  // namespace convkit
