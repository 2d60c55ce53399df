// Products over cells: each way to move them, and each way to cut the product.
#include "aspects.h"
#include "gpu/cell_gemm/layout.h"

namespace convkit::emulator {
namespace {

using namespace gpu;

constexpr const char* kCells = "cells";
constexpr const char* kVolumeCells = "volume_cells";

CellLayout layout_of(const Problem& problem, const Plan& plan) {
  return {Cells(problem), problem.result == Role::kWeight,
          std::any_cast<CellGemm::Config>(plan.config)};
}

class CellCases {
 public:
  CellCases(CaseList& list, Role role) : list_(list), role_(role) {}

  void add(const std::string& aspect, const CaseList::Change& change) const {
    const DType dtype = Random(aspect).among({DType::kFloat16, DType::kBFloat16});
    list_.add({kImplicitGemm, kCells}, role_, dtype, aspect, change);
  }

  void add_moves() const {
    for (const Layouts layouts : {Layouts::kContiguous, Layouts::kChannelsLast}) {
      for (const int piece : {1, 2, 4, 8}) {
        const bool is_planar = layouts == Layouts::kContiguous;
        add((is_planar ? "phases_" : "channels_") + std::to_string(piece), [=](Recipe& recipe) {
          const int stride = is_planar ? piece : 2;
          recipe.layouts = layouts;
          recipe.sources = recipe.targets = {1, is_planar ? 3 : 16};
          recipe.y = {{3, 9}, {1, 4}, {1, 2}};
          recipe.x = {{24, 24}, {1, 17}, {stride, stride}};
          recipe.accepts = [=](const Problem& problem, const Plan&) {
            const CellTensor input(problem, true);
            return input.piece() == piece && input.is_interleaved != is_planar;
          };
        });
      }
    }
    for (const int stride : {1, 2}) {
      add("turned_" + std::to_string(stride), [=](Recipe& recipe) {
        recipe.sources = recipe.targets = {5, 40};
        recipe.y = {{9, 20}, {1, 4}, {stride, stride}};
        recipe.x = {{40, 40}, {2, 5}, {stride, stride}};
        recipe.accepts = [](const Problem& problem, const Plan&) {
          return CellTensor(problem, false).can_turn();
        };
      });
    }
  }

  void add_cuts() const {
    for (const int stride : {1, 2, 3, 5}) {
      add("boxes_" + std::to_string(stride), [=](Recipe& recipe) {
        non_finite(recipe);
        recipe.layouts = Layouts::kAny;
        recipe.batch = {1, 2};
        recipe.y =
            recipe.x = {{18 * stride, 25 * stride}, {1, 9}, {stride, stride}, {1, 1}, {0, 3}};
      });
    }
    for (int width = 1; width <= kMostCellWidth; ++width) {
      for (const int height : {kLeastCellHeight, kMostCellHeight}) {
        if (height > kLeastCellHeight && (role_ == Role::kWeight || width > kMostCellWidth / 2))
          continue;
        add("blocks_" + text_of({height, width}), [=](Recipe& recipe) {
          recipe.sources = {2, 12};
          recipe.targets = {(width - 1) * kCellBlockSide + 1, width * kCellBlockSide};
          recipe.y = recipe.x = {{8, 14}, {1, 3}};
          recipe.force("block_rows", height);
          recipe.force("block_columns", width);
        });
      }
    }
    add("chunks", [](Recipe& recipe) {
      recipe.sources = {17, 30};
      recipe.targets = {65, 80};
      recipe.y = recipe.x = {{4, 9}, {1, 3}};
      recipe.force("packets", 1);
    });
  }

  void add_panels() const {
    add("parts", [](Recipe& recipe) {
      non_finite(recipe);
      recipe.sources = {33, 60};
      recipe.targets = {2, 80};
      recipe.y = recipe.x = {{4, 12}, {1, 3}, {1, 2}};
      recipe.force("packets", 1);
      recipe.force("parts", 3);
    });
    add("turns", [](Recipe& recipe) {
      non_finite(recipe);
      recipe.sources = {1, 2};
      recipe.targets = {130, 150};
      recipe.y = {{3, 6}, {1, 1}};
      recipe.x = {{9, 20}, {3, 3}, {2, 2}};
      recipe.force("turns", 2);
    });
  }

  void add_gradients() const {
    const auto add_where = [&](const std::string& aspect, int CellLayout::* count,
                               const CaseList::Change& change) {
      add(aspect, [=](Recipe& recipe) {
        change(recipe);
        recipe.accepts = [=](const Problem& problem, const Plan& plan) {
          return layout_of(problem, plan).*count > 1;
        };
      });
    };
    add_where("stripes", &CellLayout::stripes,
              [](Recipe& recipe) { recipe.y = recipe.x = {{8, 12}, {6, 7}}; });
    add_where("shares", &CellLayout::shares,
              [](Recipe& recipe) { recipe.y = recipe.x = {{8, 20}, {1, 2}}; });
    add("teams", [](Recipe& recipe) {
      recipe.targets = {65, 128};
      recipe.force("teams", 2);
    });
    add("turns", [](Recipe& recipe) {
      recipe.batch = {20, 30};
      recipe.groups = {30, 40};
      recipe.sources = {1, 1};
      recipe.targets = {2, 2};
      recipe.y = recipe.x = {{8, 10}, {1, 2}};
      recipe.accepts = [](const Problem&, const Plan& plan) { return choice(plan, "turns") > 1; };
    });
  }

  void add_volumes() const {
    for (const int stride : {1, 2, 3}) {
      list_.add_volume({kImplicitGemm, kVolumeCells}, role_, DType::kBFloat16,
                       "boxes_" + std::to_string(stride), [=](Recipe& recipe) {
                         if (stride > 1) non_finite(recipe);
                         recipe.layouts = Layouts::kAny;
                         recipe.y = recipe.x = {{7 * stride, 9 * stride}, {2, 4}, {stride, stride}};
                         recipe.z = recipe.y;
                       });
    }
  }

 private:
  CaseList& list_;
  Role role_;
};

}  // namespace

void add_cell_gemm_cases(CaseList& list) {
  for (const Role role : kRoles) {
    const CellCases cases(list, role);
    cases.add_moves();
    cases.add_cuts();
    role == Role::kWeight ? cases.add_gradients() : cases.add_panels();
    cases.add_volumes();
    list.add({kImplicitGemm, kCells}, role, DType::kFloat16, "subnormal",
             [](Recipe& recipe) { recipe.values = Values::kFaint; });
  }
}

}  // namespace convkit::emulator
