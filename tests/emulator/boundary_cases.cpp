// Cases for the boundaries other than zeros: as frames, and as extended copies.
#include "aspects.h"

namespace convkit::emulator {
namespace {

constexpr std::pair<const char*, Boundary> kBoundaries[] = {{"circular", Boundary::kCircular},
                                                            {"reflect", Boundary::kReflect},
                                                            {"symmetric", Boundary::kSymmetric},
                                                            {"replicate", Boundary::kReplicate}};

// A choice of the planner, and its value.
struct Way {
  const char* name;
  int value;
};
constexpr Way kFramed{"framed", 1};
constexpr Way kExtended{"extended", 1};
constexpr Way kAligned{"extended", 2};

Recipe bounded_recipe(Role role, DType dtype, Boundary boundary) {
  Recipe recipe{role, dtype};
  recipe.boundary = boundary;
  irregular(recipe);
  both_axes(recipe, &AxisRanges::input, {1, 12});
  recipe.accepts = [](const Problem& problem, const Plan&) {
    return problem.boundary != Boundary::kZeros;
  };
  return recipe;
}

void add_case(CaseList& list, const std::string& aspect, const Recipe& recipe) {
  list.cases.push_back({std::string("boundaries/") + name_of(recipe.result) + "/" +
                            name_of(recipe.dtype) + "/" + aspect,
                        recipe, Need::kRequired});
}

void add_way(CaseList& list, Way way, Role role, const std::string& name, Boundary boundary) {
  const std::string prefix = name + "_" + way.name + "_" + std::to_string(way.value);
  const auto add = [&](const std::string& aspect, DType dtype, const CaseList::Change& change) {
    Recipe recipe = bounded_recipe(role, dtype, boundary);
    recipe.force(way.name, way.value);
    change(recipe);
    add_case(list, prefix + aspect, recipe);
  };
  for (const DType dtype : kDTypes) add("", dtype, [](Recipe&) {});
  add("_non_finite", DType::kFloat32, non_finite);
  add("_silent", DType::kFloat32, [](Recipe& recipe) { recipe.values = Values::kSilent; });
  add("_volume", DType::kFloat32, [](Recipe& recipe) {
    recipe.z = recipe.y = recipe.x = {{1, 6}, {1, 4}, {1, 2}, {1, 2}, {0, 1}};
  });
  add("_line", DType::kFloat32, [](Recipe& recipe) {
    one_plane(recipe);
    recipe.y = {{1, 1}, {1, 1}};
    recipe.x = {{1100, 2500}, {2, 40}, {1, 2}};
  });
  add("_many_periods", DType::kFloat32, [&](Recipe& recipe) {
    one_plane(recipe);
    const Interval margin = way.name == kFramed.name ? Interval{8, 12} : Interval{90, 120};
    recipe.y = recipe.x = {{1, 4}, {2, 3}, {1, 1}, {1, 1}, margin};
  });
}

// In channels_last, a GPU moves up to a packet of channels as one.
void add_joined_channels(CaseList& list, int channels) {
  Recipe recipe = bounded_recipe(Role::kOutput, DType::kBFloat16, Boundary::kReflect);
  recipe.force(kExtended.name, kExtended.value);
  recipe.layouts = Layouts::kChannelsLast;
  recipe.groups = {3 * channels, 3 * channels};
  recipe.sources = recipe.targets = {1, 1};
  add_case(list, "joined_" + std::to_string(channels), recipe);
}

// Copies that the workspace cannot hold whole.
void add_parts(CaseList& list, Role role, const std::string& name, Boundary boundary) {
  for (const char* cut : {"part_samples", "part_groups", "part_cells"}) {
    if (role == Role::kInput && std::string(cut) == "part_cells") continue;
    Recipe recipe = bounded_recipe(role, DType::kFloat32, boundary);
    recipe.batch = recipe.groups = {2, 3};
    recipe.y.input = {9, 12};
    recipe.force(cut, 1);
    add_case(list, name + "_" + cut, recipe);
  }
  Recipe recipe = bounded_recipe(role, DType::kFloat32, boundary);
  recipe.y = recipe.x = {{20, 30}, {9, 12}};
  recipe.batch = {1, 3};
  recipe.workspace_share = 0.2;
  add_case(list, name + "_small_workspace", recipe);
}

}  // namespace

void add_boundary_cases(CaseList& list) {
  for (const auto& [name, boundary] : kBoundaries) {
    for (const Role role : kRoles) {
      add_way(list, kExtended, role, name, boundary);
      if (list.device.is_gpu) add_way(list, kAligned, role, name, boundary);
      if (role != Role::kWeight) add_way(list, kFramed, role, name, boundary);
      add_parts(list, role, name, boundary);
    }
  }
  for (const int channels : {1, 2, 4, 8}) add_joined_channels(list, channels);
}

}  // namespace convkit::emulator
