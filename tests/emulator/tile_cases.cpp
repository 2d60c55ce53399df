// Cases for the spectral engines: tiles, slots, chunks and planar copies.
#include "aspects.h"
#include "gpu/fused_tiles/algorithm.h"
#include "gpu/large_tiles/layout.h"
#include "gpu/staged_tiles/layout.h"
#include "planar/algorithm.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

constexpr const char* kChipAlgorithms[] = {kFusedTiles, kFusedSum, kStagedTiles};

std::vector<Kernels> kernels_of(const DeviceLimits& device, const std::string& algorithm) {
  std::vector<Kernels> all;
  for (const Traits& traits : algorithms_of(device.is_gpu)) {
    if (traits.name == algorithm) all.emplace_back(traits.name, traits.variant);
  }
  return all;
}

Role any_role(const std::string& name) {
  return Random(name).among({Role::kOutput, Role::kInput, Role::kWeight});
}

// An image that takes one or two tiles along each axis.
void around_tile(Recipe& recipe, Tile tile) {
  const auto ranges = [](int side) {
    return AxisRanges{{side / 2, side + side / 4}, {2, clamped(side / 4, 2, 12)}};
  };
  one_plane(recipe);
  recipe.y = ranges(tile.height);
  recipe.x = ranges(tile.width);
  recipe.force_tile(tile);
}

void add_chunks(CaseList& list, Kernels algorithm, Role role) {
  constexpr std::pair<const char*, int64_t Extents::*> kExtents[] = {
      {"chunks_of_groups", &Extents::groups},
      {"chunks_of_rows", &Extents::rows},
      {"chunks_of_columns", &Extents::columns},
      {"chunks_of_terms", &Extents::terms}};
  for (const auto& named : kExtents) {
    list.add_once(algorithm, role, named.first, [&](Recipe& recipe) {
      both_axes(recipe, &AxisRanges::input, {3, 6});
      both_axes(recipe, &AxisRanges::kernel, {1, 3});
      recipe.batch = recipe.sources = recipe.targets = {1, 3};
      if (list.device.is_gpu && algorithm.algorithm == kStagedTiles) {
        smallest_chip_tile(recipe);
        // Smaller matrices are mostly padding, which chunks do not shrink.
        recipe.sources = {1, 12};
      }
      recipe.workspace_share = 0.7;
      recipe.accepts = [extent = named.second](const Problem& problem, const Plan& plan) {
        return chunk_of(plan).*extent < correlation_extents(problem, 1).*extent;
      };
    });
  }
  if (role != Role::kWeight) return;
  list.add(
      algorithm, role, DType::kFloat32, "carries",
      [&](Recipe& recipe) {
        one_plane(recipe);
        both_axes(recipe, &AxisRanges::input, {3, 6});
        both_axes(recipe, &AxisRanges::kernel, {1, 3});
        recipe.batch = {40, 50};
        if (list.device.is_gpu && algorithm.algorithm == kStagedTiles) {
          smallest_chip_tile(recipe);
          recipe.batch = {270, 280};
        }
        recipe.workspace_share = 0.08;
        recipe.accepts = [](const Problem& problem, const Plan& plan) {
          return needs_carries(correlation_extents(problem, 1), chunk_of(plan));
        };
      },
      Need::kOptional);
}

// Lines that are factored at run time: every first radix along both axes, then middle passes.
// Some of these lengths are beyond float64, or beyond the CPU.
void add_radices(CaseList& list, Kernels algorithm) {
  const int unit = list.device.is_gpu ? kInnerRadix : 3;
  std::vector<int> factors = values_of(FirstRadices{});
  factors.insert(factors.end(), {6 * 3, 20 * 2, 12 * 4, 6 * 3 * 3, 12 * 8});
  for (const int factor : factors) {
    const std::vector<Tile> tiles{{2 * unit * factor, unit}, {2 * unit, unit * factor}};
    for (const Tile tile : factor == 1 ? std::vector{tiles.front()} : tiles) {
      const std::string aspect = "tile_" + text_of(tile);
      for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
        list.add(
            algorithm, any_role(aspect + name_of(dtype)), dtype, aspect,
            [=](Recipe& recipe) { around_tile(recipe, tile); },
            factor <= 2 ? Need::kRequired : Need::kOptional);
      }
    }
  }
}

