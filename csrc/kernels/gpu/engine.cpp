#include "gpu/engine.h"

#include "gpu/planar_copies/planar_copies.h"
#include "gpu/registry.h"
#include "gpu/shared/box_copy.h"
#include "unfolding/algorithm.h"

namespace convkit::gpu {

void convolve(const Problem& problem, const Plan& plan, char* workspace, const Queue& queue) {
  const auto wrapped = [&](const Problem& part, const Plan& inner, char* rest) {
    convolve(part, inner, rest, queue);
  };
  if (const auto* const unfolded = std::any_cast<Unfolding::Config>(&plan.config)) {
    return Unfolding::run(
        problem, *unfolded, workspace, [&](const BoxCopy& copy) { copy_box(copy, queue); },
        wrapped);
  }
  if (const auto* const copied = std::any_cast<PlanarCopies::Config>(&plan.config)) {
    return PlanarCopies::run(
        problem, *copied, workspace, [&](const PlanarCopy& copy) { copy_planes(copy, queue); },
        wrapped);
  }
  const auto run = [&](auto algorithm, const auto& config) {
    decltype(algorithm)::run(problem, config, workspace, queue);
  };
  if (!Algorithms::visit(plan, run))
    throw std::logic_error("torch_convkit: a GPU was given a plan for a CPU");
}

}  // namespace convkit::gpu
