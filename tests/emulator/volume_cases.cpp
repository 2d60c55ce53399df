// Cases for volumes: unfolded for every algorithm for images, and for those that take them whole.
#include "aspects.h"
#include "gpu/chip/fused_layout.h"
#include "gpu/shared/stencils.h"

namespace convkit::emulator {
namespace {

constexpr const char* kStacks = "stacks";
constexpr const char* kVolumeStencil = "volume_stencil";

void all_axes(Recipe& recipe, Interval AxisRanges::* range, Interval values) {
  *recipe.z.*range = recipe.y.*range = recipe.x.*range = values;
}

void stays_a_volume(Recipe& recipe) {
  recipe.accepts = [](const Problem& problem, const Plan&) { return problem.geometry.is_volume(); };
}

void irregular_volume(Recipe& recipe) {
  all_axes(recipe, &AxisRanges::input, {1, 8});
  all_axes(recipe, &AxisRanges::stride, {1, 3});
  all_axes(recipe, &AxisRanges::dilation, {1, 2});
  all_axes(recipe, &AxisRanges::extra_padding, {0, 2});
  recipe.layouts = Layouts::kAny;
  stays_a_volume(recipe);
}

void in_slabs(Recipe& recipe) {
  irregular_volume(recipe);
  recipe.z->input = {5, 9};
  recipe.force("slab_cells", 2);
}

// These give an algorithm a result that is neither dense nor aligned.
void add_unfolded(CaseList& list, Kernels kernels, Role role) {
  const DType dtype = Random(kernels.name() + name_of(role))
                          .among({DType::kFloat16, DType::kBFloat16, DType::kFloat32});
  const auto add = [&](const std::string& aspect, DType type, const CaseList::Change& change) {
    list.add_volume(
        kernels, role, type, aspect,
        [&](Recipe& recipe) {
          change(recipe);
          if (list.device.is_gpu && kernels.algorithm == kStagedTiles) {
            one_plane(recipe);
            smallest_chip_tile(recipe);
            recipe.z = {{3, 3}, {2, 3}};
          }
        },
        Need::kOptional);
  };
  add("slabs", dtype, in_slabs);
  // With one tap in depth, a slab has no more channels than the layer, as depthwise kernels need.
  for (const Layouts layouts : {Layouts::kContiguous, Layouts::kChannelsLast}) {
    add("views_" + std::to_string(static_cast<int>(layouts)), DType::kBFloat16,
        [=](Recipe& recipe) {
          recipe.layouts = layouts;
          recipe.sources = {1, 1};
          recipe.groups = {2, 3};
          recipe.z = {{3, 5}, {1, 1}, {2, 2}};
          both_axes(recipe, &AxisRanges::kernel, {3, 4});
          recipe.force("slab_cells", 1);
        });
  }
}

// The copies and the sums of parts, around the algorithm that takes any image.
void add_unfolding(CaseList& list, Role role, DType dtype) {
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    list.add_volume({kDirect, kPlain}, role, dtype, aspect, change);
  };
  add("irregular", irregular_volume);
  add("non_finite", [](Recipe& recipe) {
    in_slabs(recipe);
    non_finite(recipe);
  });
  add("some_samples", [](Recipe& recipe) {
    irregular_volume(recipe);
    recipe.batch = {3, 3};
    recipe.force("slab_cells", 3);
    recipe.force("slab_samples", 2);
  });
  list.add({kDirect, kPlain}, role, dtype, "some_samples", [](Recipe& recipe) {
    recipe.layouts = Layouts::kAny;
    recipe.batch = {3, 3};
    recipe.force("slab_cells", 1);
    recipe.force("slab_samples", 2);
  });
  for (const int width : {8, 6, 5}) {
    add("rows_of_" + std::to_string(width), [=](Recipe& recipe) {
      recipe.x.input = {width, width};
      recipe.z->kernel = {2, 3};
    });
  }
  add("tiled_by_kernel", [](Recipe& recipe) {
    recipe.layouts = Layouts::kAny;
    recipe.z = {{6, 6}, {2, 2}, {2, 2}};
    recipe.accepts = [](const Problem& problem, const Plan&) {
      return problem.geometry.z.padding == 0;
    };
  });
  add("dropped_slices", [](Recipe& recipe) {
    recipe.z = {{2, 3}, {7, 9}};
    recipe.accepts = [](const Problem& problem, const Plan&) {
      return useful_taps(problem.geometry.z).count < problem.geometry.z.kernel;
    };
  });
}

// These give an algorithm views that start anywhere, and margins that no layer has.
void add_parts(CaseList& list, const Traits& traits, Role role) {
  const Kernels kernels{traits.name, traits.variant};
  const DType dtype =
      Random(kernels.name() + name_of(role)).among({DType::kBFloat16, DType::kFloat32});
  const auto in_parts = [](Recipe& recipe) {
    recipe.batch = {1, 2};
    recipe.sources = {1, 1};
    recipe.layouts = Layouts::kAny;
    recipe.y.input = {2, 9};
    recipe.force("part_samples", 1);
    recipe.force("part_cells", 3);
  };
  if (traits.takes == Takes::kVolumes)
    return list.add_volume(kernels, role, dtype, "parts", in_parts, Need::kOptional);
  list.add(kernels, role, dtype, "parts", in_parts, Need::kOptional);
}

// Volumes of which some are images in disguise.
void add_flat(CaseList& list, Role role) {
  constexpr int kDraws = 24;
  for (int draw = 0; draw < kDraws; ++draw) {
    Recipe recipe{role, DType::kFloat32};
    recipe.batch = {1, 2};
    recipe.z = recipe.y = recipe.x = {{1, 3}, {1, 2}};
    recipe.layouts = draw % 2 == 0 ? Layouts::kAny : Layouts::kContiguous;
    list.cases.push_back(
        {std::string("unforced/") + name_of(role) + "/float32/volume_flat_" + std::to_string(draw),
         recipe, Need::kRequired});
  }
}

void add_stacks(CaseList& list, const Kernels& kernels, Role role) {
  const auto add = [&](const std::string& aspect, DType dtype, const CaseList::Change& change) {
    list.add_volume(kernels, role, dtype, aspect, [&](Recipe& recipe) {
      irregular_volume(recipe);
      recipe.z = {{2, 6}, {1, 4}, {1, 1}, {1, 1}, {0, 2}};
      recipe.sources = recipe.targets = {1, 2};
      change(recipe);
    });
  };
  for (const DType dtype : kDTypes) add("irregular", dtype, [](Recipe&) {});
  for (const int together : {1, 5}) {
    add("targets_" + std::to_string(together), DType::kFloat32, [=](Recipe& recipe) {
      recipe.batch = {1, 1};
      recipe.groups = recipe.sources = {2, 2};
      recipe.targets = {10, 10};
      recipe.z->input = recipe.z->kernel = {2, 2};
      recipe.force("chunk_targets", together);
    });
  }
  constexpr std::pair<const char*, Values> kKinds[] = {{"non_finite", Values::kNonFinite},
                                                       {"silent", Values::kSilent},
                                                       {"no_data", Values::kNoData},
                                                       {"overflowing", Values::kOverflowing},
                                                       {"faint", Values::kFaint}};
  for (const auto& kind : kKinds) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64})
      add(kind.first, dtype, [&](Recipe& recipe) { recipe.values = kind.second; });
    add(std::string("channels_") + kind.first, DType::kFloat32, [&](Recipe& recipe) {
      recipe.batch = {1, 1};
      recipe.sources = recipe.targets = {2, 3};
      recipe.values = kind.second;
    });
  }
  // With planes enough for all processors, mending takes several slices at once.
  for (const auto& kind : kKinds) {
    if (role == Role::kWeight || kind.second == Values::kFaint) continue;
    add(std::string("layers_") + kind.first, DType::kFloat32, [&](Recipe& recipe) {
      recipe.targets = {1, 1};
      recipe.batch = {2, 3};
      recipe.z = {{9, 13}, {4, 7}, {1, 1}, {1, 1}, {0, 8}};
      recipe.values = kind.second;
    });
  }
  add("deep", DType::kFloat32, [](Recipe& recipe) {
    one_plane(recipe);
    recipe.z = {{17, 20}, {10, 30}};
  });
  add("several_tiles", DType::kFloat32, [&](Recipe& recipe) {
    one_plane(recipe);
    recipe.y = recipe.x = {{33, 40}, {3, 6}};
    recipe.z->input = {2, 3};
    recipe.force_tile({32, list.device.is_gpu && kernels.algorithm == kStagedTiles ? 32 : 16});
    recipe.values = Values::kSilent;
  });
  constexpr std::pair<const char*, int64_t Geometry::*> kCuts[] = {
      {"chunk_groups", &Geometry::groups}, {"chunk_stacks", &Geometry::batch}};
  for (const auto& cut : kCuts) {
    add(cut.first, DType::kFloat32, [&](Recipe& recipe) {
      recipe.batch = recipe.groups = {1, 3};
      recipe.workspace_share = 0.8;
      recipe.accepts = [=](const Problem& problem, const Plan& plan) {
        return choice(plan, cut.first) < problem.geometry.*cut.second;
      };
    });
  }
  add("slabs", DType::kFloat32, [](Recipe& recipe) {
    one_plane(recipe);
    recipe.z->input = {9, 12};
    recipe.workspace_share = 0.7;
    recipe.accepts = [](const Problem& problem, const Plan& plan) {
      return choice(plan, "tile_depth") < problem.target_size(problem.geometry.z);
    };
  });
}

