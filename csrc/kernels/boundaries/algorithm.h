// The two ways to a boundary other than zeros, on any device. Each wraps the plan of a problem
// under zeros, and bears that one's names.
#pragma once

#include "boundaries/frame.h"
#include "boundaries/margin_copy.h"
#include "plan/plan.h"

namespace convkit {

// The operands are read where they lie, as if zeros were around them. Then the frame is summed
// anew.
struct Framing {
  struct Config {
    Plan inner;

    Choices choices() const;
  };

  static Problem under_zeros(Problem problem) {
    problem.boundary = Boundary::kZeros;
    return problem;
  }

  static void offer(Search& search);

  // With the back end's write(frame) and convolve(problem, plan, workspace).
  template <class Write, class Convolve>
  static void run(const Problem& problem, const Config& config, char* workspace, const Write& write,
                  const Convolve& convolve) {
    convolve(under_zeros(problem), config.inner, workspace);
    write(Frame(problem));
  }
};

// The input or its gradient with its margins, at the start of the workspace.
struct ExtendedInput {
  MarginCopy copy;
  Problem problem;  // which has it in the input's place
  int64_t bytes;

  // With no `workspace`, only the sizes and strides are of use.
  ExtendedInput(const Problem& of, bool aligns_rows, char* workspace);
};

// For frames that are too wide, and for a weight's gradient.
struct Extension {
  struct Config {
    bool aligns_rows;  // to whole packets
    Plan inner;

    Choices choices() const;
  };

  static void offer(Search& search);

  // With the back end's copy(margin copy) and convolve(problem, plan, workspace).
  template <class Copy, class Convolve>
  static void run(const Problem& problem, const Config& config, char* workspace, const Copy& copy,
                  const Convolve& convolve) {
    const ExtendedInput extended(problem, config.aligns_rows, workspace);
    if (!extended.copy.folds) copy(extended.copy);
    convolve(extended.problem, config.inner, workspace + extended.bytes);
    if (!extended.copy.folds) return;
    for (const MarginCopy& step : extended.copy.steps(problem.boundary)) copy(step);
  }
};

}  // namespace convkit
