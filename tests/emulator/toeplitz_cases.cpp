// The boxes of the banded products: each way to move them, and boxes that cut every axis.
#include "aspects.h"
#include "gpu/toeplitz/moves.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

constexpr const char* kVolumeToeplitz = "volume_toeplitz";

BoxMoves moves_of(const Problem& problem, const Plan& plan) {
  return {problem, {problem, Bands(problem), std::any_cast<Toeplitz::Config>(plan.config)}};
}

void small_boxes(Recipe& recipe) {
  for (const char* choice : {"box_groups", "box_blocks"}) recipe.force(choice, 2);
  for (const char* choice : {"box_strips", "box_slices"}) recipe.force(choice, 1);
  recipe.groups = {3, 3};
  recipe.sources = recipe.targets = {1, 2};
  recipe.force("turns", 3);
}

void add_images(CaseList& list, Role role) {
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    const DType dtype = Random(aspect).among({DType::kFloat16, DType::kBFloat16});
    list.add({kImplicitGemm, kToeplitz}, role, dtype, aspect, [&](Recipe& recipe) {
      recipe.sources = recipe.targets = {1, 1};
      change(recipe);
    });
  };
  add("long_filter", [](Recipe& recipe) { recipe.y = recipe.x = {{1, 20}, {10, 30}}; });
  add("long_dropped_taps", dropped_taps);
  add("wide", [](Recipe& recipe) {
    recipe.y = {{1, 5}, {1, 5}};
    recipe.x = {{33, 70}, {1, 50}, {1, 1}, {1, 2}, {0, 20}};
  });
  add("many_samples", [](Recipe& recipe) {
    recipe.batch = {17, 40};
    recipe.y = recipe.x = {{3, 14}, {1, 27}};
    recipe.force("box_samples", 16);
    non_finite(recipe);
  });
  for (const int step : {1, 2, 3, 4}) {
    for (const Values values : {Values::kZeroMean, Values::kNonFinite}) {
      add("boxes_" + std::to_string(step) + (values == Values::kNonFinite ? "_non_finite" : ""),
          [=](Recipe& recipe) {
            small_boxes(recipe);
            recipe.batch = {1, 2};
            recipe.y = {{15, 30}, {1, 9}, {step, step}, {1, 3}, {0, 3}};
            recipe.x = {{30, 40 * step}, {1, 9}, {step, step}, {1, 3}, {0, 3}};
            recipe.values = values;
          });
    }
  }
  const auto add_moves = [&](bool by_channels, int width) {
    add((by_channels ? "channels_" : "pixels_") + std::to_string(width), [=](Recipe& recipe) {
      recipe.layouts = by_channels ? Layouts::kChannelsLast : Layouts::kContiguous;
      recipe.groups = {2, 16};
      recipe.batch = {1, 2};
      recipe.y = {{2, 9}, {1, 3}};
      recipe.x = {{8, 24}, {1, by_channels ? 9 : 3}};
      if (!by_channels) recipe.x.input = {3 * width, 3 * width};
      recipe.accepts = [=](const Problem& problem, const Plan& plan) {
        const BoxMoves moves = moves_of(problem, plan);
        return moves.source.by_channels == by_channels && moves.source.width == width &&
               moves.result.width == width;
      };
    });
  };
  for (const int width : values_of(PixelWidths{})) add_moves(false, width);
  for (const int width : values_of(ChannelWidths{})) add_moves(true, width);
}

void add_volumes(CaseList& list, Role role) {
  for (const int step : {1, 2, 3}) {
    list.add_volume({kImplicitGemm, kVolumeToeplitz}, role, DType::kBFloat16,
                    "boxes_" + std::to_string(step), [=](Recipe& recipe) {
                      small_boxes(recipe);
                      recipe.force("box_slices", 2);
                      recipe.z = {{5, 9}, {2, 4}, {step, step}, {1, 2}, {0, 1}};
                      recipe.layouts = Layouts::kAny;
                      if (step > 1) non_finite(recipe);
                    });
  }
}

}  // namespace

void add_toeplitz_cases(CaseList& list) {
  for (const Role role : kRoles) {
    add_images(list, role);
    add_volumes(list, role);
  }
}

}  // namespace convkit::emulator
