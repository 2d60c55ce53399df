// The convolutions that a device is checked on.
#pragma once

#include <string>
#include <vector>

#include "recipe.h"

namespace convkit::emulator {

// An optional case is skipped where the device's limits rule its plan out. That every compiled
// kernel runs in some case is checked apart.
enum class Need { kRequired, kOptional };

struct NamedRecipe {
  std::string name;  // also seeds the draws, so that a new case changes no other
  Recipe recipe;
  Need need;
};

struct CaseList {
  using Change = std::function<void(Recipe&)>;

  const DeviceLimits& device;
  std::vector<NamedRecipe> cases;

  explicit CaseList(const DeviceLimits& limits);

  // Adds nothing if the algorithm does not take this role or dtype.
  void add(Algorithm algorithm, Role role, DType dtype, const std::string& aspect,
           const Change& change, Need need = Need::kRequired);

  // For an aspect that does not depend on the dtype: in any one that the algorithm takes.
  void add_once(Algorithm algorithm, Role role, const std::string& aspect, const Change& change);
};

void add_tile_cases(CaseList& list);
void add_gemm_cases(CaseList& list);

template <int... kValues>
std::vector<int> values_of(std::integer_sequence<int, kValues...> /*values*/) {
  return {kValues...};
}

inline std::string text_of(Tile tile) {
  return std::to_string(tile.height) + "x" + std::to_string(tile.width);
}

}  // namespace convkit::emulator
