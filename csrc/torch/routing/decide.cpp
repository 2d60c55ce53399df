#include "decide.h"

#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>

#include "call_part.h"
#include "gpu_glue.h"
#include "race.h"
#include "torch_estimate.h"

namespace convkit::routing {
namespace {

// How many times faster ours must be, so that neither noise nor a wrong estimate makes it a loss.
constexpr double kLeastGainOnGpu = 1.03;
constexpr double kLeastGainOnCpu = 1.1;
// Over the least that PyTorch is thought to need, which is far less than it mostly takes.
constexpr double kLeastPredictedGainOnGpu = 1;
constexpr double kLeastPredictedGainOnCpu = 1.2;

constexpr size_t kRunnersUp = 3;
// Not worth a turn: a plan that is estimated at this many times the planner's choice.
constexpr double kFurthestRunnerUp = 3;
// Plans of one algorithm that rank next to each other are much alike.
constexpr int kRankOfOwnRunnerUp = 3;

// Under a huge kernel PyTorch takes minutes. So where it is estimated to take long, it first gets a
// small part of the call, sized to take some times as long as all of ours.
constexpr double kLongTorchSeconds = 10e-3;
constexpr double kLargestPart = 1.0 / 8;
constexpr double kPlannedGainOverPart = 4;
constexpr double kLeastGainOverPart = 2;

// The kinds for which PyTorch's libraries are tuned best.
std::optional<std::string> reason_not_to_try(const Signature& layer) {
  const int64_t side = *std::max_element(layer.kernel.begin(), layer.kernel.end());
  if (side == 1) return "a 1x1 layer is PyTorch's ground";
  const bool is_dense = layer.groups == 1 && layer.input_channels > 1 && layer.output_channels > 1;
  if (is_dense && side <= 3 && layer.rank > 1 && layer.transposed == 0)
    return "a dense layer of at most 3 taps a side is PyTorch's ground";
  return std::nullopt;
}

class Judge {
 public:
  Judge(const AtenCall& call, Decision& decision)
      : aten_(call),
        decision_(decision),
        role_(static_cast<Role>(decision.signature.role)),
        call_(call.call(role_)),
        problem_(record_call([&] { run_convolution(kRouted, call_); }).value().problem.value()),
        device_(device_limits(call.device_index())) {}

  void decide() {
    const Signature& signature = decision_.signature;
    if (signature.choose == Choose::kAlways)
      return conclude(true, c10::str("ours wherever it can run, by ", plan()->traits->name));
    if (const auto reason = reason_not_to_try(signature)) return conclude(false, *reason);
    if (signature.choose == Choose::kModel) return predict("");
    // A traced call says what was demanded when it was traced.
    if (aten_.is_deterministic || at::globalContext().deterministicAlgorithms())
      return predict(", as deterministic algorithms are demanded");
    if (device_.is_gpu && is_capturing_on_gpu(aten_.device_index()))
      return predict(", as a graph is being captured");
    if (const std::optional<Decision> neighbour = timed_neighbour(signature)) {
      decision_.route = neighbour->route;
      const at::IntArrayRef sizes(neighbour->signature.sizes.data(), signature.rank + 1);
      decision_.reason = c10::str("as was timed at a neighbouring batch and size, ", sizes);
      return;
    }
    measure();
  }

 private:
  struct Entrant {
    std::shared_ptr<const Preference> preference;
    double handicap;
  };

  // Only on demand, as planning would be most of the cost of a call that a neighbour decides.
  std::shared_ptr<const Plan> plan(const Preference* preference = nullptr) const {
    return cached_plan(problem_, aten_.device_index(), preference);
  }

  void conclude(bool ours, std::string reason) {
    decision_.route.ours = ours;
    decision_.reason = std::move(reason);
  }

  void predict(const char* why) {
    const double gain =
        least_torch_seconds(decision_.signature, problem_, device_) / plan()->seconds;
    const bool ours =
        gain >= (device_.is_gpu ? kLeastPredictedGainOnGpu : kLeastPredictedGainOnCpu);
    conclude(ours, c10::str(ours ? "predicted to win" : "not predicted to win clearly", why));
  }

