// How a problem is cut into parts that are views of its tensors: some samples, some groups, and a
// range along its outermost axis, with the margin that the kernel reaches.
#pragma once

#include "core/problem.h"

namespace convkit {

// How many of them, or the first.
struct SamplesAndGroups {
  int64_t samples;
  int64_t groups;

  static SamplesAndGroups of(const Problem& problem) {
    return {problem.geometry.batch, problem.geometry.groups};
  }
};

// Up to `count` of them from `first` on, with the strides of the whole.
Problem view_of(Problem problem, SamplesAndGroups first, SamplesAndGroups count);

// Cells count along the outermost axis of the target; for a weight gradient, of the output.
struct PartIndex {
  int64_t samples;
  int64_t groups;
  int64_t cells;
};

class Parts {
 public:
  static PartIndex whole(const Problem& problem);

  // In cells.
  static int64_t reach(const Problem& problem);

  // Not if a range of an output could read nothing but zeros, nor if margins fold into an input's.
  static bool can_cut_cells(const Problem& problem);

  Parts(const Problem& problem, const PartIndex& size)
      : problem_(problem), whole_(whole(problem)), size_(size) {}

  // A weight gradient's parts then overlap, and are added up.
  bool are_summed() const {
    return problem_.result == Role::kWeight &&
           (size_.samples < whole_.samples || size_.cells < whole_.cells);
  }

  int64_t count() const {
    return ceil_div(whole_.samples, size_.samples) * ceil_div(whole_.groups, size_.groups) *
           ceil_div(whole_.cells, size_.cells);
  }

  Problem at(const PartIndex& first) const;

  // Calls visit(part) for each, and end_term() after each run through all groups.
  template <class Visit, class EndTerm>
  void for_each(const Visit& visit, const EndTerm& end_term) const {
    for (int64_t sample = 0; sample < whole_.samples; sample += size_.samples) {
      for (int64_t cell = 0; cell < whole_.cells; cell += size_.cells) {
        for (int64_t group = 0; group < whole_.groups; group += size_.groups)
          visit(at({sample, group, cell}));
        end_term();
      }
    }
  }

 private:
  const Problem& problem_;
  PartIndex whole_;
  PartIndex size_;
};

}  // namespace convkit
