#include "recipe.h"

#include "planar/algorithm.h"

namespace convkit::emulator {
namespace {

Axis draw_axis(const AxisRanges& ranges, Random& random) {
  while (true) {
    Axis axis{};
    axis.input = random.in(ranges.input);
    axis.kernel = random.in(ranges.kernel);
    if (ranges.abuts) return {axis.input * axis.kernel, axis.kernel, axis.input, axis.kernel, 0, 1};
    axis.stride = random.in(ranges.stride);
    axis.dilation = random.in(ranges.dilation);
    axis.padding = random.in({0, axis.reach() - 1}) + random.in(ranges.extra_padding);
    // "same" pads an even kernel by one more at the end; an output padding can take one away.
    const int64_t uneven = random.among({0, 0, 0, 1, axis.dilation > axis.stride ? -1 : 0});
    // A part of a larger problem (parts.h) has any padding at its end.
    const int64_t end_padding =
        random.once_in(4) ? random.in({0, axis.reach() - 1}) : axis.padding + uneven;
    const int64_t slack = axis.padding + axis.input + end_padding - axis.reach();
    axis.output = slack / axis.stride + 1;
    if (slack >= 0) return axis;
  }
}

Layout draw_layout(Layouts layouts, bool is_result, Random& random) {
  if (layouts == Layouts::kContiguous) return Layout::kContiguous;
  if (layouts == Layouts::kChannelsLast) return Layout::kChannelsLast;
  const Layout last = is_result ? Layout::kChannelsLast : Layout::kBroadcast;
  return static_cast<Layout>(random.in({0, static_cast<int>(last)}));
}

}  // namespace

ConvolutionCase draw_case(const Recipe& recipe, Random& random) {
  ConvolutionCase test;
  test.result = recipe.result;
  test.dtype = recipe.dtype;
  test.has_wide_weight = recipe.has_wide_weight;
  test.is_complex = recipe.is_complex;
  test.boundary = recipe.boundary;
  test.geometry = {random.in(recipe.batch),
                   random.in(recipe.groups),
                   random.in(recipe.sources) * recipe.channel_multiple,
                   random.in(recipe.targets) * recipe.channel_multiple,
                   draw_axis(recipe.y, random),
                   draw_axis(recipe.x, random)};
  if (recipe.z) test.geometry.z = draw_axis(*recipe.z, random);
  if (test.result == Role::kInput) std::swap(test.geometry.inputs, test.geometry.outputs);
  for (const Role role : kRoles) {
    test.layouts[role] = draw_layout(recipe.layouts, role == test.result, random);
  }
  test.has_bias = test.result != Role::kWeight && random.once_in(2);
  test.has_bias &= test.result == Role::kOutput || test.boundary == Boundary::kZeros;
  test.values = recipe.values       ? *recipe.values
                : random.once_in(4) ? Values::kPositive
                                    : Values::kZeroMean;
  test.options = recipe.options;
  Choices& choices = test.options.forced.choices;
  if (const int64_t slots = random.in(recipe.slots); slots > 0) choices["slots"] = slots;
  if (recipe.forces_copies)
    choices["planar_piece"] = PlanarPiece::total(test.problem_without_data());
  return test;
}

std::optional<PlannedCase> find_case(const Recipe& recipe, const DeviceLimits& device,
                                     Random& random) {
  constexpr int kDraws = 200;
  for (int draw = 0; draw < kDraws; ++draw) {
    ConvolutionCase test = draw_case(recipe, random);
    const Problem problem = test.problem_without_data();
    std::vector<Plan> plans = best_plans(problem, device, test.options, 1);
    if (!plans.empty() && recipe.workspace_share < 1) {
      test.options.workspace_limit =
          static_cast<int64_t>(plans.front().workspace_bytes * recipe.workspace_share);
      plans = best_plans(problem, device, test.options, 1);
    }
    if (!plans.empty() && (!recipe.accepts || recipe.accepts(problem, plans.front())))
      return PlannedCase{test, plans.front()};
  }
  return std::nullopt;
}

}  // namespace convkit::emulator
