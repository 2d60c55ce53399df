#include "gpu/engine.h"

#include "gpu/boundaries/boundaries.h"
#include "gpu/planar_copies/planar_copies.h"
#include "gpu/registry.h"
#include "gpu/shared/box_copy.h"
#include "plan/planner.h"
#include "plan/wrappers.h"

namespace convkit::gpu {

void convolve(const Problem& problem, const Plan& plan, char* workspace, const Queue& queue) {
  const auto wrapped = [&](const Problem& part, const Plan& inner, char* rest) {
    convolve(part, inner, rest, queue);
  };
  const Copies copies{[&](const BoxCopy& copy) { copy_box(copy, queue); },
                      [&](const PlanarCopy& copy) { copy_planes(copy, queue); },
                      [&](const MarginCopy& copy) { copy_margins(copy, queue); },
                      [&](const Frame& frame) { write_frame(frame, queue); }};
  if (run_if_wrapping(problem, plan, workspace, copies, wrapped)) return;
  const auto run = [&](auto algorithm, const auto& config) {
    decltype(algorithm)::run(problem, config, workspace, queue);
  };
  if (!Algorithms::visit(plan, run))
    throw std::logic_error("torch_convkit: a GPU was given a plan for a CPU");
}

void convolve_in_one_pass(const Problem& of_output, const Problem& of_weight, const Plan& plan,
                          char* workspace, const Queue& queue) {
  if (!makes_both_gradients(plan))
    throw std::logic_error("torch_convkit: this plan cannot make both gradients");
  Algorithms::visit(plan, [&](auto algorithm, const auto& config) {
    using Algorithm = decltype(algorithm);
    if constexpr (Algorithm::kTraits.gradients == Gradients::kAlsoInOnePass)
      Algorithm::run_both(of_output, of_weight, config, workspace, queue);
  });
}

}  // namespace convkit::gpu
