// Whether routing is on, and what it has decided. All threads share both.
#pragma once

#include <vector>

#include "../runtime.h"
#include "signature.h"

namespace convkit::routing {

constexpr size_t kMostDecisions = 8192;

constexpr std::array<const char*, 4> kChooseNames{"off", "measure", "model", "always"};
inline const char* name_of(Choose choose) { return kChooseNames[static_cast<size_t>(choose)]; }

CONVKIT_EXPORT Choose current_choose();
void set_choose(Choose choose);

struct Route {
  bool ours = false;
  std::shared_ptr<const Preference> preference;  // null for the planner's own choice
};

struct Decision {
  Signature signature;
  std::string device;
  std::string call;
  Route route;
  std::string reason;
  int64_t count = 0;
  std::optional<double> our_seconds;
  std::optional<double> torch_seconds;

  bool is_timed() const { return our_seconds.has_value() && torch_seconds.has_value(); }
};

// Both count a call. Of two threads that decide at once, the first to remember prevails.
std::optional<Route> find_route(const Signature& signature);
Route remember(Decision decision);

// The nearest timed call of the same layer, if it is near enough to speak for this one.
std::optional<Decision> timed_neighbour(const Signature& signature);

// Those that were loaded, and those made under the latest `choose` other than "off".
CONVKIT_EXPORT std::vector<Decision> list_decisions();
CONVKIT_EXPORT void load_decisions(const std::vector<Decision>& decisions);
CONVKIT_EXPORT void forget_decisions();

}  // namespace convkit::routing
