// How one problem will be run. The planner makes a Plan, which settles the kernels and the
// workspace.
#pragma once

#include <optional>

#include "common/correlation.h"
#include "common/device.h"

namespace convkit {

enum class Algorithm : int {
  kDirect,        // a sum over taps for each result
  kImplicitGemm,  // the same sums as a matrix product
  kFusedTiles,    // transform, product and inverse in one kernel; one filter for many tiles
  kFusedSum,      // the same for a sum of products
  kStagedTiles,   // transforms, a matrix product for each frequency, inverse transforms
  kLargeTiles,    // tiles too large for the chip: columns, then rows
};

constexpr const char* kAlgorithmNames[] = {"direct",    "implicit_gemm", "fused_tiles",
                                           "fused_sum", "staged_tiles",  "large_tiles"};

constexpr bool is_spectral(Algorithm algorithm) {
  return algorithm != Algorithm::kDirect && algorithm != Algorithm::kImplicitGemm;
}

// An algorithm's other kernels.
enum class Variant : int {
  kPlain,
  kPoints,        // direct, on a GPU: a thread for each result
  kStencil,       // direct: a small filter stays in registers
  kPatches,       // implicit GEMM: a PatchProduct
  kToeplitz,      // implicit GEMM: small planes, whose samples are the columns
  kReadySpectra,  // fused: a launch before transforms the operand that is used most often
  kRowPairs,      // large tiles: both operands' rows are transformed in the product's kernel
  kChannelLanes,  // on a CPU: the lanes of a vector are channels
  kUpsampling,    // direct, on a CPU: a transposed layer's samples are repeated along their rows
};

constexpr const char* kVariantNames[] = {"plain",     "points",        "stencil",
                                         "patches",   "toeplitz",      "ready_spectra",
                                         "row_pairs", "channel_lanes", "upsampling"};

// The part of a matrix product that one workgroup computes.
struct GemmShape {
  int columns = 0;
  int stages = 0;  // operand tiles in shared memory at a time
  bool matrix_cores = false;
};

// The cells that one task of the CPU's direct engine takes, one workgroup of a PatchProduct or one
// thread of a stencil.
struct Band {
  int64_t samples = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

struct Plan {
  Algorithm algorithm = Algorithm::kDirect;
  Variant variant = Variant::kPlain;
  double seconds = 0;  // the cost model's estimate
  int64_t launches = 0;
  int64_t workspace_bytes = 0;

  Tile tile;
  // If not empty, the tile holds this piece of an image as one long line, row after row. The line
  // takes the piece's short side first, whose length is a power of two.
  Tile wound;
  // The tiles, planes or columns that a workgroup takes at a time; on a CPU, threads.
  int slots = 0;
  Extents chunk{};  // fused: the share of one workgroup; staged and large: of the workspace
  DType spectrum_type = DType::kFloat32;

  Band band;
  GemmShape gemm;
  bool fold_y = false;  // the stride phases of this axis share one matrix product
  bool fold_x = false;
  int64_t splits = 1;  // workgroups or threads that share one filter, or one sum

  // Channels-last tensors pass through planar copies, this many samples at a time (for a weight
  // gradient, groups); 0 if they do not.
  int64_t planar_piece = 0;

  bool is_wound() const { return wound.height > 0; }
  bool winds_x() const { return wound.width > tile.width; }
  int wound_across() const { return winds_x() ? wound.height : wound.width; }
  // What one tile holds of an image.
  Tile grid() const { return is_wound() ? wound : tile; }
  int folds() const { return fold_y ? 2 : fold_x ? 1 : 0; }
};

struct PlanOptions {
  int64_t workspace_limit = kDefaultWorkspaceLimit;
  bool allow_tf32 = false;
  bool allow_matrix_cores = true;
  // For checks and measurements. Where the problem rules the choice out, the planner ignores it.
  std::optional<Algorithm> algorithm;
  std::optional<Variant> variant;
  Tile tile;
  int gemm_columns = 0;
  int slots = 0;
  int64_t splits = 0;
  int folds = -1;  // how many axes fold their phases, x first
};

// The cheapest plan under the cost model. No size of `problem` is zero.
Plan make_plan(const Problem& problem, const DeviceLimits& device, const PlanOptions& options);

// Hands out aligned sections of a workspace.
class Sections {
 public:
  int64_t add(int64_t bytes) {
    const int64_t offset = total_;
    total_ += round_up(bytes, kWorkspaceAlignment);
    return offset;
  }
  int64_t total() const { return total_; }

 private:
  int64_t total_ = 0;
};

}  // namespace convkit
