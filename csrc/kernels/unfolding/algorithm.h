// Any volume, on any device, as image problems whose channels are its neighbouring slices
// (slabs.h). It wraps their plans, and bears the names of the first.
#pragma once

#include <vector>

#include "plan/plan.h"
#include "unfolding/slabs.h"

namespace convkit {

struct Unfolding {
  struct Config {
    Slab slab;
    std::vector<std::pair<SlabShape, Plan>> inner;

    const Plan* plan_for(const SlabShape& shape) const;
    Choices choices() const;
  };

  static void offer(Search& search);

  // With the back end's copy(box) and convolve(problem, plan, workspace).
  template <class Copy, class Convolve>
  static void run(const Problem& problem, const Config& config, char* workspace, const Copy& copy,
                  const Convolve& convolve) {
    const Slabs slabs(problem, config.slab, workspace);
    const bool is_weight = problem.result == Role::kWeight;
    const auto copy_if = [&](const std::optional<BoxCopy>& needed) {
      if (needed) copy(*needed);
    };
    for (int64_t phase = 0; phase < slabs.phases(); ++phase) {
      if (!is_weight) copy(slabs.copy_of_taps(phase));
      for (int64_t sample = 0; sample < problem.geometry.batch; sample += config.slab.samples) {
        for (int64_t cell = 0; cell < slabs.cells(phase); cell += config.slab.cells) {
          const SlabStep step = slabs.step(phase, sample, cell);
          copy_if(slabs.copy_of_source(step));
          if (is_weight) copy_if(slabs.copy_of_target(step));
          convolve(slabs.image_problem(step), *config.plan_for(step.shape),
                   workspace + slabs.bytes());
          copy_if(is_weight ? slabs.sum_of_parts(step) : slabs.copy_of_target(step));
        }
      }
      if (is_weight) copy(slabs.copy_of_taps(phase));
    }
  }
};

}  // namespace convkit
