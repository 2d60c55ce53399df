#include "gpu/planar_copies/algorithm.h"
#include "gpu/registry.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

constexpr const char* kPiece = "planar_piece";

const Cost kStartSeconds{"gpu.planar_copies.start_seconds", 2.5e-6};
// A copy reads and writes its bytes, but leaves some of them in the cache.
const Cost kPasses{"gpu.planar_copies.passes", 2};
const Cost kThreadInstructions{"gpu.planar_copies.thread_instructions", 150};
const Cost kPixelInstructions{"gpu.planar_copies.pixel_instructions", 30};  // of a thread

// Of one tensor's copy; zero if it needs none.
double copy_seconds(const Search& search, const Problem& piece, const Strided& tensor,
                    int64_t per_group, int64_t Axis::* extent) {
  const CostTable& costs = search.costs;
  const Geometry& geometry = piece.geometry;
  if (!PlanarPiece::needs_copy(tensor, search.problem.geometry.groups * per_group)) return 0;
  const int64_t channels = geometry.groups * per_group;
  const double pixels =
      product(geometry.batch, geometry.z.*extent, geometry.y.*extent, geometry.x.*extent);
  const int width = channels % kWideChannels == 0 ? kWideChannels : 1;
  const double instructions =
      product(pixels, round_up(channels / width, kChannelLanes),
              costs[kPixelInstructions] + costs[kThreadInstructions] / packet_size(piece.dtype));
  const double bytes = product(costs[kPasses], pixels, channels, element_bytes(piece.dtype));
  return costs[kStartSeconds] +
         overlapped(issue_seconds(search, instructions), memory_seconds(search, bytes));
}

std::vector<Plan> best_by_planes(const Search& outer, const PlanarPiece& piece) {
  PlanOptions options = outer.options;
  options.workspace_limit -= piece.bytes;
  options.forced.choices.erase(kPiece);
  Search search(piece.planar, outer.device, options, outer.count);
  Algorithms::for_each([&](auto algorithm) {
    using Algorithm = decltype(algorithm);
    if (Algorithm::kTraits.reading == Reading::kByPlanes) search.consider<Algorithm>();
  });
  return search.best();
}

int64_t launches_of(const Plan& plan, const Problem& problem, const DeviceLimits& device) {
  int64_t launches = 0;
  Algorithms::visit(plan, [&](auto algorithm, const auto& config) {
    launches = decltype(algorithm)::needs(problem, device, config).launches;
  });
  return launches;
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
  const int64_t count = even_piece(total, most);
  if (!search.allows(kPiece, count)) return;
  const int64_t pieces = ceil_div(total, count);
  const PlanarPiece piece(problem, 0, count, nullptr);
  // A shorter last piece may take fewer chunks.
  const Problem last = PlanarPiece(problem, 0, total - (pieces - 1) * count, nullptr).planar;
  const Geometry& geometry = problem.geometry;
  const int copies =
      (PlanarPiece::needs_copy(problem.input, geometry.groups * geometry.inputs) ? 1 : 0) +
      (PlanarPiece::needs_copy(problem.output, geometry.groups * geometry.outputs) ? 1 : 0);
  const double copying =
      copy_seconds(search, piece.original, problem.input, geometry.inputs, &Axis::input) +
      copy_seconds(search, piece.original, problem.output, geometry.outputs, &Axis::output);
  for (const Plan& inner : best_by_planes(search, piece)) {
    const int64_t launches =
        (pieces - 1) * inner.launches + launches_of(inner, last, search.device) + pieces * copies;
    search.offer({inner.traits, Config{count, inner}, product(pieces, inner.seconds + copying),
                  launches, piece.bytes + inner.workspace_bytes});
  }
}

}  // namespace convkit::gpu