void add_wound_tiles(CaseList& list, Kernels algorithm, Role role) {
  const auto wound = [](Recipe& recipe) {
    one_line(recipe);
    recipe.y.input = {1, 2};
    recipe.accepts = [](const Problem&, const Plan& plan) { return tiling_of(plan).is_wound(); };
  };
  for (const DType dtype : kDTypes) list.add(algorithm, role, dtype, "wound", wound);
  list.add_once(algorithm, role, "wound_non_finite", [&](Recipe& recipe) {
    wound(recipe);
    non_finite(recipe);
  });
  // A filter of a few lines, each longer than the tile's side.
  for (const bool along_x : {false, true}) {
    for (const DType dtype : {DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
      list.add(algorithm, role, dtype, along_x ? "wound_wide" : "wound_tall", [=](Recipe& recipe) {
        recipe.groups = {1, 1};
        (along_x ? recipe.x : recipe.y) = {{100, 300}, {33, 60}, {1, 2}};
        (along_x ? recipe.y : recipe.x) = {{3, 12}, {2, 4}, {1, 2}, {1, 2}};
        recipe.force_tile({32, 32});
        recipe.accepts = [=](const Problem&, const Plan& plan) {
          return tiling_of(plan).is_wound() && tiling_of(plan).winds_x() == along_x;
        };
      });
    }
  }
}

void add_chip_tile(CaseList& list, int side) {
  const std::string aspect = "tile_" + std::to_string(side);
  const auto add = [&](Kernels algorithm, Role role, DType dtype) {
    list.add(
        algorithm, role, dtype, aspect, [=](Recipe& recipe) { around_tile(recipe, {side, side}); },
        Need::kOptional);
  };
  for (const DType dtype : kDTypes) {
    add(kFusedTiles, dtype == DType::kFloat16 ? Role::kInput : Role::kOutput, dtype);
    add(kFusedSum, dtype == DType::kFloat16 ? Role::kOutput : Role::kWeight, dtype);
  }
  add({kFusedTiles, kReadySpectra}, Role::kOutput, DType::kFloat32);
  add({kFusedSum, kReadySpectra}, any_role(aspect), DType::kFloat32);
  add(kStagedTiles, any_role(aspect), DType::kFloat32);
}

// Many small tiles, so that a workgroup of several wavefronts goes through several rounds. The
// side is no divisor of a wavefront, so tiles straddle wavefronts.
void add_slots(CaseList& list, const std::string& algorithm, Role role) {
  constexpr int kSide = 12;
  constexpr std::pair<const char*, Interval> kCounts[] = {
      {"slots_few", {1, 5}},
      {"slots_some", {6, 16}},
      {"slots_many", {32, kMaxWorkgroupSize / kSide}}};
  for (const auto& named : kCounts) {
    const Interval slots = named.second;
    if (algorithm == kStagedTiles && slots.low > kMostStagedSlots) continue;
    list.add_once(algorithm.c_str(), role, named.first, [=](Recipe& recipe) {
      recipe.groups = {1, 1};
      recipe.sources = recipe.targets = {1, 2};
      recipe.y = recipe.x = {{25, 36}, {4, 6}};
      recipe.force_tile({kSide, kSide});
      recipe.slots = slots;
      if (algorithm != kStagedTiles) recipe.force("splits", 1);
      if (algorithm != kFusedSum || role == Role::kWeight) return;
      // Here the rounds go over channels.
      both_axes(recipe, &AxisRanges::input, {5, 12});
      recipe.sources = {slots.high / 2, slots.high};
    });
  }
}

// Neighbouring channels in the slots, in whole blocks and broken ones.
void add_channel_slots(CaseList& list, Role role) {
  const auto add = [&](const std::string& aspect, DType dtype, const CaseList::Change& change) {
    Recipe recipe{role, dtype};
    recipe.groups = {5, 19};
    recipe.sources = {1, 1};
    recipe.targets = {1, 2};
    recipe.force("planar_piece", 0);
    change(recipe);
    recipe.layouts = Layouts::kChannelsLast;
    list.add_as_it_is({kFusedTiles, "channels"}, aspect, recipe);
  };
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32})
    add("irregular_non_finite", dtype, irregular_non_finite);
  for (const int slots : {4, 8}) {
    add("slots_" + std::to_string(slots), DType::kFloat32, [=](Recipe& recipe) {
      recipe.force("slots", slots);
      recipe.force("splits", 2);
    });
  }
  for (const int side : values_of(ChannelTileSides{})) {
    const std::string aspect = "tile_" + std::to_string(side);
    if (role != Role::kOutput ||
        fused_shared_bytes(side, kFewestChannelSlots, kMostTilesPerWorkgroup, true) >
            list.device.shared_bytes)
      continue;
    add(aspect, DType::kFloat32, [=](Recipe& recipe) {
      around_tile(recipe, {side, side});
      recipe.groups = {2, 5};
    });
  }
  constexpr std::pair<const char*, Values> kKinds[] = {{"silent", Values::kSilent},
                                                       {"no_data", Values::kNoData},
                                                       {"overflowing", Values::kOverflowing}};
  for (const auto& kind : kKinds)
    add(kind.first, DType::kFloat32, [&](Recipe& recipe) { recipe.values = kind.second; });
  list.add(kStagedTiles, role, DType::kFloat32, "channel_slots", [](Recipe& recipe) {
    channels_last(recipe);
    smallest_chip_tile(recipe);
    non_finite(recipe);
    recipe.sources = recipe.targets = {3, 9};
    recipe.force("planar_piece", 0);
    recipe.force("slots", 4);
  });
}

