// The products over pairs of channels: each way to move a box, and boxes that cut every axis.
#include "aspects.h"
#include "gpu/channel_pairs/layout.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

void small_boxes(Recipe& recipe) {
  recipe.force("box_rows", kStripRows);
  recipe.force("box_columns", kSquareSide);
  recipe.force("turns", 3);
}

void add_cases(CaseList& list, Role role) {
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    Recipe recipe{role, Random(aspect).among({DType::kFloat16, DType::kBFloat16})};
    recipe.layouts = Layouts::kChannelsLast;
    recipe.sources = recipe.targets = {1, 1};
    recipe.groups = {2, 20};
    recipe.y = recipe.x = {{2, 12}, {1, 7}};
    change(recipe);
    list.add_as_it_is({kImplicitGemm, recipe.z ? "volume_pairs" : "pairs"}, aspect, recipe);
  };
  add("long_filter", [](Recipe& recipe) {
    recipe.groups = {2, 8};
    recipe.y = recipe.x = {{2, 12}, {9, 15}};
  });
  add("dropped_taps", dropped_taps);
  add("faint", [](Recipe& recipe) {
    recipe.dtype = DType::kFloat16;
    recipe.values = Values::kFaint;
  });
  add("many_samples", [](Recipe& recipe) {
    recipe.batch = {5, 11};
    recipe.force("box_samples", 4);
    non_finite(recipe);
  });
  for (const char* aspect : {"any_layout", "any_other_layout"}) {
    add(aspect, [](Recipe& recipe) {
      recipe.layouts = Layouts::kAny;
      recipe.groups = {kOctet, kOctet};
    });
  }
  for (const int width : values_of(PairMoveWidths{})) {
    add("channels_" + std::to_string(width), [=](Recipe& recipe) {
      recipe.groups = {kOctet + 1, 5 * kOctet};
      recipe.force("box_octets", 3);
      recipe.y = recipe.x = {{2, 6}, {1, 3}};
      non_finite(recipe);
      recipe.accepts = [=](const Problem& problem, const Plan&) {
        return pair_move_width(problem.source(), problem.geometry.groups) == width;
      };
    });
  }
  for (const int slots : {1, 2}) {
    for (const Values values : {Values::kZeroMean, Values::kNonFinite}) {
      const std::string aspect =
          "slots_" + std::to_string(slots) + (values == Values::kNonFinite ? "_non_finite" : "");
      const auto cut = [=](Recipe& recipe) {
        small_boxes(recipe);
        recipe.force("box_slots", slots);
        recipe.batch = {1, 2};
        recipe.groups = {2, 10};
        recipe.values = values;
      };
      add("boxes_" + aspect, [=](Recipe& recipe) {
        cut(recipe);
        recipe.y = recipe.x = {{17, 22}, {1, 8}, {1, 1}, {1, 1}, {0, 10}};
      });
      add("lattices_" + aspect, [=](Recipe& recipe) {
        cut(recipe);
        recipe.y = recipe.x = {{2, 22}, {2, 4}, {1, 1}, {2, 3}, {0, 2}};
      });
      add("volume_" + aspect, [=](Recipe& recipe) {
        cut(recipe);
        recipe.force("box_slices", 2);
        recipe.z = {{3, 6}, {2, 4}, {1, 1}, {1, 2}, {0, 1}};
        recipe.y = recipe.x = {{2, 9}, {1, 4}};
      });
    }
  }
}

}  // namespace

void add_channel_pair_cases(CaseList& list) {
  for (const Role role : kRoles) add_cases(list, role);
}

}  // namespace convkit::emulator