  // The planner's choice, the best of the nearest other algorithms, and another of its own.
  std::vector<Entrant> entrants() const {
    PlanOptions options = plan_options(aten_.device_index());
    std::multimap<double, Entrant> others;
    std::optional<Entrant> own;
    const std::shared_ptr<const Plan> first = plan();
    const double chosen = first->seconds * handicap(problem_, *first->traits);
    for (const Traits& traits : algorithms_of(device_.is_gpu)) {
      options.forced = {traits.name, traits.variant, {}};
      const bool is_own = options.forced.algorithm == first->traits->name &&
                          options.forced.variant == first->traits->variant;
      const std::vector<Plan> plans =
          best_plans(problem_, device_, options, is_own ? kRankOfOwnRunnerUp : 1);
      if (plans.size() <= (is_own ? 1U : 0U)) continue;
      const Plan& rival = plans.back();
      const double factor = handicap(problem_, *rival.traits);
      if (!is_allowed(rival, problem_, options) ||
          rival.seconds * factor > kFurthestRunnerUp * chosen)
        continue;
      if (is_own) options.forced.choices = choices_of(rival);
      const Entrant entrant{std::make_shared<const Preference>(options.forced), factor};
      if (is_own) {
        own = entrant;
      } else {
        others.emplace(rival.seconds * factor, entrant);
      }
    }
    std::vector<Entrant> all{{nullptr, handicap(problem_, *first->traits)}};
    if (own) all.push_back(*own);
    for (auto other = others.begin(); other != others.end() && all.size() <= kRunnersUp; ++other)
      all.push_back(other->second);
    return all;
  }

  struct Outcome {
    size_t best;  // of our entrants
    Time our;
    Time torch;
  };

  Outcome race_against(const std::vector<Entrant>& ours, const AtenCall& theirs) const {
    std::vector<std::function<void()>> runners;
    for (const Entrant& entrant : ours)
      runners.emplace_back([&] { run_convolution(kRouted, call_, entrant.preference.get()); });
    runners.emplace_back([&] {
      if (role_ == Role::kOutput) {
        theirs.torch_output();
      } else {
        theirs.torch_gradients({role_ == Role::kInput, role_ == Role::kWeight, false});
      }
    });
    const std::vector<Time> times = race(aten_.input.device(), runners);
    size_t best = 0;
    for (size_t index = 1; index < ours.size(); ++index) {
      if (times[index].device * ours[index].handicap < times[best].device * ours[best].handicap)
        best = index;
    }
    return {best, times[best], times.back()};
  }

  // Nothing unless that settles it.
  std::optional<Outcome> race_against_part(const std::vector<Entrant>& ours) const {
    const double least = least_torch_seconds(decision_.signature, problem_, device_);
    const double share = kPlannedGainOverPart * plan()->seconds / least;
    if (least < kLongTorchSeconds || share > kLargestPart) return std::nullopt;
    const Outcome outcome = race_against(ours, CallPart(aten_, share).call());
    const double ours_at_most = std::max(outcome.our.device, outcome.our.host);
    if (outcome.torch.has_failed() || kLeastGainOverPart * ours_at_most > outcome.torch.device)
      return std::nullopt;
    return outcome;
  }

  void measure() {
    const std::vector<Entrant> ours = entrants();
    const std::optional<Outcome> by_part = race_against_part(ours);
    const auto [best, our, torch] = by_part ? *by_part : race_against(ours, aten_);
    if (our.has_failed())
      return conclude(false, our.ran_out_of_memory ? "ours ran out of memory" : "ours failed");
    decision_.route.preference = ours[best].preference;
    // Any other error of PyTorch's is for its caller to see.
    if (torch.has_failed()) {
      return conclude(torch.ran_out_of_memory,
                      torch.ran_out_of_memory ? "PyTorch ran out of memory" : "PyTorch failed");
    }
    decision_.our_seconds = our.device;
    decision_.torch_seconds = torch.device;
    if (our.device * (device_.is_gpu ? kLeastGainOnGpu : kLeastGainOnCpu) > torch.device)
      return conclude(false, "timed: ours is not clearly faster");
    if (our.host > std::max(torch.device, torch.host))
      return conclude(false, "timed: ours takes the host longer");
    conclude(true,
             c10::str("timed: ours is faster, by ", plan(ours[best].preference.get())->traits->name,
                      best == 0 ? "" : ", a runner-up of the planner's",
                      by_part ? "; PyTorch ran only a part" : ""));
  }

  const AtenCall& aten_;
  Decision& decision_;
  const Role role_;
  const Call call_;
  const Problem problem_;
  const DeviceLimits device_;
};

}  // namespace

Decision decide(const AtenCall& call, const Signature& signature) {
  Decision decision{signature, device_limits(call.device_index()).name, describe(call, signature)};
  const auto give_up = [&](const std::string& error) {
    decision.route = {};
    decision.reason = "not ours: " + error.substr(0, error.find('\n'));
  };
  try {
    const c10::DeviceGuard guard(call.input.device());
    Judge(call, decision).decide();
  } catch (const c10::Error& error) {
    give_up(error.what_without_backtrace());
  } catch (const std::exception& error) {
    give_up(error.what());
  }
  return decision;
}

}  // namespace convkit::routing
