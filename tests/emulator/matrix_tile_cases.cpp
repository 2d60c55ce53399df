// Transforms on the matrix cores: each shape, with whole planes and with pieces.
#include "aspects.h"
#include "gpu/matrix_tiles/layout.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

void add_shape(CaseList& list, Role role, int index) {
  const int64_t side = kMatrixShapes[index].image * kFoldedSide;
  if (role == Role::kWeight &&
      2 * kRoundPairs * kMatrixShapes[index].pair_bytes() >= list.device.shared_bytes)
    return;
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    const std::string name = "shape_" + std::to_string(index) + "_" + aspect;
    const DType dtype = Random(name + name_of(role)).among({DType::kFloat16, DType::kBFloat16});
    list.add(kMatrixTiles, role, dtype, name, [&](Recipe& recipe) {
      one_plane(recipe);
      recipe.force("shape", index);
      recipe.y = recipe.x = {{side / 2, side}, {2, 20}};
      change(recipe);
    });
  };
  for (const int width : {1, 2, 4, 8}) {
    add("moves_" + std::to_string(width), [=](Recipe& recipe) {
      recipe.x.input = {side - width, side - width};
      recipe.accepts = [=](const Problem& problem, const Plan&) {
        const MatrixTiling tiling = MatrixTiling::of(problem, kMatrixShapes[index]).value();
        return tiling.signal.width(tiling.correlation.left) == width &&
               tiling.image.width(tiling.image_set()) == width;
      };
    });
  }
  const auto pieces = [=](Recipe& recipe) {
    recipe.y = recipe.x = {{side + 1, side + side / 2}, {2, 9}, {1, 1}, {1, 2}, {0, 2}};
  };
  add("pieces_non_finite", [=](Recipe& recipe) {
    pieces(recipe);
    non_finite(recipe);
  });
  add("pieces_offset", [=](Recipe& recipe) {
    pieces(recipe);
    recipe.values = Values::kOffset;
  });
  add("pieces_strided", [=](Recipe& recipe) {
    pieces(recipe);
    both_axes(recipe, &AxisRanges::stride, {2, 2});
  });
  add("long_filter", [=](Recipe& recipe) {
    recipe.y = {{side - 3, side}, {side + 1, 2 * side - 1}};
    recipe.x = {{3, 9}, {1, 5}};
    recipe.values = Values::kOffset;
  });
  if (role != Role::kWeight) {
    const auto two_terms = [=](Recipe& recipe) {
      recipe.sources = {kMostMatrixTerms, kMostMatrixTerms};
    };
    add("terms", two_terms);
    add("terms_pieces_strided", [=](Recipe& recipe) {
      two_terms(recipe);
      pieces(recipe);
      both_axes(recipe, &AxisRanges::stride, {2, 2});
    });
    add("terms_non_finite", [=](Recipe& recipe) {
      two_terms(recipe);
      non_finite(recipe);
    });
  }
  add("many_tiles", [](Recipe& recipe) {
    recipe.batch = {10, 12};
    recipe.y = recipe.x = {{3, 8}, {2, 5}};
    recipe.force("share", 9);
  });
}

}  // namespace

void add_matrix_tile_cases(CaseList& list) {
  for (const Role role : kRoles) {
    for (const int index : values_of(MatrixShapeIndices{})) add_shape(list, role, index);
    list.add(kMatrixTiles, role, DType::kFloat16, "subnormal",
             [](Recipe& recipe) { recipe.values = Values::kFaint; });
    if (role == Role::kWeight) continue;
    list.add(kMatrixTiles, role, DType::kFloat16, "many_taps", [](Recipe& recipe) {
      one_plane(recipe);
      recipe.y = recipe.x = {{28, 32}, {55, 63}};
      recipe.values = Values::kZeroMean;
    });
  }
}

}  // namespace convkit::emulator
