// Cases for the matrix products on a GPU: shapes, matrix cores and FMA, packets, folded phases.
#include "aspects.h"
#include "gpu/shared/gemm_shape.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

constexpr DType kGemmDTypes[] = {DType::kFloat16, DType::kBFloat16, DType::kFloat32};

struct GemmVariant {
  DType dtype;
  int columns;
  bool on_cores;

  void add_to(CaseList& list, const char* algorithm, Role role,
              const CaseList::Change& sizes) const {
    const auto change = [&](Recipe& recipe) {
      one_plane(recipe);
      recipe.layouts = Layouts::kAny;
      recipe.force("gemm_columns", columns);
      recipe.options.allow_matrix_cores = on_cores;
      recipe.accepts = [wanted = *this](const Problem&, const Plan& plan) {
        const int64_t spectrum_bytes = choice(plan, "spectrum_bytes");
        return choice(plan, "matrix_cores") == wanted.on_cores &&
               (spectrum_bytes == 0 || spectrum_bytes == element_bytes(wanted.dtype));
      };
      sizes(recipe);
    };
    list.add(algorithm, role, dtype, (on_cores ? "cores_" : "fma_") + std::to_string(columns),
             change, Need::kOptional);
  }
};

// A little less or a little more than one block of `size`, counted in `unit`s.
Interval around(int size, int unit = 1) { return {size * 3 / 4 / unit, size * 9 / 8 / unit}; }

// Some matrix instructions take a subnormal float16 for zero.
void add_subnormals(CaseList& list) {
  const auto add = [&](Kernels kernels, Role role) {
    list.add(kernels, role, DType::kFloat16, "subnormal",
             [](Recipe& recipe) { recipe.values = Values::kFaint; });
  };
  for (const Role role : kRoles) {
    add({kImplicitGemm, kPlain}, role);
    add({kImplicitGemm, kToeplitz}, role);
  }
}

void add_variant(CaseList& list, const GemmVariant& variant) {
  for (const Role role : {Role::kOutput, Role::kInput}) {
    variant.add_to(list, kImplicitGemm, role, [&](Recipe& recipe) {
      constexpr int kWidth = 13;
      recipe.y = {around(kGemmRows, kWidth), {2, 2}};
      recipe.x = {{kWidth, kWidth}, {2, 3}};
      recipe.sources = {9, 16};
      recipe.targets = around(variant.columns);
    });
  }
  variant.add_to(list, kImplicitGemm, Role::kWeight, [&](Recipe& recipe) {
    recipe.y = {{4, 6}, {2, 2}};
    recipe.x = {{9, 20}, {3, 3}};
    recipe.sources = around(kGemmRows, 2 * 3);
    recipe.targets = around(variant.columns);
  });
  // Spectra are never float16. A complex channel takes two columns.
  if (variant.dtype == DType::kFloat16) return;
  variant.add_to(list, kStagedTiles, Role::kOutput, [&](Recipe& recipe) {
    smallest_chip_tile(recipe);
    recipe.y = recipe.x = {{3, 6}, {2, 3}};
    // Without matrix cores, bfloat16 spectra pay only once they fill a step.
    const int step = kStepBytes / element_bytes(variant.dtype);
    const bool needs_depth = variant.dtype == DType::kBFloat16 && !variant.on_cores;
    recipe.sources = needs_depth ? Interval{step, step} : Interval{1, 3};
    recipe.targets = around(variant.columns, 2);
  });
}

// More than one block of rows, and more than one step deep.
void add_deep_spectra(CaseList& list, DType dtype) {
  list.add(kStagedTiles, Role::kOutput, dtype, "deep", [=](Recipe& recipe) {
    const int step = kStepBytes / element_bytes(dtype);
    one_plane(recipe);
    smallest_chip_tile(recipe);
    recipe.y = recipe.x = {{3, 4}, {2, 3}};
    recipe.batch = {kGemmRows / 2 + 1, kGemmRows / 2 + 4};
    recipe.sources = {step + 1, step + 4};
    recipe.force("gemm_columns", values_of(FmaColumns{}).front());
  });
}

void whole_packets(Recipe& recipe) {
  both_axes(recipe, &AxisRanges::input, {3, 9});
  recipe.sources = recipe.targets = {1, 2};
  recipe.channel_multiple = kVectorBytes / element_bytes(recipe.dtype);
  recipe.layouts = Layouts::kChannelsLast;
}

// Sums of thousands of terms, whichever tensor is the result.
void deep(Recipe& recipe) {
  one_plane(recipe);
  recipe.layouts = Layouts::kAny;
  if (recipe.result == Role::kWeight) {
    recipe.force("splits", 1);
    both_axes(recipe, &AxisRanges::input, {36, 44});
  } else {
    recipe.y = recipe.x = {{4, 8}, {5, 6}};
    recipe.sources = {48, 56};
  }
}

constexpr int kAsPatches = -1;  // in place of a count of folds

void add_folds(CaseList& list, int folds) {
  const auto folded = [=](Recipe& recipe) {
    strided(recipe);
    recipe.options.forced.variant = folds == kAsPatches ? kPatches : kPlain;
    if (folds != kAsPatches) recipe.force("folds", folds);
  };
  const std::string aspect = folds == kAsPatches ? "patches" : "folds_" + std::to_string(folds);
  for (const DType dtype : kGemmDTypes) {
    list.add(kImplicitGemm, Role::kInput, dtype, aspect, folded);
    list.add(kImplicitGemm, Role::kInput, dtype, aspect + "_packets", [&](Recipe& recipe) {
      folded(recipe);
      whole_packets(recipe);
    });
  }
  list.add_once(kImplicitGemm, Role::kInput, aspect + "_non_finite", [&](Recipe& recipe) {
    folded(recipe);
    non_finite(recipe);
  });
}

void add_patch_widths(CaseList& list, DType dtype) {
  for (const int columns : values_of(FmaColumns{})) {
    for (const bool on_cores : {false, true}) {
      const std::string aspect =
          "patches_" + std::to_string(columns) + (on_cores ? "_cores" : "_fma");
      list.add(kImplicitGemm, Role::kInput, dtype, aspect, [=](Recipe& recipe) {
        recipe.y = recipe.x = {{20, 40}, {3, 4}, {2, 2}};
        recipe.sources = {5, 40};
        recipe.targets =
            columns > values_of(FmaColumns{}).front() ? Interval{2, 4} : Interval{1, 1};
        recipe.layouts = Layouts::kAny;
        recipe.options.forced.variant = kPatches;
        recipe.force("gemm_columns", columns);
        recipe.options.allow_matrix_cores = on_cores;
      });
    }
  }
}

}  // namespace

void add_gemm_cases(CaseList& list) {
  add_subnormals(list);
  for (const DType dtype : kGemmDTypes) {
    for (const int columns : values_of(FmaColumns{})) {
      add_variant(list, {dtype, columns, false});
    }
    for (const int columns : values_of(MatrixCoreColumns{})) {
      add_variant(list, {dtype, columns, true});
    }
    for (const Role role : kRoles) {
      list.add(kImplicitGemm, role, dtype, "whole_packets", whole_packets);
      list.add(kImplicitGemm, role, dtype, "deep", deep);
    }
  }
  for (const Role role : kRoles) list.add_once(kImplicitGemm, role, "one_line", one_line);
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32}) add_deep_spectra(list, dtype);
  for (const int folds : {0, 1, 2, kAsPatches}) add_folds(list, folds);
  for (const DType dtype : kGemmDTypes) add_patch_widths(list, dtype);
}

}  // namespace convkit::emulator
