#include "gpu/engine.h"

#include "gpu/planar_copies/algorithm.h"
#include "gpu/registry.h"
#include "gpu/shared/box_copy.h"
#include "unfolding/algorithm.h"

namespace convkit::gpu {

void convolve(const Problem& problem, const Plan& plan, char* workspace, const Queue& queue) {
  if (const auto* const unfolded = std::any_cast<Unfolding::Config>(&plan.config)) {
    return Unfolding::run(
        problem, *unfolded, workspace, [&](const BoxCopy& copy) { copy_box(copy, queue); },
        [&](const Problem& image, const Plan& inner, char* rest) {
          convolve(image, inner, rest, queue);
        });
  }
  const auto run = [&](auto algorithm, const auto& config) {
    decltype(algorithm)::run(problem, config, workspace, queue);
  };
  if (!Algorithms::visit(plan, run) && !Registry<PlanarCopies>::visit(plan, run))
    throw std::logic_error("torch_convkit: a GPU was given a plan for a CPU");
}

}  // namespace convkit::gpu
