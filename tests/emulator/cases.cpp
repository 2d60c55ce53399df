// The cases that every algorithm gets.
#include "cases.h"

#include "aspects.h"
#include "common/direct_layout.h"
#include "common/mending.h"

namespace convkit::emulator {
namespace {

bool supports(const DeviceLimits& device, Kernels kernels, Role role, DType dtype) {
  const Algorithm algorithm = kernels.algorithm;
  if (kernels.variant == Variant::kPoints) return role != Role::kWeight;
  if (kernels.variant == Variant::kStencil)
    return !device.is_gpu || (role != Role::kWeight && dtype != DType::kFloat64);
  if (kernels.variant == Variant::kToeplitz)
    return role != Role::kWeight && element_bytes(dtype) == sizeof(uint16_t);
  if (!device.is_gpu) {
    return algorithm == Algorithm::kDirect || algorithm == Algorithm::kFusedTiles ||
           algorithm == Algorithm::kStagedTiles;
  }
  if (algorithm == Algorithm::kDirect || algorithm == Algorithm::kLargeTiles) return true;
  return dtype != DType::kFloat64 && (algorithm != Algorithm::kFusedTiles || role != Role::kWeight);
}

// Up to a few vectors of groups, or up to more than a panel of targets.
void many_channels(Recipe& recipe) {
  const bool is_large = recipe.x.input.high > 100;
  if (recipe.options.algorithm == Algorithm::kFusedTiles) {
    recipe.groups = {2, is_large ? 3 : 35};
  } else {
    recipe.sources = {1, is_large ? 2 : 18};
    recipe.targets = {1, is_large ? 2 : 70};
  }
}

std::string path_of(const std::string& algorithm, Role role, DType dtype,
                    const std::string& aspect) {
  return algorithm + "/" + name_of(role) + "/" + name_of(dtype) + "/" + aspect;
}

void add_unforced(CaseList& list, Role role) {
  for (const DType dtype : kDTypes) {
    Recipe recipe{role, dtype};
    irregular(recipe);
    list.cases.push_back({path_of("unforced", role, dtype, "irregular"), recipe, Need::kRequired});
  }
}

// What a transform would get wrong without mending.
void add_troubles(CaseList& list, Kernels algorithm, Role role) {
  constexpr std::pair<const char*, Values> kKinds[] = {{"silent", Values::kSilent},
                                                       {"no_data", Values::kNoData},
                                                       {"overflowing", Values::kOverflowing},
                                                       {"faint", Values::kFaint}};
  for (const auto& kind : kKinds) {
    for (const DType dtype : {DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
      if (kind.second == Values::kSilent && (dtype == DType::kBFloat16 || role == Role::kWeight))
        continue;
      list.add(algorithm, role, dtype, kind.first, [&](Recipe& recipe) {
        irregular(recipe);
        recipe.values = kind.second;
      });
    }
  }
  if (role == Role::kWeight) return;
  const auto add_silent = [&](const std::string& aspect, const CaseList::Change& change) {
    list.add(algorithm, role, DType::kFloat32, "silent_" + aspect, [&](Recipe& recipe) {
      change(recipe);
      recipe.values = Values::kSilent;
    });
  };
  add_silent("wide", wide_non_finite);
  add_silent("shown_by_rows", [](Recipe& recipe) {
    recipe.y = recipe.x = {{16, 30}, {5, 9}};
    recipe.accepts = [](const Problem& problem, const Plan& plan) {
      return shows_zeros(correlation_of(problem, plan.grid()));
    };
  });
  const bool takes_any_size = algorithm.algorithm == Algorithm::kLargeTiles ||
                              (!list.device.is_gpu && algorithm.variant == Variant::kPlain);
  if (!takes_any_size) return;
  // Filters longer than a piece, whose middles are merged.
  for (const int step : {1, 2, 3}) {
    add_silent("line_" + std::to_string(step), [=](Recipe& recipe) {
      one_plane(recipe);
      recipe.y = {{1, 1}, {1, 1}};
      recipe.x = {{5000, 9000}, {200, 600}, {step, step}, {1, step}};
    });
  }
  add_silent("column", [](Recipe& recipe) {
    recipe.y = {{300, 600}, {20, 90}};
    recipe.x = {{1, 3}, {1, 2}};
  });
}

void add_aspects(CaseList& list, Kernels algorithm, Role role) {
  for (const DType dtype : kDTypes) {
    list.add(algorithm, role, dtype, "plain", [](Recipe&) {});
    list.add(algorithm, role, dtype, "irregular", irregular);
    list.add(algorithm, role, dtype, "irregular_non_finite", irregular_non_finite);
  }
  if (algorithm.variant != Variant::kPoints || role != Role::kInput)
    list.add_once(algorithm, role, "strided", strided);
  list.add_once(algorithm, role, "dilated", dilated);
  list.add_once(algorithm, role, "channels_last", channels_last);
  list.add_once(algorithm, role, "dropped_taps", dropped_taps);
  list.add_once(algorithm, role, "non_finite", non_finite);
  list.add_once(algorithm, role, "wide_non_finite", wide_non_finite);
  if (is_spectral(algorithm.algorithm)) add_troubles(list, algorithm, role);
  if (algorithm.algorithm == Algorithm::kLargeTiles) {
    for (const int step : {1, 2}) {
      list.add_once(algorithm, role, "long_non_finite_" + std::to_string(step),
                    [=](Recipe& recipe) {
                      wide_non_finite(recipe);
                      recipe.y = {{2, 6}, {1, 3}};
                      recipe.x = {{400, 600}, {150, 200}, {1, step}, {step, step}};
                    });
    }
  }
}

void as_stencil(Recipe& recipe) {
  both_axes(recipe, &AxisRanges::stride, {1, 1});
  both_axes(recipe, &AxisRanges::dilation, {1, 1});
  recipe.sources = {1, 1};
}

void add_stencil(CaseList& list, Role role, DType dtype, int side) {
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    list.add({Algorithm::kDirect, Variant::kStencil}, role, dtype, std::to_string(side) + aspect,
             [&](Recipe& recipe) {
               change(recipe);
               both_axes(recipe, &AxisRanges::kernel, {side, side});
               as_stencil(recipe);
             });
  };
  add("_irregular", irregular);
  add("_non_finite", irregular_non_finite);
  add("_column_groups", [](Recipe& recipe) {
    recipe.x.input = {12, 12};
    recipe.accepts = [](const Problem& problem, const Plan&) { return has_column_groups(problem); };
  });
}

void add_cpu_stencil(CaseList& list, Role role, DType dtype) {
  for (const bool is_finite : {true, false}) {
    list.add({Algorithm::kDirect, Variant::kStencil}, role, dtype,
             is_finite ? "irregular" : "non_finite", [=](Recipe& recipe) {
               (is_finite ? irregular : irregular_non_finite)(recipe);
               as_stencil(recipe);
               recipe.groups = {2, 35};
             });
  }
}

void add_upsampling(CaseList& list, DType dtype) {
  for (const int stride : {2, 3, 20}) {
    list.add({Algorithm::kDirect, Variant::kUpsampling}, Role::kInput, dtype,
             "stride_" + std::to_string(stride), [=](Recipe& recipe) {
               irregular_non_finite(recipe);
               recipe.y = {{3, 90}, {1, 6}, {1, 3}, {1, 1}, {0, 2}};
               recipe.x = {{3, 700}, {2 * stride, 2 * stride}, {stride, stride}, {1, 1}, {0, 2}};
               recipe.sources = {1, 1};
             });
  }
}

void add_direct(CaseList& list, Role role) {
  list.add_once(Algorithm::kDirect, role, "one_line", one_line);
  list.add_once(Algorithm::kDirect, role, "small_workspace", small_workspace);
  for (const DType dtype : kDTypes) {
    if (list.device.is_gpu) {
      for (const int side : values_of(StencilSides{})) add_stencil(list, role, dtype, side);
    } else {
      add_cpu_stencil(list, role, dtype);
      if (role == Role::kInput) add_upsampling(list, dtype);
      list.add(Algorithm::kDirect, role, dtype, "groups_in_lanes", [](Recipe& recipe) {
        irregular(recipe);
        recipe.options.variant = Variant::kChannelLanes;
        recipe.groups = {2, 35};
        recipe.sources = recipe.targets = {1, 1};
      });
    }
  }
  // A transposed convolution's cells are always next to one another.
  if (!list.device.is_gpu || role == Role::kInput) return;
  for (const int index : values_of(ColumnShapeIndices{})) {
    const ColumnShape shape = kColumnShapes[index];
    for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
      list.add({Algorithm::kDirect, Variant::kPlain}, role, dtype,
               "column_shape_" + std::to_string(index), [=](Recipe& recipe) {
                 recipe.y = {{3, 40}, {1, 2 * shape.taps + 1}, {shape.step, shape.step}};
                 recipe.layouts = Layouts::kAny;
                 recipe.accepts = [=](const Problem& problem, const Plan&) {
                   return column_shape(problem) == index;
                 };
               });
    }
  }
}

// Weight gradients that are summed in parts, and a filter that several workgroups share.
void add_splits(CaseList& list, DType dtype) {
  const auto split = [](Recipe& recipe) {
    recipe.batch = {2, 4};
    recipe.options.splits = 3;
    recipe.accepts = [](const Problem&, const Plan& plan) { return plan.splits > 1; };
  };
  list.add(Algorithm::kDirect, Role::kWeight, dtype, "splits", [&](Recipe& recipe) {
    one_plane(recipe);
    split(recipe);
    both_axes(recipe, &AxisRanges::input, {30, 50});
  });
  if (!list.device.is_gpu) return;
  list.add(Algorithm::kFusedTiles, Role::kOutput, dtype, "splits", split);
  list.add(Algorithm::kFusedSum, Role::kWeight, dtype, "splits", split);
  list.add(Algorithm::kImplicitGemm, Role::kWeight, dtype, "splits", split);
}

}  // namespace

