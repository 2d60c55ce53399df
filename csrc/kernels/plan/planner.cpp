#include "plan/planner.h"

#include <algorithm>
#include <stdexcept>
#include <string_view>

#include "cpu/registry.h"
#include "gpu/registry.h"
#include "plan/search.h"
#include "plan/wrappers.h"

namespace convkit {
namespace {

template <class Body>
void for_each_algorithm(bool is_gpu, const Body& body) {
  if (is_gpu) {
    gpu::Algorithms::for_each(body);
  } else {
    cpu::Algorithms::for_each(body);
  }
}

struct Ranking {
  std::vector<Plan> plans;
  double score;  // of the first
  bool keeps_to_limit;
};

// Just above the least that a transform needs, its tiles are nearly all overlap, and below that
// only direct sums are left. So the limit holds for as long as halving it costs at most
// kMostLossPerHalving; under that, the last plan before the cliff is taken.
Ranking rank(const Problem& problem, const DeviceLimits& device, const PlanOptions& options,
             int count) {
  // Estimates are rough, and the promise is three.
  constexpr double kMostLossPerHalving = 2.5;
  Search search(problem, device, options, count);
  for_each_algorithm(device.is_gpu, [&](auto each) { search.consider<decltype(each)>(); });
  if (problem.has_wide_weight == 0 && problem.is_complex == 0)
    Wrappers::for_each([&](auto wrapper) { decltype(wrapper)::offer(search); });
  Ranking own{search.best(), search.best_score(), true};
  const bool takes_any = options.settles || !options.forced.algorithm.empty();
  if ((takes_any && !own.plans.empty()) || options.workspace_limit >= kAmpleWorkspaceLimit ||
      own.score <= kMostLossPerHalving * search.best_score_over_limit())
    return own;
  PlanOptions doubled = options;
  doubled.workspace_limit = options.settles
                                ? kAmpleWorkspaceLimit
                                : larger(2 * options.workspace_limit, kWorkspaceAlignment);
  Ranking roomier = rank(problem, device, doubled, count);
  if (roomier.keeps_to_limit && own.score <= kMostLossPerHalving * roomier.score) return own;
  roomier.keeps_to_limit = false;
  return roomier;
}

}  // namespace

std::vector<Plan> best_plans(const Problem& problem, const DeviceLimits& device,
                             const PlanOptions& options, int count) {
  return rank(problem, device, options, count).plans;
}

Plan make_plan(const Problem& problem, const DeviceLimits& device, const PlanOptions& options) {
  std::vector<Plan> plans = best_plans(problem, device, options, 1);
  if (plans.empty()) {
    throw std::runtime_error("torch_convkit: the forced plan (" + describe(options.forced) +
                             ") cannot run this problem");
  }
  return std::move(plans.front());
}

Plan plan_like(const Plan& first, const Problem& problem, const DeviceLimits& device,
               PlanOptions options) {
  options.forced = {first.traits->name, first.traits->variant};
  std::vector<Plan> plans = best_plans(problem, device, options, 1);
  options.forced = {};
  return plans.empty() ? make_plan(problem, device, options) : std::move(plans.front());
}

double handicap(const Problem& problem, const Traits& traits) {
  // A direct sum of small integers is exact, and that of a causal filter reads no later sample.
  // Short filters keep this unless a transform is much faster, and the shortest always.
  constexpr int64_t kMostTapsAlwaysDirect = 16;
  constexpr int64_t kMostTapsMostlyDirect = 49;
  constexpr double kLeastGainOverDirect = 1.5;
  const int64_t taps = problem.geometry.taps();
  if (traits.sums == Sums::kDirect || taps > kMostTapsMostlyDirect) return 1;
  return taps > kMostTapsAlwaysDirect ? kLeastGainOverDirect
                                      : std::numeric_limits<double>::infinity();
}

double score_of(const Plan& plan, const Problem& problem, const PlanOptions& options) {
  return plan.seconds * (options.forced.algorithm.empty() ? handicap(problem, *plan.traits) : 1);
}

bool is_allowed(const Plan& plan, const Problem& problem, const PlanOptions& options) {
  return plan.workspace_bytes <= options.workspace_limit &&
         std::isfinite(handicap(problem, *plan.traits));
}

bool makes_both_gradients(const Plan& plan) {
  return plan.traits->gradients == Gradients::kAlsoInOnePass &&
         !Wrappers::visit(plan, [](auto /*wrapper*/, const auto& /*config*/) {});
}

Choices choices_of(const Plan& plan) {
  Choices choices;
  const auto read = [&](auto /*algorithm*/, const auto& config) { choices = config.choices(); };
  if (!cpu::Algorithms::visit(plan, read) && !gpu::Algorithms::visit(plan, read))
    Wrappers::visit(plan, read);
  return choices;
}

std::string describe(const Forced& forced) {
  std::string text = forced.algorithm.empty() ? "any" : forced.algorithm;
  if (!forced.variant.empty()) text += "." + forced.variant;
  for (const auto& [name, value] : forced.choices) text += " " + name + "=" + std::to_string(value);
  return text;
}

std::string describe(const Plan& plan) {
  return describe(Forced{plan.traits->name, plan.traits->variant, choices_of(plan)});
}

std::vector<Traits> algorithms_of(bool is_gpu) {
  std::vector<Traits> all;
  for_each_algorithm(is_gpu, [&](auto algorithm) {
    const Traits& own = decltype(algorithm)::kTraits;
    const auto is_namesake = [&](const Traits& other) {
      return std::string_view(own.name) == other.name &&
             std::string_view(own.variant) == other.variant;
    };
    if (std::none_of(all.begin(), all.end(), is_namesake)) all.push_back(own);
  });
  return all;
}

}  // namespace convkit
