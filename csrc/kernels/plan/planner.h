// Chooses among the algorithms of a device. It is host code, and links without any kernel.
#pragma once

#include <vector>

#include "core/export.h"
#include "plan/costs.h"
#include "plan/plan.h"

namespace convkit {

// Narrows the planner's choice, for checks and measurements. What is empty is left free.
struct Forced {
  std::string algorithm;
  std::string variant;
  Choices choices;
};

struct PlanOptions {
  int64_t workspace_limit = kDefaultWorkspaceLimit;
  bool allow_tf32 = false;
  bool allow_matrix_cores = true;
  // Takes any plan within the limit, however slow, and else the fastest. It is for a search within
  // another, where each looking for its own least room would multiply their times.
  bool settles = false;
  Forced forced;
  const CostTable* costs = nullptr;  // in place of the device's own
};

// Up to `count` plans, the best first. There is always one, unless a choice is forced or the weight
// is wide. No size of `problem` is zero.
CONVKIT_EXPORT std::vector<Plan> best_plans(const Problem& problem, const DeviceLimits& device,
                                            const PlanOptions& options, int count);

// The best. A forced choice that cannot run is an error.
Plan make_plan(const Problem& problem, const DeviceLimits& device, const PlanOptions& options);

// For a further piece of a problem: with the kernels of the `first` piece if they can run it, so
// that all results have the same kind of error.
Plan plan_like(const Plan& first, const Problem& problem, const DeviceLimits& device,
               PlanOptions options);

// How many times faster than a direct algorithm one with these traits must be, to be chosen. It is
// infinite where sums are always direct.
CONVKIT_EXPORT double handicap(const Problem& problem, const Traits& traits);

// What plans are ranked by: the estimate, with the handicap unless an algorithm is forced.
double score_of(const Plan& plan, const Problem& problem, const PlanOptions& options);

// Whether a forced plan keeps to the workspace limit, and sums directly where that is promised.
bool is_allowed(const Plan& plan, const Problem& problem, const PlanOptions& options);

// Whether its algorithm can in one pass, and is not wrapped.
bool makes_both_gradients(const Plan& plan);

CONVKIT_EXPORT Choices choices_of(const Plan& plan);

// Such as "fused_tiles.plain slots=4 splits=1 tile_height=32 tile_width=32".
CONVKIT_EXPORT std::string describe(const Plan& plan);
std::string describe(const Forced& forced);

// Each variant of each algorithm, once.
CONVKIT_EXPORT std::vector<Traits> algorithms_of(bool is_gpu);

}  // namespace convkit
