// Short filters along lines, which the square layers of the other cases never are.
#include "aspects.h"
#include "cases.h"

namespace convkit::emulator {
namespace {

struct Spacing {
  const char* name;
  Interval stride;
  Interval dilation;
};

constexpr Spacing kSpacings[] = {
    {"dense", {1, 1}, {1, 1}}, {"strided", {2, 3}, {1, 1}}, {"dilated", {1, 1}, {2, 5}}};

// Shorter than a wavefront, as long as one at either width, and longer.
constexpr int kTeams[] = {8, 32, 128};

void add_lines(CaseList& list, Role role, DType dtype, const Spacing& spacing, int team,
               bool along_columns) {
  Recipe recipe{role, dtype};
  recipe.force("team", team);
  recipe.sources = {1, 1};
  recipe.targets = {1, 2};
  recipe.groups = {1, 3};
  recipe.layouts = team == kTeams[1] ? Layouts::kContiguous : Layouts::kAny;
  if (role != Role::kWeight && team != kTeams[1]) {
    recipe.batch = {3, 4};
    recipe.force("splits", 2);
  }
  if (along_columns) recipe.values = Values::kNonFinite;
  recipe.y = {{1, 3}, {1, 1}};
  recipe.x = {{team, 40 * team}, {1, 23}, spacing.stride, spacing.dilation, {0, 3}};
  if (along_columns) std::swap(recipe.y, recipe.x);
  list.add_as_it_is({kDirect, kLines},
                    spacing.name + ("_" + std::to_string(team)) + (along_columns ? "_columns" : ""),
                    recipe);
}

void add_far_taps(CaseList& list, Role role, DType dtype, int stride, bool along_columns) {
  Recipe recipe{role, dtype};
  recipe.sources = {1, 1};
  recipe.targets = {1, 2};
  recipe.layouts = Layouts::kAny;
  if (along_columns) recipe.values = Values::kNonFinite;
  recipe.y = {{1, 2}, {1, 1}};
  recipe.x = {{300, 2500}, {2, 11}, {stride, stride}, {2, 90}, {0, 3}};
  if (along_columns) std::swap(recipe.y, recipe.x);
  list.add_as_it_is({kDirect, "far_taps"},
                    "stride_" + std::to_string(stride) + (along_columns ? "_columns" : ""), recipe);
}

void add_wide_weights(CaseList& list, const Traits& traits, Role role) {
  constexpr std::pair<const char*, Values> kKinds[] = {{"plain", Values::kZeroMean},
                                                       {"non_finite", Values::kNonFinite},
                                                       {"overflowing", Values::kOverflowing}};
  for (const auto& [name, values] : kKinds) {
    for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
      Recipe recipe{role, dtype};
      recipe.has_wide_weight = true;
      recipe.values = values;
      recipe.sources = recipe.targets = {1, 1};
      recipe.y = {{1, 1}, {1, 1}};
      recipe.x = {{20, 2500}, {2, 100}};
      list.add_as_it_is({traits.name, traits.variant}, std::string("wide_weight_") + name, recipe);
    }
  }
}

}  // namespace

void add_line_cases(CaseList& list) {
  for (const Role role : kRoles) {
    for (const Spacing& spacing : kSpacings) {
      for (const int team : kTeams) add_lines(list, role, DType::kFloat32, spacing, team, false);
      add_lines(list, role, DType::kBFloat16, spacing, kTeams[1], false);
      add_lines(list, role, DType::kFloat16, spacing, kTeams[0], true);
    }
    for (const Traits& traits : algorithms_of(true)) {
      if (traits.weights == Weights::kAlsoWide) add_wide_weights(list, traits, role);
    }
    for (const int stride : {1, 2, 3}) {
      add_far_taps(list, role, DType::kFloat32, stride, false);
      add_far_taps(list, role, DType::kBFloat16, stride, false);
      add_far_taps(list, role, DType::kFloat16, stride, true);
    }
  }
}

}  // namespace convkit::emulator
