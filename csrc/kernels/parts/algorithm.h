// Many of a GPU's kernels count offsets in 32 bits. A problem that is too large for them, or for
// the room of its margins, is run part by part (parts.h). It wraps the parts' plans, and bears the
// names of the first.
#pragma once

#include <vector>

#include "core/box_copy.h"
#include "core/workspace.h"
#include "parts/parts.h"
#include "plan/plan.h"

namespace convkit {

// The start of the workspace, if a weight gradient is summed. That is dense in memory.
class PartSums {
 public:
  PartSums(const Problem& problem, bool exist, char* workspace)
      : dtype_(problem.dtype),
        count_(exist ? problem.geometry.filters() * problem.geometry.taps() : 0),
        workspace_(workspace) {
    Sections sections;
    sections.add(count_ * element_bytes(dtype_));
    totals_ = sections.add(count_ * element_bytes(arithmetic_type(dtype_)));
    carries_ = sections.add(count_ * element_bytes(arithmetic_type(dtype_)));
    bytes_ = sections.total();
  }

  int64_t bytes() const { return bytes_; }
  void* term() const { return workspace_; }

  BoxCopy addition(bool is_first) const {
    BoxCopy sum(term(), dtype_, at(totals_), arithmetic_type(dtype_), {{count_, 1, 1}});
    sum.carries = at(carries_);
    sum.is_first_part = is_first;
    return sum;
  }
  BoxCopy copy_to(void* weight) const {
    return {at(totals_), arithmetic_type(dtype_), weight, dtype_, {{count_, 1, 1}}};
  }

 private:
  // The planner has no workspace.
  char* at(int64_t offset) const { return workspace_ == nullptr ? nullptr : workspace_ + offset; }

  DType dtype_;
  int64_t count_;
  char* workspace_;
  int64_t totals_;
  int64_t carries_;
  int64_t bytes_;
};

struct InParts {
  struct Config {
    PartIndex size;
    std::vector<std::pair<Geometry, Plan>> inner;

    const Plan* plan_for(const Geometry& geometry) const;
    Choices choices() const;
  };

  // More are slivers, beside offsets that no cut shortens.
  static constexpr int64_t kMostParts = 4096;

  // Not the parts of a float16 weight gradient, which could leave its range though the sum does
  // not.
  static bool can_sum(DType dtype) { return dtype != DType::kFloat16; }

  // Whether all kernels can count its offsets.
  static bool is_in_reach(const Search& search);

  static void offer(Search& search);
  static void offer_size(Search& search, const PartIndex& size);

  // With the back end's copy(box) and convolve(problem, plan, workspace).
  template <class Copy, class Convolve>
  static void run(Problem problem, const Config& config, char* workspace, const Copy& copy,
                  const Convolve& convolve) {
    const Parts parts(problem, config.size);
    const PartSums sums(problem, parts.are_summed(), workspace);
    void* const weight = problem.weight.data;
    if (parts.are_summed()) problem.weight.data = sums.term();
    bool is_first = true;
    parts.for_each(
        [&](const Problem& part) {
          convolve(part, *config.plan_for(part.geometry), workspace + sums.bytes());
        },
        [&] {
          if (parts.are_summed()) copy(sums.addition(std::exchange(is_first, false)));
        });
    if (parts.are_summed()) copy(sums.copy_to(weight));
  }
};

}  // namespace convkit
