// One convolution to check: its sizes, layouts and data, and the choices forced on the planner.
#pragma once

#include <array>
#include <string>

#include "plan/planner.h"

namespace convkit::emulator {

constexpr Role kRoles[] = {Role::kOutput, Role::kInput, Role::kWeight};
constexpr DType kDTypes[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64};

const char* name_of(Role role);
const char* name_of(DType dtype);

// One value for each of the three tensors.
template <class T>
struct ByRole {
  T values[std::size(kRoles)];

  T& operator[](Role role) { return values[static_cast<int>(role)]; }
  const T& operator[](Role role) const { return values[static_cast<int>(role)]; }
};

// A result has one of the first two.
enum class Layout {
  kContiguous,
  kChannelsLast,
  kShifted,              // contiguous from an odd element on
  kShiftedChannelsLast,  // likewise
  kSliced,               // gaps along every dimension
  kColumnsFirst,         // rows and columns transposed
  kBroadcast,            // one sample for all
};

enum class Values {
  kZeroMean,
  kPositive,
  kNonFinite,    // zero-mean, with a few NaNs and infinities in an operand that is not the weight
  kSilent,       // that operand is zero in blocks, and in half of its other elements
  kSilentEdge,   // that operand is zero in its last row
  kNoData,       // as kSilent, with a few values at the end of the range and a NaN
  kOverflowing,  // operands and result are in range, but their spectra would not be
  kOffset,       // that operand lies far from zero, beside its spread
  kFaint,        // one operand is near the least normal number; in float16, partly below it
};

enum Dimension { kOuter, kChannel, kSlice, kRow, kColumn, kDimensions };
using Sizes = std::array<int64_t, kDimensions>;

// Where a tensor's elements lie in its memory.
struct Placement {
  Sizes sizes;
  Sizes strides;
  int64_t first;
  int64_t elements;  // of the memory, which ends with the tensor's last element

  Placement(const Sizes& of, Layout layout);
};

struct ConvolutionCase {
  Role result = Role::kOutput;
  DType dtype = DType::kFloat32;
  Geometry geometry{};
  ByRole<Layout> layouts{};
  bool has_bias = false;
  Values values = Values::kZeroMean;
  PlanOptions options;
  bool has_wide_weight = false;
  bool is_complex = false;  // with two channels for each group, in channels_last
  Boundary boundary = Boundary::kZeros;

  DType dtype_of(Role role) const {
    return role == Role::kWeight && has_wide_weight ? DType::kFloat32 : dtype;
  }

  Placement placement(Role role) const;

  Problem problem(const ByRole<char*>& memory, const void* bias) const;

  // Enough to plan, and to launch where nothing runs.
  Problem problem_without_data() const;

  std::string describe(const Plan& plan) const;
};

}  // namespace convkit::emulator
