// The plans that wrap others, and run on any device.
#pragma once

#include "boundaries/algorithm.h"
#include "parts/algorithm.h"
#include "plan/registry.h"
#include "planar/algorithm.h"
#include "unfolding/algorithm.h"

namespace convkit {

// Each has a Config, offer(search) and run(problem, config, workspace, copy, convolve).
using Wrappers = Registry<PlanarCopies, Unfolding, InParts, Extension, Framing>;

// Joins a back end's functions that take one kind of job each, such as a BoxCopy.
template <class... Functions>
struct Copies : Functions... {
  using Functions::operator()...;
};
template <class... Functions>
Copies(Functions...) -> Copies<Functions...>;

// With the back end's Copies, and its convolve(problem, plan, workspace). False if `plan` wraps
// none.
template <class Copy, class Convolve>
bool run_if_wrapping(const Problem& problem, const Plan& plan, char* workspace, const Copy& copy,
                     const Convolve& convolve) {
  return Wrappers::visit(plan, [&](auto wrapper, const auto& config) {
    decltype(wrapper)::run(problem, config, workspace, copy, convolve);
  });
}

}  // namespace convkit
