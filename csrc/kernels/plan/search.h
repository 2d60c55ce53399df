// The planner's search: each algorithm offers its configs, and the cheapest are kept.
#pragma once

#include <cmath>
#include <limits>
#include <optional>

#include "plan/planner.h"

namespace convkit {

// As good as none, and safe to add to.
constexpr int64_t kAmpleWorkspaceLimit = std::numeric_limits<int64_t>::max() / 2;

// The time of two activities that mostly overlap.
inline double overlapped(double a, double b) { return std::sqrt(a * a + b * b); }

class Search {
 public:
  const Problem& problem;
  const DeviceLimits& device;
  const PlanOptions& options;
  const CostTable& costs;
  const int count;  // of the plans to keep
  // False if the problem has no useful taps, has a boundary that is beyond echoes, or is out of
  // the spectral engines' range; the coverages are then unset.
  bool has_coverage;
  Coverage y{};
  Coverage x{};

  Search(const Problem& searched, const DeviceLimits& limits, const PlanOptions& chosen, int kept);

  template <class Algorithm>
  void consider() {
    if (wants(Algorithm::kTraits) && Algorithm::supports(*this)) Algorithm::offer(*this);
  }

  template <class Algorithm>
  void offer(const typename Algorithm::Config& config, double seconds) {
    if (seconds >= bar_ || (!options.forced.choices.empty() && !obeys(config.choices()))) return;
    const Needs needs = Algorithm::needs(problem, device, config);
    offer({&Algorithm::kTraits, config, seconds, needs.launches, needs.workspace_bytes});
  }

  void offer(Plan plan);

  // The time that a plan must beat to be kept.
  double bar() const { return bar_; }
  std::vector<Plan> best() const;
  // The best scores of the plans that were kept, and of those that the workspace limit ruled out.
  // Each is infinite if there are none.
  double best_score() const { return best_.empty() ? kNever : best_.front().score; }
  double best_score_over_limit() const { return over_limit_; }

  // offer() drops what differs from a forced choice. These spare the work of costing it, and tell
  // of a value that the algorithm would not try by itself.
  std::optional<int64_t> forced(const char* choice) const {
    if (options.forced.choices.empty()) return std::nullopt;
    const auto found = options.forced.choices.find(choice);
    return found == options.forced.choices.end() ? std::nullopt : std::optional(found->second);
  }
  bool allows(const char* choice, int64_t value) const {
    return forced(choice).value_or(value) == value;
  }
  // Empty if none is.
  Tile forced_tile() const;

  // Of the three tensors.
  double tensor_bytes() const;

  // Whether every coordinate and stride is small enough for kernels that use 32 bits for them.
  bool fits_32_bits() const;

  // Whether even whole offsets into the three tensors fit 32 bits.
  bool offsets_fit_32_bits() const;

  // The extents under `tile`. There are none if it is too small, makes too many, or parts a margin
  // from the samples that it is added to.
  std::optional<Extents> extents(Tile tile) const;

 private:
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  struct Ranked {
    double score;
    Plan plan;
  };

  bool wants(const Traits& traits) const;
  bool obeys(const Choices& choices) const;

  std::vector<Ranked> best_;
  double bar_ = kNever;
  double over_limit_ = kNever;
};

}  // namespace convkit
