#include "gpu/engine.h"

#include "gpu/planar_copies/algorithm.h"
#include "gpu/registry.h"

namespace convkit::gpu {

void convolve(const Problem& problem, const Plan& plan, char* workspace, const Queue& queue) {
  const auto run = [&](auto algorithm, const auto& config) {
    decltype(algorithm)::run(problem, config, workspace, queue);
  };
  if (!Algorithms::visit(plan, run) && !Registry<PlanarCopies>::visit(plan, run))
    throw std::logic_error("torch_convkit: a GPU was given a plan for a CPU");
}

}  // namespace convkit::gpu
