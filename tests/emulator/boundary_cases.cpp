// Cases for the boundaries other than zeros: as frames, as extended copies, and as echoes.
#include "aspects.h"
#include "gpu/chip/fused_layout.h"
#include "gpu/staged_tiles/layout.h"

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

// An algorithm that follows the boundary itself.
void add_echoes(CaseList& list, const Traits& traits, Role role, const std::string& name,
                Boundary boundary) {
  const std::string algorithm = traits.name;
  const bool is_volume = traits.takes == Takes::kVolumes;
  const bool is_on_chip = list.device.is_gpu && algorithm != kLargeTiles;
  const bool is_staged = is_on_chip && algorithm == kStagedTiles;
  const bool mixes_channels = std::string(traits.variant) != "channel_lanes" &&
                              (!is_on_chip || algorithm == kFusedSum || is_staged);
  const bool folds = folds_margins(role, boundary);
  const auto add = [&](const std::string& aspect, DType dtype, const CaseList::Change& change) {
    Recipe recipe = bounded_recipe(role, dtype, boundary);
    recipe.options.forced = {traits.name, traits.variant, {{kFramed.name, 0}, {kExtended.name, 0}}};
    recipe.batch = recipe.groups = recipe.sources = recipe.targets = {1, 2};
    recipe.y = recipe.x = {{5, 40}, {2, 8}};
    if (!mixes_channels) recipe.sources = {1, 1};
    if (is_volume) {
      recipe.y = recipe.x = {{4, 12}, {1, 5}};
      recipe.z = AxisRanges{{3, 6}, {1, 4}};
    }
    if (algorithm == "fused_lines") {
      recipe.y = {{1, 2}, {1, 1}};
      recipe.x = {{300, 2500}, {20, 200}};
    }
    if (is_staged && !is_volume) {
      const int side = values_of(gpu::BoundedTileSides{}).front();
      recipe.force_tile({side, side});
      recipe.groups = {1, 1};
      recipe.y.input = recipe.x.input = {5, side + side / 4};
    }
    change(recipe);
    // Few draws of a long kernel keep the size, as a circle's adjoint needs.
    if (role == Role::kInput && boundary == Boundary::kCircular)
      recipe.x.kernel = {2, is_volume ? 3 : 8};
    if (role == Role::kInput && is_volume && !folds) recipe.y.kernel = recipe.z->kernel = {1, 2};
    add_case(list, name + "_" + algorithm + "_" + traits.variant + "_" + aspect, recipe);
  };
  add("plain", DType::kBFloat16, [](Recipe&) {});
  if (!is_on_chip) add("plain", DType::kFloat64, non_finite);
  add("irregular_non_finite", DType::kFloat32, [&](Recipe& recipe) {
    non_finite(recipe);
    if (role != Role::kInput) recipe.x.dilation = {1, 2};
    if (role != Role::kInput || boundary != Boundary::kCircular) recipe.x.stride = {1, 3};
  });
  constexpr std::pair<const char*, Values> kKinds[] = {{"silent", Values::kSilent},
                                                       {"no_data", Values::kNoData},
                                                       {"overflowing", Values::kOverflowing}};
  for (const auto& kind : kKinds)
    add(kind.first, DType::kFloat32, [&](Recipe& recipe) { recipe.values = kind.second; });
  if (is_volume && role != Role::kInput) {
    add("slabs", DType::kFloat32, [](Recipe& recipe) {
      recipe.z->input = {12, 16};
      recipe.workspace_share = 0.3;
    });
  }
  if (mixes_channels && !is_on_chip && !is_volume && !folds)
    add("wound", DType::kFloat32, one_line);
  if (folds && algorithm == kLargeTiles) {
    add("several_tiles", DType::kFloat32, [](Recipe& recipe) {
      one_plane(recipe);
      recipe.y = recipe.x = {{33, 50}, {3, 7}};
      recipe.force_tile({32, 16});
    });
  }
  if (!is_on_chip || algorithm == "fused_lines") return;
  for (const int side : values_of(gpu::BoundedTileSides{})) {
    if (is_volume && ((role != Role::kOutput && !folds) || !is_among(gpu::StoredTileSides{}, side)))
      continue;
    // These run a workgroup for each frequency, which is slow to emulate.
    if (is_staged && !is_volume &&
        (role == Role::kWeight || boundary != Boundary::kReflect || side > gpu::kLargestStagedTile))
      continue;
    const int slots = algorithm == kFusedSum ? 2 : 1;
    const std::string aspect = "tile_" + std::to_string(side);
    const int bytes = is_staged && !is_volume
                          ? gpu::staged_shared_bytes(side, slots, /*is_bounded=*/true)
                          : gpu::fused_shared_bytes(side, slots, gpu::kMostTilesPerWorkgroup);
    if (bytes > list.device.shared_bytes) continue;
    add(aspect, DType::kFloat32, [&](Recipe& recipe) {
      one_plane(recipe);
      recipe.y = recipe.x = {{side / 2, side + side / 4}, {3, 7}};
      if (is_volume) recipe.z = AxisRanges{{2, 2}, {1, folds ? 3 : 2}};
      recipe.force_tile({side, side});
    });
  }
}

}  // namespace

void add_boundary_cases(CaseList& list) {
  for (const auto& [name, boundary] : kBoundaries) {
    for (const Role role : kRoles) {
      add_way(list, kExtended, role, name, boundary);
      if (list.device.is_gpu) add_way(list, kAligned, role, name, boundary);
      if (role != Role::kWeight) add_way(list, kFramed, role, name, boundary);
      add_parts(list, role, name, boundary);
      for (const Traits& traits : algorithms_of(list.device.is_gpu)) {
        const bool lacks_weights = list.device.is_gpu && std::string(traits.name) == kFusedTiles;
        if (traits.follows_boundary(role, boundary) && (role != Role::kWeight || !lacks_weights))
          add_echoes(list, traits, role, name, boundary);
      }
    }
  }
  for (const int channels : {1, 2, 4, 8}) add_joined_channels(list, channels);
}

}  // namespace convkit::emulator
