#include "convolution_case.h"

#include <sstream>

#include "core/flatten.h"

namespace convkit::emulator {
namespace {

std::array<Dimension, kDimensions> innermost_first(Layout layout) {
  if (layout == Layout::kChannelsLast || layout == Layout::kShiftedChannelsLast) {
    return {kChannel, kColumn, kRow, kSlice, kOuter};
  }
  if (layout == Layout::kColumnsFirst) return {kRow, kSlice, kColumn, kChannel, kOuter};
  return {kColumn, kRow, kSlice, kChannel, kOuter};
}

// Dimensions of one get the strides that the operators give them.
Strided strided(const Placement& placement, char* memory, DType dtype) {
  const auto stride = [&](Dimension dimension, int64_t if_single) {
    return placement.sizes[dimension] == 1 ? if_single : placement.strides[dimension];
  };
  const int64_t channel = stride(kChannel, 0);
  return {memory + placement.first * element_bytes(dtype),
          stride(kOuter, 0),
          channel,
          stride(kRow, 0),
          stride(kColumn, channel == 1 ? placement.sizes[kChannel] : 1),
          stride(kSlice, 0)};
}

std::ostream& operator<<(std::ostream& out, const Axis& axis) {
  return out << "{in " << axis.input << ", kernel " << axis.kernel << ", out " << axis.output
             << ", stride " << axis.stride << ", padding " << axis.padding << ", dilation "
             << axis.dilation << "}";
}

}  // namespace

const char* name_of(Role role) {
  constexpr const char* kNames[] = {"output", "input", "weight"};
  return kNames[static_cast<int>(role)];
}

const char* name_of(DType dtype) {
  constexpr const char* kNames[] = {"float16", "bfloat16", "float32", "float64"};
  return kNames[static_cast<int>(dtype)];
}

Placement::Placement(const Sizes& of, Layout layout) : sizes(of), strides{} {
  const bool is_sliced = layout == Layout::kSliced;
  first = is_sliced || layout == Layout::kShifted || layout == Layout::kShiftedChannelsLast ? 1 : 0;
  elements = first + 1;
  int64_t stride = is_sliced ? 2 : 1;
  for (const Dimension dimension : innermost_first(layout)) {
    strides[dimension] = layout == Layout::kBroadcast && dimension == kOuter ? 0 : stride;
    elements += (sizes[dimension] - 1) * strides[dimension];
    stride = stride * sizes[dimension] + (is_sliced && sizes[dimension] > 1 ? 1 : 0);
  }
}

Placement ConvolutionCase::placement(Role role) const {
  const auto& [batch, groups, inputs, outputs, y, x, z] = geometry;
  ByRole<Sizes> sizes;
  sizes[Role::kInput] = {batch, groups * inputs, z.input, y.input, x.input};
  sizes[Role::kWeight] = {groups * outputs, inputs, z.kernel, y.kernel, x.kernel};
  sizes[Role::kOutput] = {batch, groups * outputs, z.output, y.output, x.output};
  return {sizes[role], layouts[role]};
}

Problem ConvolutionCase::problem(const ByRole<char*>& memory, const void* bias) const {
  const auto tensor = [&](Role role) {
    Strided own = strided(placement(role), memory[role], dtype_of(role));
    if (is_complex && role != Role::kWeight) own.channel = 2;
    return own;
  };
  return flattened({result, dtype, geometry, tensor(Role::kInput), tensor(Role::kWeight),
                    tensor(Role::kOutput), bias, static_cast<int16_t>(has_wide_weight),
                    static_cast<int16_t>(is_complex), boundary});
}

Problem ConvolutionCase::problem_without_data() const {
  alignas(kWorkspaceAlignment) static char nowhere[kWorkspaceAlignment];
  return problem({{nowhere, nowhere, nowhere}}, has_bias ? nowhere : nullptr);
}

std::string ConvolutionCase::describe(const Plan& plan) const {
  std::ostringstream out;
  out << name_of(result) << " in " << name_of(dtype) << ", batch " << geometry.batch << ", groups "
      << geometry.groups << ", channels " << geometry.inputs << " to " << geometry.outputs << ", z "
      << geometry.z << ", y " << geometry.y << ", x " << geometry.x << (has_bias ? ", bias" : "")
      << ", boundary " << static_cast<int>(boundary) << ", values of kind "
      << static_cast<int>(values);
  for (const Role role : kRoles) {
    const Placement tensor = placement(role);
    out << ", " << name_of(role) << " from " << tensor.first << " by";
    for (const int64_t stride : tensor.strides) out << " " << stride;
  }
  out << "; " << convkit::describe(plan) << ", workspace " << plan.workspace_bytes;
  return out.str();
}

}  // namespace convkit::emulator