std::vector<Kernels> kernels_of(const DeviceLimits& device, Algorithm algorithm) {
  const auto with = [&](Variant other) {
    return std::vector<Kernels>{{algorithm, Variant::kPlain}, {algorithm, other}};
  };
  if (!device.is_gpu) {
    return algorithm == Algorithm::kStagedTiles ? std::vector<Kernels>{algorithm}
                                                : with(Variant::kChannelLanes);
  }
  if (algorithm == Algorithm::kDirect) return with(Variant::kPoints);
  if (algorithm == Algorithm::kFusedTiles || algorithm == Algorithm::kFusedSum)
    return with(Variant::kReadySpectra);
  if (algorithm == Algorithm::kLargeTiles) return with(Variant::kRowPairs);
  return {algorithm};
}

CaseList::CaseList(const DeviceLimits& limits) : device(limits) {
  for (const Role role : kRoles) {
    add_unforced(*this, role);
    for (size_t algorithm = 0; algorithm < std::size(kAlgorithmNames); ++algorithm) {
      for (const Kernels kernels : kernels_of(device, static_cast<Algorithm>(algorithm)))
        add_aspects(*this, kernels, role);
    }
    add_direct(*this, role);
  }
  for (const DType dtype : kDTypes) add_splits(*this, dtype);
  add_tile_cases(*this);
  if (device.is_gpu) add_gemm_cases(*this);
}