void add_chip_stack(CaseList& list, int side) {
  const std::string aspect = "tile_" + std::to_string(side);
  list.add_volume(
      {kStagedTiles, kStacks}, Random(aspect).among({Role::kOutput, Role::kInput, Role::kWeight}),
      DType::kFloat32, aspect,
      [=](Recipe& recipe) {
        one_plane(recipe);
        recipe.z = {{2, 3}, {2, 2}};
        recipe.y = recipe.x = {{side / 2, side}, {2, 6}};
        recipe.force_tile({side, side});
      },
      Need::kOptional);
}

void add_stencils(CaseList& list, Role role, DType dtype, int side) {
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    list.add_volume({kDirect, kVolumeStencil}, role, dtype, std::to_string(side) + aspect,
                    [&](Recipe& recipe) {
                      recipe.z = {{2, 4}, {1, 3}, {1, 1}, {1, 1}, {0, 1}};
                      recipe.y = recipe.x = {{1, 9}, {side, side}, {1, 1}, {1, 1}, {0, 1}};
                      recipe.sources = {1, 1};
                      recipe.targets = {1, 2};
                      if (!list.device.is_gpu) recipe.groups = {2, 20};
                      change(recipe);
                    });
  };
  add("_non_finite", [](Recipe& recipe) {
    recipe.layouts = Layouts::kAny;
    if (recipe.result != Role::kWeight) non_finite(recipe);
  });
  if (!list.device.is_gpu) {
    add("_strands", [](Recipe& recipe) {
      channels_last(recipe);
      recipe.groups = {17, 40};
      recipe.z = {{1, 7}, {2, 6}, {1, 1}, {1, 1}, {0, 2}};
      recipe.force("strands", 2);
    });
    add("_bands", [=](Recipe& recipe) {
      recipe.y.input = {9, 12};
      recipe.force("rows", side + 1);
    });
    return;
  }
  add("_column_groups", [](Recipe& recipe) {
    recipe.x.input = {8, 8};
    recipe.accepts = [](const Problem& problem, const Plan&) {
      return gpu::has_column_groups(problem);
    };
  });
  if (side > 3) return;
  add("_many_strips", [](Recipe& recipe) {
    recipe.y.input = {33, 40};
    channels_last(recipe);
    recipe.groups = {33, 35};
    recipe.batch = recipe.targets = {1, 1};
    recipe.force("planar_piece", 0);
  });
  add("_planar_copies", [](Recipe& recipe) {
    channels_last(recipe);
    recipe.forces_copies = true;
  });
}

}  // namespace

void add_volume_cases(CaseList& list) {
  for (const Role role : kRoles) {
    for (const Traits& traits : algorithms_of(list.device.is_gpu)) {
      const Kernels algorithm{traits.name, traits.variant};
      add_parts(list, traits, role);
      if (traits.takes == Takes::kImages) {
        add_unfolded(list, algorithm, role);
      } else {
        for (const DType dtype : kDTypes)
          list.add_volume(algorithm, role, dtype, "any", [](Recipe&) {}, Need::kOptional);
      }
    }
    add_flat(list, role);
    for (const char* algorithm : {kLargeTiles, kStagedTiles})
      add_stacks(list, {algorithm, kStacks}, role);
    for (const DType dtype : kDTypes) {
      add_unfolding(list, role, dtype);
      for (const int side : values_of(gpu::StencilSides{})) add_stencils(list, role, dtype, side);
    }
  }
  if (!list.device.is_gpu) return;
  for (const int side : values_of(gpu::StoredTileSides{})) add_chip_stack(list, side);
}

}  // namespace convkit::emulator
