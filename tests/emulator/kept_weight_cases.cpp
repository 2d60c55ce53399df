// Pixels that stream past kept weights. 64 KB hold one step of those, beside the shortest ring.
#include "aspects.h"
#include "gpu/kept_weights/layout.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

void add_layout(CaseList& list, DType dtype, bool is_planar) {
  const int step = kStepBytes / element_bytes(dtype);
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    Recipe recipe{Role::kInput, dtype};
    recipe.layouts = is_planar ? Layouts::kContiguous : Layouts::kChannelsLast;
    recipe.groups = {1, 1};
    recipe.sources = {2, step};
    recipe.targets = {is_planar ? 1 : 8, 8};
    recipe.y = {{2, 8}, {1, 3}};
    recipe.x = {{2, 8}, {2, 2}};
    recipe.y.abuts = recipe.x.abuts = true;
    change(recipe);
    list.add_as_it_is({kImplicitGemm, recipe.z ? "volume_kept_weights" : "kept_weights"},
                      (is_planar ? "planes_" : "pixels_") + aspect, recipe);
  };
  for (const bool is_whole : {false, true}) {
    add(is_whole ? "aligned" : "ragged", [&](Recipe& recipe) {
      non_finite(recipe);
      recipe.batch = {3, 5};
      recipe.y.input = recipe.x.input = {8, 10};
      recipe.force("splits", is_whole ? 1 : 2);
      recipe.accepts = [=](const Problem& problem, const Plan&) {
        return is_aligned(problem, PanelSizes(problem)) == is_whole;
      };
    });
  }
  add("panels", [](Recipe& recipe) {
    recipe.targets = {24, 24};
    recipe.y.kernel = {2, 2};
    recipe.x.kernel = {4, 4};
  });
  add("volume", [](Recipe& recipe) {
    recipe.z = recipe.y;
    recipe.z->input = {2, 3};
  });
}

}  // namespace

void add_kept_weight_cases(CaseList& list) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    if (dtype == DType::kFloat32 && !list.device.matrix_cores_float32) continue;
    for (const bool is_planar : {false, true}) add_layout(list, dtype, is_planar);
  }
}

}  // namespace convkit::emulator
