// Draws random convolutions until the planner makes the plan that a case is meant to check.
#pragma once

#include <functional>
#include <optional>

#include "convolution_case.h"
#include "random.h"

namespace convkit::emulator {

struct AxisRanges {
  Interval input{3, 20};
  Interval kernel{1, 6};
  Interval stride{1, 1};
  Interval dilation{1, 1};
  Interval extra_padding{0, 0};  // beyond the kernel's reach
  // The kernel is the stride, with no padding, and `input` counts its windows.
  bool abuts = false;
};

enum class Layouts { kContiguous, kChannelsLast, kAny };

struct Recipe {
  Role result = Role::kOutput;
  DType dtype = DType::kFloat32;
  Interval batch{1, 3};
  Interval groups{1, 2};
  Interval sources{1, 3};  // the channels of a group that are read; for a weight, the input's
  Interval targets{1, 3};
  int channel_multiple = 1;
  AxisRanges y;
  AxisRanges x;
  std::optional<AxisRanges> z;  // for a volume
  Layouts layouts = Layouts::kContiguous;
  std::optional<Values> values;  // if not named, zero-mean or positive
  PlanOptions options;
  Interval slots{0, 0};  // to force, of which the planner offers only some; 0 for none
  // Below 1, the workspace limit is this share of what the plan would take.
  double workspace_share = 1;
  // Planar copies of whole channels-last tensors, whatever they cost.
  bool forces_copies = false;
  bool has_wide_weight = false;
  bool is_complex = false;
  Boundary boundary = Boundary::kZeros;
  std::function<bool(const Problem&, const Plan&)> accepts;

  void force(const char* choice, int64_t value) { options.forced.choices[choice] = value; }
  void force_tile(Tile tile) { options.forced.choices = choices_of(tile) | options.forced.choices; }
};

ConvolutionCase draw_case(const Recipe& recipe, Random& random);

struct PlannedCase {
  ConvolutionCase test;
  Plan plan;
};

// Nothing if no draw gets the forced choices and passes recipe.accepts.
std::optional<PlannedCase> find_case(const Recipe& recipe, const DeviceLimits& device,
                                     Random& random);

}  // namespace convkit::emulator
