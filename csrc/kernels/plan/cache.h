#pragma once

#include <cstring>
#include <map>
#include <memory>

#include "plan/plan.h"

namespace convkit {

// The plans of recent problems. `Setting` holds all else that a plan depends on. A key is the bytes
// of the two, so it cannot miss a field.
template <class Setting, class Made = Plan>
class PlanCache {
 public:
  // make(problem) is called for a new key. It gets no pointers, so its plan cannot depend on them.
  template <class Make>
  std::shared_ptr<const Made> get(const Problem& problem, const Setting& setting,
                                  const Make& make) {
    const Key key{problem.without_data(), setting};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    if (plans_.size() >= kMostPlans) plans_.clear();
    return plans_.emplace(key, std::make_shared<const Made>(make(key.problem))).first->second;
  }

 private:
  // Forgetting everything now and then bounds the memory, and a plan is quickly made again.
  static constexpr size_t kMostPlans = 512;

  struct Key {
    Problem problem;
    Setting setting;

    bool operator<(const Key& other) const { return std::memcmp(this, &other, sizeof(Key)) < 0; }
  };
  static_assert(std::has_unique_object_representations_v<Key>, "padding would make keys differ");

  std::map<Key, std::shared_ptr<const Made>> plans_;
};

}  // namespace convkit