void CaseList::add(Kernels kernels, Role role, DType dtype, const std::string& aspect,
                   const Change& change, Need need) {
  if (!supports(device, kernels, role, dtype)) return;
  Recipe recipe{role, dtype};
  recipe.options.algorithm = kernels.algorithm;
  recipe.options.variant = kernels.variant;
  change(recipe);
  if (kernels.variant == Variant::kChannelLanes) many_channels(recipe);
  if (kernels.variant == Variant::kReadySpectra) recipe.targets = {2, 3};
  const bool is_fused = kernels.algorithm == Algorithm::kFusedTiles;
  if (is_fused && (device.is_gpu || kernels.variant == Variant::kChannelLanes))
    recipe.sources = {1, 1};
  cases.push_back({path_of(kernels.name(), role, dtype, aspect), recipe, need});
}

void CaseList::add_once(Kernels kernels, Role role, const std::string& aspect,
                        const Change& change) {
  Random random(aspect + kernels.name() + name_of(role));
  // The tighter a tolerance, the smaller the mistakes that it shows.
  const DType dtype = random.among(
      {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat32, DType::kFloat64});
  add(kernels, role, supports(device, kernels, role, dtype) ? dtype : DType::kFloat32, aspect,
      change);
}

}  // namespace convkit::emulator
