// The cases that every algorithm gets.
#include "cases.h"

#include "aspects.h"
#include "cpu/pixel_stencil/algorithm.h"
#include "gpu/direct/layout.h"
#include "gpu/direct_stencil/algorithm.h"
#include "mending/mending.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

bool has_plan(const DeviceLimits& device, const Kernels& kernels, Role role, DType dtype,
              const Axis& axis, const Axis& depth = kAbsentAxis) {
  constexpr int64_t kBatch = 2;
  constexpr int64_t kGroups = 2;
  constexpr int64_t kTargets = 2;  // so that spectra are used twice
  ConvolutionCase test{role, dtype, {kBatch, kGroups, 1, kTargets, axis, axis, depth}};
  if (role == Role::kInput) std::swap(test.geometry.inputs, test.geometry.outputs);
  test.options.forced = {kernels.algorithm, kernels.variant};
  return !best_plans(test.problem_without_data(), device, test.options, 1).empty();
}

// Input, kernel, output, stride, padding and dilation.
constexpr Axis kPlainAxis{9, 3, 9, 1, 1, 1};
constexpr Axis kUpsamplingAxis{10, 4, 5, 2, 1, 1};
constexpr Axis kIrregularAxis{9, 2, 4, 2, 0, 2};

// Up to a few vectors of groups, or up to more than a panel of targets.
void many_channels(Recipe& recipe) {
  const bool is_large = recipe.x.input.high > 100;
  if (recipe.options.forced.algorithm == kFusedTiles) {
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
  for (const ZeroTest test : {ZeroTest::kSomeRows, ZeroTest::kFewRows}) {
    const bool is_few = test == ZeroTest::kFewRows;
    add_silent(is_few ? "shown_by_few_rows" : "shown_by_rows", [=](Recipe& recipe) {
      recipe.y = recipe.x = {{16, 30}, {5, 9}};
      if (is_few) recipe.y.kernel = {8, 10};
      recipe.accepts = [=](const Problem& problem, const Plan& plan) {
        return zero_test(correlation_of(problem, tiling_of(plan).grid())) == test;
      };
    });
  }
  for (const int step : {1, 2, 3}) {
    const std::string aspect = "silent_edge_" + std::to_string(step);
    list.add(algorithm, role, DType::kFloat32, aspect, [&](Recipe& recipe) {
      recipe.values = Values::kSilentEdge;
      recipe.y = {{12, 24}, {3, 5}, {1, step}, {1, step}};
      recipe.accepts = [](const Problem& problem, const Plan& plan) {
        const Correlation work = correlation_of(problem, tiling_of(plan).grid());
        const Meeting last = samples_under(work.left.y, work.right.y, work.result.y.extent() - 1,
                                           work.right.y.count);
        return zero_test(work) == ZeroTest::kAllRows && last.left == work.left.y.count - 1;
      };
    });
  }
  const bool takes_any_size =
      algorithm.algorithm == kLargeTiles || (!list.device.is_gpu && algorithm.variant == kPlain);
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

// Of an algorithm that takes only some layers, those aspects count for which a draw finds one.
void add_aspects(CaseList& list, const Traits& traits, Role role) {
  const Kernels algorithm{traits.name, traits.variant};
  const Need need = list.is_general(algorithm, role) ? Need::kRequired : Need::kOptional;
  for (const DType dtype : kDTypes) {
    list.add(algorithm, role, dtype, "plain", [](Recipe&) {}, need);
    list.add(algorithm, role, dtype, "irregular", irregular, need);
    list.add(algorithm, role, dtype, "irregular_non_finite", irregular_non_finite, need);
  }
  list.add_once(algorithm, role, "strided", strided, need);
  list.add_once(algorithm, role, "dilated", dilated, need);
  list.add_once(algorithm, role, "channels_last", channels_last, need);
  list.add_once(algorithm, role, "dropped_taps", dropped_taps, need);
  list.add_once(algorithm, role, "non_finite", non_finite, need);
  list.add_once(algorithm, role, "wide_non_finite", wide_non_finite, need);
  if (traits.sums == Sums::kByTransform) add_troubles(list, algorithm, role);
  if (algorithm.algorithm == kLargeTiles) {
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
    list.add({kDirect, kStencil}, role, dtype, std::to_string(side) + aspect, [&](Recipe& recipe) {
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
    list.add({kDirect, kStencil}, role, dtype, is_finite ? "groups" : "groups_non_finite",
             [=](Recipe& recipe) {
               (is_finite ? irregular : irregular_non_finite)(recipe);
               as_stencil(recipe);
               recipe.groups = {2, 35};
             });
  }
}

void add_pixel_stencil(CaseList& list, Role role, DType dtype) {
  for (int taps = 1; taps <= cpu::kPixelTaps; ++taps) {
    for (const bool is_volume : {false, true}) {
      Recipe recipe{role, dtype};
      const Kernels kernels{kDirect, is_volume ? "volume_pixels" : "pixels"};
      if (taps % 2 == 0) non_finite(recipe);
      recipe.layouts = Layouts::kChannelsLast;
      recipe.batch = {1, 2};
      recipe.groups = {16, 35};
      recipe.sources = recipe.targets = {1, 1};
      recipe.x = {{1, 20}, {taps, taps}, {1, 1}, {1, 1}, {0, 2}};
      recipe.y = {{1, 6}, {1, 7}, {1, 1}, {1, 1}, {0, 2}};
      if (is_volume) recipe.z = {{1, 5}, {2, 4}};
      list.add_as_it_is(kernels, "taps_" + std::to_string(taps), recipe);
      if (role != Role::kInput) continue;
      recipe.x.kernel = {1, 3 * taps};
      recipe.x.stride = {3, 5};
      recipe.y.stride = {1, 3};
      if (is_volume) recipe.z->stride = {1, 3};
      list.add_as_it_is(kernels, "strided_" + std::to_string(taps), recipe);
    }
  }
}

void add_cpu_upsampling(CaseList& list, DType dtype) {
  for (const int stride : {2, 3, 20}) {
    list.add({kDirect, kUpsampling}, Role::kInput, dtype, "stride_" + std::to_string(stride),
             [=](Recipe& recipe) {
               irregular_non_finite(recipe);
               recipe.y = {{3, 90}, {1, 6}, {1, 3}, {1, 1}, {0, 2}};
               recipe.x = {{3, 700}, {2 * stride, 2 * stride}, {stride, stride}, {1, 1}, {0, 2}};
               recipe.sources = {1, 1};
             });
  }
}

void add_direct(CaseList& list, Role role) {
  list.add_once(kDirect, role, "one_line", one_line);
  list.add_once(kDirect, role, "small_workspace", small_workspace);
  for (const DType dtype : kDTypes) {
    if (list.device.is_gpu) {
      for (const int side : values_of(StencilSides{})) add_stencil(list, role, dtype, side);
    } else {
      add_cpu_stencil(list, role, dtype);
      if (role != Role::kWeight) add_pixel_stencil(list, role, dtype);
      if (role == Role::kInput) add_cpu_upsampling(list, dtype);
      list.add(kDirect, role, dtype, "groups_in_lanes", [](Recipe& recipe) {
        irregular(recipe);
        recipe.options.forced.variant = kChannelLanes;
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
      list.add({kDirect, kPlain}, role, dtype, "column_shape_" + std::to_string(index),
               [=](Recipe& recipe) {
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
    recipe.force("splits", 3);
    recipe.accepts = [](const Problem&, const Plan& plan) { return choice(plan, "splits") > 1; };
  };
  list.add(kDirect, Role::kWeight, dtype, "splits", [&](Recipe& recipe) {
    one_plane(recipe);
    split(recipe);
    both_axes(recipe, &AxisRanges::input, {30, 50});
  });
  if (!list.device.is_gpu) return;
  list.add({kDirect, kPlain}, Role::kWeight, dtype, "split_columns", [](Recipe& recipe) {
    one_plane(recipe);
    recipe.batch = {1, 2};
    recipe.y.input = {3, 8};
    recipe.x.input = {900, 1500};
    recipe.force("splits", 4);
    recipe.accepts = [](const Problem&, const Plan& plan) { return choice(plan, "splits") == 4; };
  });
  list.add(kFusedTiles, Role::kOutput, dtype, "splits", split);
  list.add(kFusedSum, Role::kWeight, dtype, "splits", split);
  list.add(kImplicitGemm, Role::kWeight, dtype, "splits", split);
}

}  // namespace

CaseList::CaseList(const DeviceLimits& limits) : device(limits) {
  for (const Role role : kRoles) {
    add_unforced(*this, role);
    for (const Traits& traits : algorithms_of(device.is_gpu)) add_aspects(*this, traits, role);
    add_direct(*this, role);
  }
  for (const DType dtype : kDTypes) add_splits(*this, dtype);
  add_tile_cases(*this);
  add_volume_cases(*this);
  add_boundary_cases(*this);
  if (!device.is_gpu) return;
  add_gemm_cases(*this);
  add_cell_gemm_cases(*this);
  add_kept_weight_cases(*this);
  add_toeplitz_cases(*this);
  add_channel_pair_cases(*this);
  add_upsampling_cases(*this);
  add_matrix_tile_cases(*this);
  add_matrix_line_cases(*this);
  add_fused_line_cases(*this);
  add_line_cases(*this);
  add_line_band_cases(*this);
}

void CaseList::add(Kernels kernels, Role role, DType dtype, const std::string& aspect,
                   const Change& change, Need need) {
  if (!takes(kernels, role, dtype)) return;
  Recipe recipe{role, dtype};
  recipe.options.forced.algorithm = kernels.algorithm;
  recipe.options.forced.variant = kernels.variant;
  change(recipe);
  if (kernels.variant == kChannelLanes) many_channels(recipe);
  if (kernels.variant == kReadySpectra) recipe.targets = {2, 3};
  const bool is_fused = kernels.algorithm == kFusedTiles;
  if (is_fused && (device.is_gpu || kernels.variant == kChannelLanes)) recipe.sources = {1, 1};
  // They sum two channels only where a case asks for just that.
  const bool asks_for_two =
      role != Role::kWeight && recipe.sources.low == 2 && recipe.sources.high == 2;
  if (kernels.algorithm == kMatrixTiles && !asks_for_two) recipe.sources = {1, 1};
  cases.push_back({path_of(kernels.name(), role, dtype, aspect), recipe, need});
}

void CaseList::add_volume(Kernels kernels, Role role, DType dtype, const std::string& aspect,
                          const Change& change, Need need) {
  if (!takes(kernels, role, dtype) &&
      !has_plan(device, kernels, role, dtype, kPlainAxis, kPlainAxis))
    return;
  Recipe recipe{role, dtype};
  recipe.options.forced = {kernels.algorithm, kernels.variant};
  recipe.batch = {1, 2};
  recipe.z = recipe.y = recipe.x = {{2, 7}, {1, 4}};
  change(recipe);
  cases.push_back({path_of(kernels.name(), role, dtype, "volume_" + aspect), recipe, need});
}

void CaseList::add_once(Kernels kernels, Role role, const std::string& aspect, const Change& change,
                        Need need) {
  Random random(aspect + kernels.name() + name_of(role));
  // The tighter a tolerance, the smaller the mistakes that it shows.
  const DType dtype = random.among(
      {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat32, DType::kFloat64});
  add(kernels, role, takes(kernels, role, dtype) ? dtype : DType::kFloat32, aspect, change, need);
}

void CaseList::add_as_it_is(const Kernels& kernels, const std::string& aspect, Recipe recipe) {
  recipe.options.forced.algorithm = kernels.algorithm;
  recipe.options.forced.variant = kernels.variant;
  cases.push_back(
      {path_of(kernels.name(), recipe.result, recipe.dtype, aspect), recipe, Need::kRequired});
}

bool CaseList::takes(const Kernels& kernels, Role role, DType dtype) const {
  return has_plan(device, kernels, role, dtype, kPlainAxis) ||
         has_plan(device, kernels, role, dtype, kUpsamplingAxis);
}

bool CaseList::is_general(const Kernels& kernels, Role role) const {
  return has_plan(device, kernels, role, DType::kBFloat16, kIrregularAxis);
}

}  // namespace convkit::emulator
