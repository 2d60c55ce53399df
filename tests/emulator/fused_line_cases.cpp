// Long lines on the chip: each width, and what a transform would get wrong.
#include "aspects.h"
#include "gpu/fused_lines/layout.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

void add_role(CaseList& list, Role role) {
  const auto add = [&](const std::string& aspect, DType dtype, const CaseList::Change& change) {
    Recipe recipe{role, dtype};
    recipe.options.forced.algorithm = kFusedLines;
    recipe.batch = {1, 3};
    recipe.groups = recipe.targets = {1, 2};
    recipe.sources = {1, role == Role::kWeight ? 2 : 1};
    recipe.y = {{1, 1}, {1, 1}};
    recipe.x = {{100, 2500}, {2, 60}};
    recipe.force("tile_width", kShortestFusedLine);
    change(recipe);
    list.cases.push_back(
        {std::string(kFusedLines) + "/" + name_of(role) + "/" + name_of(dtype) + "/" + aspect,
         recipe, Need::kRequired});
  };
  const auto add_complex = [&](const std::string& aspect, const CaseList::Change& change) {
    add("complex_" + aspect, DType::kFloat32, [&](Recipe& recipe) {
      recipe.is_complex = true;
      recipe.layouts = Layouts::kChannelsLast;
      recipe.sources = recipe.targets = {2, 2};
      recipe.force("tile_width", kShortestFusedLine / 2);
      change(recipe);
    });
  };
  for (const int middle : values_of(LineMiddleRadices{})) {
    const int width = middle * kShortestFusedLine;
    if (FusedLineShape(width).bytes() > list.device.shared_bytes) continue;
    add("width_" + std::to_string(width), DType::kFloat32, [&](Recipe& recipe) {
      one_plane(recipe);
      recipe.x = {{width, width + width / 4}, {20, 90}};
      recipe.force("tile_width", width);
    });
  }
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    add("plain", dtype, [](Recipe&) {});
    add("irregular_non_finite", dtype, [](Recipe& recipe) {
      recipe.y = {{1, 2}, {1, 1}, {1, 1}, {1, 1}, {0, 1}};
      recipe.x = {{100, 2500}, {2, 40}, {1, 3}, {1, 3}, {0, 9}};
      recipe.layouts = Layouts::kAny;
      non_finite(recipe);
    });
  }
  add("gaps", DType::kFloat32,
      [](Recipe& recipe) { recipe.x = {{2100, 2500}, {2, 40}, {3, 3}, {2, 2}}; });
  add("dropped_taps", DType::kFloat32, [](Recipe& recipe) { recipe.x = {{10, 30}, {100, 200}}; });
  add("long_filter", DType::kFloat32, [](Recipe& recipe) {
    one_plane(recipe);
    recipe.x = {{900, 1024}, {900, 1024}};
  });
  for (const int share : {2, 5}) {
    add("share_" + std::to_string(share), DType::kFloat32, [=](Recipe& recipe) {
      one_plane(recipe);
      recipe.batch = {7, 7};
      recipe.x.input = {50, 200};
      recipe.force("share", share);
    });
  }
  constexpr std::pair<const char*, Values> kKinds[] = {{"silent", Values::kSilent},
                                                       {"no_data", Values::kNoData},
                                                       {"overflowing", Values::kOverflowing},
                                                       {"faint", Values::kFaint}};
  for (const auto& kind : kKinds) {
    if (kind.second == Values::kSilent && role == Role::kWeight) continue;
    const auto change = [&](Recipe& recipe) {
      recipe.x = {{100, 400}, {2, 30}};
      recipe.values = kind.second;
    };
    add(kind.first, DType::kFloat32, change);
    add_complex(kind.first, change);
  }
  add_complex("plain", [](Recipe&) {});
  add_complex("non_finite", non_finite);
  add_complex("rows", [](Recipe& recipe) { recipe.y = {{2, 3}, {1, 1}, {1, 1}, {1, 1}, {0, 1}}; });
  add_complex("dropped_taps", [](Recipe& recipe) { recipe.x = {{10, 30}, {100, 200}}; });
  add_complex("long_filter", [](Recipe& recipe) { recipe.x = {{400, 512}, {400, 512}}; });
  add_complex("wide", [](Recipe& recipe) { recipe.force("tile_width", kShortestFusedLine); });
  add_complex("shares", [](Recipe& recipe) {
    recipe.batch = {5, 5};
    recipe.force("share", 2);
  });
}

}  // namespace

void add_fused_line_cases(CaseList& list) {
  for (const Role role : kRoles) add_role(list, role);
}

}  // namespace convkit::emulator
