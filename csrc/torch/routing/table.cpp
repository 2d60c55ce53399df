#include "table.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <mutex>

namespace convkit::routing {
namespace {

// A timing speaks for sizes up to this factor away; a clear one for those further off.
constexpr double kReach = 1.5;
constexpr double kReachOfClearWin = 2.5;
constexpr double kClearWin = 1.5;

struct Entry {
  Decision decision;
  bool is_loaded;
  int64_t first_use;
  int64_t last_use;
};

struct Table {
  std::mutex mutex;
  std::map<Signature, Entry> entries;
  int64_t uses = 0;
  Choose listed = Choose::kMeasure;

  Route use(Entry& entry) {
    entry.last_use = ++uses;
    ++entry.decision.count;
    return entry.decision.route;
  }

  // Drops a quarter: what is cheap to decide again before what was timed, and the stalest first.
  void make_room() {
    if (entries.size() < kMostDecisions) return;
    std::vector<decltype(entries)::iterator> order;
    for (auto entry = entries.begin(); entry != entries.end(); ++entry) order.push_back(entry);
    const auto worth = [](const auto& entry) {
      return std::pair(entry->second.decision.is_timed(), entry->second.last_use);
    };
    const auto kept = order.begin() + kMostDecisions / 4;
    std::nth_element(order.begin(), kept, order.end(),
                     [&](const auto& a, const auto& b) { return worth(a) < worth(b); });
    std::for_each(order.begin(), kept, [&](const auto& entry) { entries.erase(entry); });
  }

  Entry entry_for(Decision decision, bool is_loaded) {
    ++uses;
    return {std::move(decision), is_loaded, uses, uses};
  }
};

// Never destroyed, as other threads may still convolve while the process exits.
Table& table() {
  static auto* const only = new Table;
  return *only;
}

std::atomic<Choose> choose_now{Choose::kOff};

// In logarithms: the most by which an axis or the whole differs.
double distance(const Signature& a, const Signature& b) {
  double whole = 0;
  double most = 0;
  for (int64_t axis = 0; axis <= a.rank; ++axis) {
    const double step = std::log(static_cast<double>(a.sizes[axis]) / b.sizes[axis]);
    whole += step;
    most = std::max(most, std::abs(step));
  }
  return std::max(most, std::abs(whole));
}

}  // namespace

Choose current_choose() { return choose_now.load(std::memory_order_relaxed); }

void set_choose(Choose choose) {
  const std::lock_guard lock(table().mutex);
  choose_now = choose;
  if (choose != Choose::kOff) table().listed = choose;
}

std::optional<Route> find_route(const Signature& signature) {
  Table& all = table();
  const std::lock_guard lock(all.mutex);
  if (signature.choose == Choose::kModel) {
    // Loaded measurements are better than a prediction, and as repeatable.
    Signature measured = signature;
    measured.choose = Choose::kMeasure;
    const auto found = all.entries.find(measured);
    if (found != all.entries.end() && found->second.is_loaded) return all.use(found->second);
  }
  const auto found = all.entries.find(signature);
  return found == all.entries.end() ? std::nullopt : std::optional(all.use(found->second));
}

Route remember(Decision decision) {
  Table& all = table();
  const std::lock_guard lock(all.mutex);
  all.make_room();
  const Signature signature = decision.signature;
  return all.use(
      all.entries.emplace(signature, all.entry_for(std::move(decision), false)).first->second);
}

std::optional<Decision> timed_neighbour(const Signature& signature) {
  Table& all = table();
  const std::lock_guard lock(all.mutex);
  Signature first = signature;
  first.sizes = {};
  const Decision* nearest = nullptr;
  for (auto entry = all.entries.lower_bound(first);
       entry != all.entries.end() && entry->first.has_layer_of(signature); ++entry) {
    const Decision& other = entry->second.decision;
    if (!other.is_timed()) continue;
    const auto [faster, slower] = std::minmax(*other.our_seconds, *other.torch_seconds);
    const double away = distance(signature, other.signature);
    const bool reaches = away <= std::log(slower >= kClearWin * faster ? kReachOfClearWin : kReach);
    if (reaches && (nearest == nullptr || away < distance(signature, nearest->signature)))
      nearest = &other;
  }
  return nearest == nullptr ? std::nullopt : std::optional(*nearest);
}

std::vector<Decision> list_decisions() {
  Table& all = table();
  const std::lock_guard lock(all.mutex);
  std::map<int64_t, const Decision*> by_first_use;
  for (const auto& [signature, entry] : all.entries) {
    if (entry.is_loaded || signature.choose == all.listed)
      by_first_use[entry.first_use] = &entry.decision;
  }
  std::vector<Decision> decisions;
  for (const auto& [use, decision] : by_first_use) decisions.push_back(*decision);
  return decisions;
}

void load_decisions(const std::vector<Decision>& decisions) {
  Table& all = table();
  const std::lock_guard lock(all.mutex);
  for (const Decision& decision : decisions) {
    all.make_room();
    all.entries.insert_or_assign(decision.signature, all.entry_for(decision, true));
  }
}

void forget_decisions() {
  const std::lock_guard lock(table().mutex);
  table().entries.clear();
}

}  // namespace convkit::routing