// The planner takes copies only where they pay, which needs many channels.
void add_planar_copies(CaseList& list, Role role) {
  const Kernels algorithm{role == Role::kWeight ? kFusedSum : kFusedTiles, kPlain};
  const auto copied = [](Recipe& recipe) {
    recipe.layouts = Layouts::kChannelsLast;
    recipe.groups = {10, 40};
    recipe.batch = {2, 3};
    recipe.sources = recipe.targets = {1, 1};
    both_axes(recipe, &AxisRanges::input, {12, 30});
    recipe.accepts = [](const Problem&, const Plan& plan) {
      return choice(plan, "planar_piece") > 0;
    };
  };
  for (const DType dtype : kDTypes) {
    for (const bool aligned : {false, true}) {
      list.add(algorithm, role, dtype, aligned ? "planar_copies_aligned" : "planar_copies",
               [&](Recipe& recipe) {
                 copied(recipe);
                 recipe.groups = aligned ? Interval{36, 36} : Interval{17, 19};
               });
    }
  }
  // In float64 they pay only at sizes that are slow to emulate.
  list.add(kLargeTiles, role, DType::kFloat64, "planar_copies", [&](Recipe& recipe) {
    copied(recipe);
    recipe.groups = {2, 5};
    recipe.forces_copies = true;
  });
  list.add_once(algorithm, role, "planar_copy_of_one", [&](Recipe& recipe) {
    copied(recipe);
    recipe.layouts = Layouts::kAny;
    recipe.accepts = [](const Problem& problem, const Plan& plan) {
      return choice(plan, "planar_piece") > 0 &&
             problem.input.channels_last() != problem.output.channels_last();
    };
  });
  list.add_once(algorithm, role, "planar_pieces", [&](Recipe& recipe) {
    copied(recipe);
    recipe.workspace_share = 0.5;
    recipe.batch = {5, 7};
    recipe.accepts = [](const Problem& problem, const Plan& plan) {
      return choice(plan, "planar_piece") > 0 &&
             choice(plan, "planar_piece") < PlanarPiece::total(problem);
    };
  });
}

// With whole and partial vectors of channels, and rows of several runs.
void add_planar_copies_of_a_cpu(CaseList& list) {
  for (const Role role : kRoles) {
    for (const DType dtype : kDTypes) {
      const auto add = [&](const char* aspect, Interval groups) {
        list.add({kFusedTiles, kPlain}, role, dtype, aspect, [=](Recipe& recipe) {
          recipe.layouts = Layouts::kChannelsLast;
          recipe.groups = groups;
          recipe.sources = recipe.targets = {1, 2};
          recipe.y.input = {3, 6};
          recipe.x.input = {20, 200};
          recipe.forces_copies = true;
        });
      };
      add("planar_copies", {8, 20});
      add("short_pixels", {2, 3});
    }
  }
}

}  // namespace

void add_tile_cases(CaseList& list) {
  const char* const any_size = list.device.is_gpu ? kLargeTiles : kStagedTiles;
  for (const Kernels& kernels : kernels_of(list.device, any_size)) {
    add_radices(list, kernels);
    for (const Role role : kRoles) add_wound_tiles(list, kernels, role);
  }
  for (const char* const algorithm :
       {kStagedTiles, list.device.is_gpu ? kLargeTiles : kFusedTiles}) {
    for (const Kernels& kernels : kernels_of(list.device, algorithm)) {
      if (kernels.variant == kChannelLanes) continue;  // it has no chunks
      for (const Role role : kRoles) add_chunks(list, kernels, role);
    }
  }
  if (!list.device.is_gpu) return add_planar_copies_of_a_cpu(list);
  for (const int side : values_of(ChipTileSides{})) add_chip_tile(list, side);
  for (const Role role : kRoles) {
    for (const char* const algorithm : kChipAlgorithms) add_slots(list, algorithm, role);
    add_planar_copies(list, role);
    if (role != Role::kWeight) add_channel_slots(list, role);
  }
}

}  // namespace convkit::emulator
