// The plans that wrap others, and run on any device.
#pragma once

#include "parts/algorithm.h"
#include "plan/registry.h"
#include "planar/algorithm.h"
#include "unfolding/algorithm.h"

namespace convkit {

// Each has a Config, offer(search) and run(problem, config, workspace, copy, convolve).
using Wrappers = Registry<PlanarCopies, Unfolding, InParts>;

// With the back end's two copies, and its convolve(problem, plan, workspace). False if `plan` wraps
// none.
template <class CopyBox, class CopyPlanes, class Convolve>
bool run_if_wrapping(const Problem& problem, const Plan& plan, char* workspace,
                     const CopyBox& copy_box, const CopyPlanes& copy_planes,
                     const Convolve& convolve) {
  struct Copy : CopyBox, CopyPlanes {
    using CopyBox::operator();
    using CopyPlanes::operator();
  };
  const Copy copy{copy_box, copy_planes};
  return Wrappers::visit(plan, [&](auto wrapper, const auto& config) {
    decltype(wrapper)::run(problem, config, workspace, copy, convolve);
  });
}

}  // namespace convkit
