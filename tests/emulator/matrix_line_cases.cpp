// Long lines on matrix cores: each width, each way that samples move, and slots side by side.
#include "aspects.h"
#include "gpu/matrix_lines/layout.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

constexpr int kShortestWidth = 2 * kFewestTileRows * kRowValues;

void add_role(CaseList& list, Role role) {
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    Recipe recipe{role, DType::kBFloat16};
    recipe.batch = {1, 3};
    recipe.groups = recipe.targets = {1, 2};
    recipe.sources = {1, role == Role::kWeight ? 2 : 1};
    recipe.y = {{1, 1}, {1, 1}};
    recipe.x = {{100, 2500}, {2, 60}};
    recipe.force("tile_width", kShortestWidth);
    change(recipe);
    list.add_as_it_is(kMatrixLines, aspect, recipe);
  };
  for (int rows = kFewestTileRows; rows <= kMostTileRows; rows *= 2) {
    const int width = 2 * rows * kRowValues;
    if (RowLayout{ceil_div(rows, kRowSide), role == Role::kWeight}.bytes() >
        list.device.shared_bytes)
      continue;
    for (const int halves : {1, 2}) {
      add("width_" + std::to_string(width) + "_halves_" + std::to_string(halves),
          [&](Recipe& recipe) {
            one_plane(recipe);
            const int length = halves == 1 ? width / 3 : width;
            recipe.x = {{length, length + length / 4}, {20, 90}};
            recipe.force("tile_width", width);
          });
    }
  }
  add("irregular_non_finite", [](Recipe& recipe) {
    recipe.y = {{1, 2}, {1, 1}, {1, 1}, {1, 1}, {0, 1}};
    recipe.x = {{100, 2500}, {2, 40}, {1, 3}, {1, 3}, {0, 9}};
    recipe.layouts = Layouts::kAny;
    non_finite(recipe);
  });
  add("gaps", [](Recipe& recipe) { recipe.x = {{2100, 2500}, {2, 40}, {3, 3}, {2, 2}}; });
  add("dropped_taps", [](Recipe& recipe) { recipe.x = {{10, 30}, {100, 200}}; });
  add("long_filter", [](Recipe& recipe) {
    one_plane(recipe);
    recipe.x = {{900, 1024}, {900, 1024}};
  });
  add("long_filter_on_short_line", [](Recipe& recipe) {
    one_plane(recipe);
    recipe.x = {{200, 300}, {1300, 1700}};
  });
  // Lines of an odd length start at each place in a packet in turn.
  add("every_shift", [](Recipe& recipe) {
    one_plane(recipe);
    recipe.batch = {8, 8};
    recipe.x = {{301, 301}, {5, 9}};
    recipe.accepts = [](const Problem& problem, const Plan&) {
      return problem.geometry.x.output % 2 != 0;
    };
  });
  add("workgroups", [](Recipe& recipe) {
    recipe.batch = {1, 1};
    recipe.groups = {9, 11};
    recipe.x.input = {50, 200};
  });
  for (const int share : {2, 5}) {
    add("share_" + std::to_string(share), [=](Recipe& recipe) {
      one_plane(recipe);
      recipe.batch = {7, 7};
      recipe.x.input = {50, 200};
      recipe.force("share", share);
    });
  }
  constexpr std::pair<const char*, Values> kKinds[] = {{"positive", Values::kPositive},
                                                       {"no_data", Values::kNoData},
                                                       {"overflowing", Values::kOverflowing},
                                                       {"faint", Values::kFaint}};
  for (const auto& kind : kKinds) {
    add(kind.first, [&](Recipe& recipe) {
      recipe.x = {{100, 400}, {2, 30}};
      recipe.values = kind.second;
    });
  }
}

}  // namespace

void add_matrix_line_cases(CaseList& list) {
  if (!list.device.matrix_cores_16bit) return;
  for (const Role role : kRoles) add_role(list, role);
}

}  // namespace convkit::emulator
