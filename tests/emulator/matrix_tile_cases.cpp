// Transforms on the matrix cores: each shape, with whole planes and with pieces.
#include "aspects.h"
#include "gpu/matrix_tiles/wide_layout.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

constexpr const char* kWide = "wide";

void add_shape(CaseList& list, Role role, bool is_wide, int index) {
  const MatrixShape shape = (is_wide ? kWideShapes : kMatrixShapes)[index];
  const int64_t side = shape.image * kFoldedSide;
  const bool is_weight = role == Role::kWeight;
  const int room = list.device.shared_bytes;
  if (is_weight &&
      !(is_wide ? has_wide_sums(shape, room) : 2 * kRoundPairs * shape.pair_bytes() < room))
    return;
  const auto add = [&](const std::string& aspect, const CaseList::Change& change) {
    const std::string name = "shape_" + std::to_string(index) + "_" + aspect;
    const DType dtype = Random(name + name_of(role)).among({DType::kFloat16, DType::kBFloat16});
    list.add(
        {kMatrixTiles, is_wide ? kWide : kPlain}, role, dtype, name,
        [&](Recipe& recipe) {
          one_plane(recipe);
          recipe.force("shape", index);
          recipe.y = recipe.x = {{side / 2, side}, {2, 20}};
          change(recipe);
        },
        is_wide ? Need::kOptional : Need::kRequired);
  };
  for (const int width : {1, 2, 4, 8}) {
    add("moves_" + std::to_string(width), [=](Recipe& recipe) {
      recipe.x.input = {side - width, side - width};
      recipe.accepts = [=](const Problem& problem, const Plan&) {
        const MatrixTiling tiling = MatrixTiling::of(problem, shape).value();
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
  if (!is_weight) {
    const auto two_terms = [=](Recipe& recipe) {
      recipe.sources = {2, is_wide ? 4 : kMostMatrixTerms};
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
  for (int buffers = 1; buffers <= (is_wide ? 2 : 1); ++buffers) {
    add("many_tiles_" + std::to_string(buffers), [=](Recipe& recipe) {
      const int share = is_wide ? 3 : 9;
      recipe.batch = {share + 1, share + 3};
      recipe.y = recipe.x = {{3, 8}, {2, 5}};
      recipe.force("share", share);
      if (is_wide) recipe.force("buffers", buffers);
    });
  }
}

void add_float16_limits(CaseList& list, const Kernels& kernels, Role role) {
  list.add(kernels, role, DType::kFloat16, "subnormal",
           [](Recipe& recipe) { recipe.values = Values::kFaint; });
  if (role == Role::kWeight) return;
  list.add(kernels, role, DType::kFloat16, "many_taps", [](Recipe& recipe) {
    one_plane(recipe);
    recipe.y = recipe.x = {{28, 32}, {55, 63}};
    recipe.values = Values::kZeroMean;
  });
}

}  // namespace

void add_matrix_tile_cases(CaseList& list) {
  for (const Role role : kRoles) {
    for (const int index : values_of(MatrixShapeIndices{})) add_shape(list, role, false, index);
    for (const int index : values_of(WideShapeIndices{})) add_shape(list, role, true, index);
    for (const char* variant : {kPlain, kWide})
      add_float16_limits(list, {kMatrixTiles, variant}, role);
  }
}

}  // namespace convkit::emulator
