// The shapes of the matrix products on a GPU, for the planner and the launchers.
#pragma once

#include "plan/algorithm.h"

namespace convkit::gpu {

// The part of a matrix product that one workgroup computes.
struct GemmShape {
  int columns = 0;
  int stages = 0;  // operand tiles in shared memory at a time
  bool matrix_cores = false;

  Choices choices() const { return {{"gemm_columns", columns}, {"matrix_cores", matrix_cores}}; }
};

// A workgroup steps through the depth of a product eight 16-byte packets at a time.
constexpr int kPacketsPerStep = 8;
constexpr int kStepBytes = kPacketsPerStep * kVectorBytes;

constexpr int kGemmRows = 128;
constexpr int kGemmThreadsPerRow = 2;
constexpr int kGemmThreads = kGemmRows * kGemmThreadsPerRow;
using MatrixCoreColumns = std::integer_sequence<int, 16, 64, 128>;
using FmaColumns = std::integer_sequence<int, 16, 64>;

// How many workgroups a processor's registers hold. Plain FMA keeps two values for each sum.
CONVKIT_INLINE constexpr int gemm_workgroups(int columns, bool matrix_cores) {
  return columns > (matrix_cores ? 64 : 16) ? 2 : 3;
}

// Workgroups look up where their packets lie in a table, which they fill this many steps at a time.
constexpr int kStepsPerWindow = 8;
constexpr int kWindowPackets = kStepsPerWindow * kPacketsPerStep;
constexpr int kPlaceBytes = 16;

// Shared memory holds the operand stages, later the finished tile. Tables follow: the rows and the
// columns, then two windows for each of two operands, or the rows in another tensor.
CONVKIT_INLINE constexpr int gemm_tile_bytes(const GemmShape& shape, int result_element_bytes) {
  return larger(shape.stages * (kGemmRows + shape.columns) * kStepBytes,
                kGemmRows * (shape.columns * result_element_bytes + kVectorBytes));
}
constexpr int gemm_shared_bytes(const GemmShape& shape, int result_element_bytes) {
  static_assert(2 * kWindowPackets == kGemmRows);
  return gemm_tile_bytes(shape, result_element_bytes) +
         (3 * kGemmRows + shape.columns) * kPlaceBytes;
}

}  // namespace convkit::gpu
