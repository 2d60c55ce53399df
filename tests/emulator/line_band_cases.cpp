// Banded products on lines: every start within a packet, and lines of several segments.
#include "aspects.h"

namespace convkit::emulator {
namespace {

void add_cases(CaseList& list, Role role) {
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    Recipe recipe{role, Random(aspect).among({DType::kFloat16, DType::kBFloat16})};
    // With eight channels, all samples start alike, whatever their length.
    recipe.groups = {8, 8};
    recipe.sources = {1, 1};
    recipe.targets = {1, 2};
    recipe.y = {{1, 1}, {1, 1}};
    recipe.x = {{1, 300}, {1, 20}};
    change(recipe);
    list.add_as_it_is({kImplicitGemm, "line_bands"}, aspect, recipe);
  };
  add("short", [](Recipe& recipe) { recipe.x.input = {1, 7}; });
  add("long_filter", [](Recipe& recipe) {
    recipe.batch = recipe.groups = {1, 1};
    recipe.x.kernel = {120, 260};
  });
  add("faint", [](Recipe& recipe) {
    recipe.dtype = DType::kFloat16;
    recipe.values = Values::kFaint;
  });
  for (const int stride : {1, 2, 3, 4}) {
    if (role == Role::kInput && stride > 2) break;
    for (const int tasks : {1, 3}) {
      // Those would not fit every device's shared memory.
      if (tasks > 1 && stride > 2) continue;
      const std::string aspect = std::to_string(stride) + "_tasks_" + std::to_string(tasks);
      add("stride_" + aspect, [=](Recipe& recipe) {
        recipe.batch = {2, 3};
        recipe.targets = {1, 1};
        recipe.x = {{300 * tasks, 500 * tasks}, {1, 12}, {stride, stride}, {1, 3}, {0, 20}};
        recipe.force("segment_tasks", tasks);
        recipe.force("turns", 4);
        if (tasks > 1) non_finite(recipe);
      });
      add("any_layout_" + aspect, [=](Recipe& recipe) {
        recipe.layouts = Layouts::kAny;
        recipe.x = {{20, 600}, {1, 12}, {stride, stride}, {1, 2}, {0, 2}};
        recipe.force("segment_tasks", tasks);
        recipe.force("planar_piece", 0);
        if (tasks == 1) non_finite(recipe);
      });
    }
  }
}

}  // namespace

void add_line_band_cases(CaseList& list) {
  for (const Role role : kRoles) add_cases(list, role);
}

}  // namespace convkit::emulator
