// Changes to a recipe. Each alters one aspect of a small, plain convolution.
#pragma once

#include "cases.h"
#include "gpu/chip/layout.h"

namespace convkit::emulator {

inline void both_axes(Recipe& recipe, Interval AxisRanges::* range, Interval values) {
  recipe.y.*range = recipe.x.*range = values;
}

inline void one_plane(Recipe& recipe) {
  recipe.batch = recipe.groups = recipe.sources = recipe.targets = {1, 1};
}

inline void strided(Recipe& recipe) { both_axes(recipe, &AxisRanges::stride, {2, 4}); }

inline void dilated(Recipe& recipe) { both_axes(recipe, &AxisRanges::dilation, {2, 3}); }

inline void channels_last(Recipe& recipe) {
  recipe.layouts = Layouts::kChannelsLast;
  recipe.groups = {2, 3};
}

inline void irregular(Recipe& recipe) {
  both_axes(recipe, &AxisRanges::input, {1, 20});
  both_axes(recipe, &AxisRanges::stride, {1, 3});
  both_axes(recipe, &AxisRanges::dilation, {1, 2});
  both_axes(recipe, &AxisRanges::extra_padding, {0, 2});
  recipe.layouts = Layouts::kAny;
}

inline void dropped_taps(Recipe& recipe) {
  both_axes(recipe, &AxisRanges::input, {1, 4});
  both_axes(recipe, &AxisRanges::kernel, {7, 12});
  recipe.accepts = [](const Problem& problem, const Plan&) {
    return useful_taps(problem.geometry.x).count < problem.geometry.x.kernel;
  };
}

inline void non_finite(Recipe& recipe) { recipe.values = Values::kNonFinite; }

inline void irregular_non_finite(Recipe& recipe) {
  irregular(recipe);
  non_finite(recipe);
}

// Taller than one wavefront of 64 lanes, and wider than two.
inline void wide_non_finite(Recipe& recipe) {
  one_plane(recipe);
  recipe.y.input = {66, 72};
  recipe.x.input = {130, 140};
  non_finite(recipe);
}

inline void small_workspace(Recipe& recipe) {
  both_axes(recipe, &AxisRanges::input, {3, 12});
  recipe.workspace_share = 0.3;
}

// Staged tiles run a workgroup for each frequency, which is slow to emulate.
inline void smallest_chip_tile(Recipe& recipe) {
  const int side = values_of(gpu::ChipTileSides{}).front();
  recipe.force_tile({side, side});
}

// One row, many times as long as the shortest row of a tile.
inline void one_line(Recipe& recipe) {
  recipe.groups = {1, 1};
  recipe.y = {{1, 1}, {1, 1}};
  recipe.x = {{300, 900}, {20, 200}, {1, 2}, {1, 2}};
}

}  // namespace convkit::emulator
