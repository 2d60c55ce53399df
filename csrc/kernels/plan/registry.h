#pragma once

#include "plan/plan.h"

namespace convkit {

// The algorithms of one kind of device.
template <class... Algorithms>
struct Registry {
  template <class Body>
  static void for_each(const Body& body) {
    (body(Algorithms{}), ...);
  }

  // Calls body(algorithm, config) for the one that made `plan`. False if none of these did.
  template <class Body>
  static bool visit(const Plan& plan, const Body& body) {
    const auto visit_one = [&](auto algorithm) {
      const auto* config = std::any_cast<typename decltype(algorithm)::Config>(&plan.config);
      if (config != nullptr) body(algorithm, *config);
      return config != nullptr;
    };
    return (visit_one(Algorithms{}) || ...);
  }
};

}  // namespace convkit
