// The convolutions that a device is checked on.
#pragma once

#include <string>
#include <vector>

#include "plan_facts.h"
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

// The names that have cases of their own, beside those that every algorithm gets.
constexpr const char* kDirect = "direct";
constexpr const char* kImplicitGemm = "implicit_gemm";
constexpr const char* kFusedTiles = "fused_tiles";
constexpr const char* kFusedLines = "fused_lines";
constexpr const char* kFusedSum = "fused_sum";
constexpr const char* kStagedTiles = "staged_tiles";
constexpr const char* kLargeTiles = "large_tiles";
constexpr const char* kMatrixTiles = "matrix_tiles";
constexpr const char* kMatrixLines = "matrix_lines";
constexpr const char* kPlain = "plain";
constexpr const char* kPoints = "points";
constexpr const char* kStencil = "stencil";
constexpr const char* kLines = "lines";
constexpr const char* kPatches = "patches";
constexpr const char* kToeplitz = "toeplitz";
constexpr const char* kReadySpectra = "ready_spectra";
constexpr const char* kChannelLanes = "channel_lanes";
constexpr const char* kUpsampling = "upsampling";

// An algorithm, and which of its kernels; any of them if no variant is named.
struct Kernels {
  std::string algorithm;
  std::string variant;

  Kernels(const char* chosen, const char* of_it = "") : algorithm(chosen), variant(of_it) {}

  std::string name() const {
    return variant.empty() || variant == kPlain ? algorithm : algorithm + "." + variant;
  }
};

struct CaseList {
  using Change = std::function<void(Recipe&)>;

  const DeviceLimits& device;
  std::vector<NamedRecipe> cases;

  explicit CaseList(const DeviceLimits& limits);

  // Adds nothing if the algorithm does not take this role or dtype.
  void add(Kernels kernels, Role role, DType dtype, const std::string& aspect, const Change& change,
           Need need = Need::kRequired);

  // For an aspect that does not depend on the dtype: in any one that the algorithm takes.
  void add_once(Kernels kernels, Role role, const std::string& aspect, const Change& change,
                Need need = Need::kRequired);

  // The same for a volume, of which an algorithm for images gets the unfolded slabs.
  void add_volume(Kernels kernels, Role role, DType dtype, const std::string& aspect,
                  const Change& change, Need need = Need::kRequired);

  // For kernels that take none of the plain layers.
  void add_as_it_is(const Kernels& kernels, const std::string& aspect, Recipe recipe);

  // Asks the planner about a few plain layers.
  bool takes(const Kernels& kernels, Role role, DType dtype) const;

  // Whether it takes a layer with stride and dilation as well, and so must pass every aspect.
  bool is_general(const Kernels& kernels, Role role) const;
};

void add_tile_cases(CaseList& list);
void add_gemm_cases(CaseList& list);
void add_cell_gemm_cases(CaseList& list);
void add_kept_weight_cases(CaseList& list);
void add_toeplitz_cases(CaseList& list);
void add_channel_pair_cases(CaseList& list);
void add_upsampling_cases(CaseList& list);
void add_matrix_tile_cases(CaseList& list);
void add_matrix_line_cases(CaseList& list);
void add_fused_line_cases(CaseList& list);
void add_line_cases(CaseList& list);
void add_line_band_cases(CaseList& list);
void add_volume_cases(CaseList& list);
void add_boundary_cases(CaseList& list);

template <int... kValues>
std::vector<int> values_of(std::integer_sequence<int, kValues...> /*values*/) {
  return {kValues...};
}

inline std::string text_of(Tile tile) {
  return std::to_string(tile.height) + "x" + std::to_string(tile.width);
}

}  // namespace convkit::emulator
