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

// An algorithm, and which of its kernels; any of them if no variant is named.
struct Kernels {
  Algorithm algorithm;
  std::optional<Variant> variant;

  Kernels(Algorithm chosen, std::optional<Variant> of_it = std::nullopt)
      : algorithm(chosen), variant(of_it) {}

  std::string name() const {
    const bool is_plain = variant.value_or(Variant::kPlain) == Variant::kPlain;
    return name_of(algorithm) +
           (is_plain ? "" : std::string(".") + kVariantNames[static_cast<int>(*variant)]);
  }
};

// Those of `algorithm` that get cases of their own on this device.
std::vector<Kernels> kernels_of(const DeviceLimits& device, Algorithm algorithm);

struct CaseList {
  using Change = std::function<void(Recipe&)>;

  const DeviceLimits& device;
  std::vector<NamedRecipe> cases;

  explicit CaseList(const DeviceLimits& limits);

  // Adds nothing if the algorithm does not take this role or dtype.
  void add(Kernels kernels, Role role, DType dtype, const std::string& aspect, const Change& change,
           Need need = Need::kRequired);

  // For an aspect that does not depend on the dtype: in any one that the algorithm takes.
  void add_once(Kernels kernels, Role role, const std::string& aspect, const Change& change);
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
