// The instructions in which the lanes of a wavefront meet. Each lane calls them for itself.
#pragma once

#include <cstdint>

namespace convkit::emulator {

void wavefront_barrier();
uint64_t ballot(bool condition);
uint64_t shuffle(uint64_t bits, int source_lane);

enum class MatrixShape { kMfma16x16x4, kMfma16x16x16, kWmmaRdna3, kWmmaRdna4 };
enum class MatrixType { kFloat32, kFloat16, kBFloat16 };

// One lane's registers.
struct MatrixOperands {
  MatrixType type;
  bool flushes_subnormals;  // of 16-bit operands
  const void* a;
  const void* b;
  void* sums;
};
void multiply_matrices(MatrixShape shape, MatrixOperands operands);

}  // namespace convkit::emulator
