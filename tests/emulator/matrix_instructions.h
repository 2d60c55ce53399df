// Models of the matrix instructions, c += a * b over the registers of a whole wavefront.
//
// The layouts come from the vendors' documents and share nothing with the kernels' fragment code,
// so that a mistake there cannot cancel out here. Registers are indexed [lane][element], elements
// in register order, low half first, already rounded to the operand type and widened to float.
// Sums run in float in order of k; the hardware's own order and rounding are not modelled.

#pragma once

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace convkit::emulator {

// Where a wavefront keeps one entry of a matrix.
struct RegisterSlot {
  int lane;
  int element;
};

// A layout gives the slots of A[row][k], B[k][column] and C[row][column].
template <typename Layout, std::size_t kElementsA, std::size_t kElementsB, std::size_t kElementsC>
void multiply_accumulate(const float (*a)[kElementsA], const float (*b)[kElementsB],
                         float (*c)[kElementsC]) {
  float right[Layout::kDepth][Layout::kColumns];
  for (int k = 0; k < Layout::kDepth; ++k) {
    for (int column = 0; column < Layout::kColumns; ++column) {
      const RegisterSlot in_b = Layout::slot_b(k, column);
      right[k][column] = b[in_b.lane][in_b.element];
    }
  }
  for (int row = 0; row < Layout::kRows; ++row) {
    const auto result = [&](int column) -> float& {
      const RegisterSlot in_c = Layout::slot_c(row, column);
      return c[in_c.lane][in_c.element];
    };
    float sums[Layout::kColumns];
    for (int column = 0; column < Layout::kColumns; ++column) sums[column] = result(column);
    for (int k = 0; k < Layout::kDepth; ++k) {
      const RegisterSlot in_a = Layout::slot_a(row, k);
      for (int column = 0; column < Layout::kColumns; ++column)
        sums[column] += a[in_a.lane][in_a.element] * right[k][column];
    }
    for (int column = 0; column < Layout::kColumns; ++column) result(column) = sums[column];
  }
}

// CDNA's single-block 16x16 shapes. Source: the gfx9 lane and register formulas of the AMD Matrix
// Instruction Calculator (github.com/ROCm/amd_matrix_instruction_calculator).
template <int kProducts>
struct Mfma16x16 {
  static constexpr int kRows = 16, kColumns = 16, kDepth = kProducts;
  static constexpr int kLanes = 64, kOperands = kRows * kDepth / kLanes, kResults = 4;

  static constexpr RegisterSlot slot_a(int row, int k) {
    return {16 * (k / kOperands) + row, k % kOperands};
  }
  static constexpr RegisterSlot slot_b(int k, int column) { return slot_a(column, k); }
  static constexpr RegisterSlot slot_c(int row, int column) {
    return {16 * (row / 4) + column, row % 4};
  }

  static void execute(const float (*a)[kOperands], const float (*b)[kOperands],
                      float (*c)[kResults]) {
    multiply_accumulate<Mfma16x16>(a, b, c);
  }
};

// v_mfma_f32_16x16x16_f16 and its bfloat16 twin, on gfx90a and gfx942.
struct Mfma16x16x16 : Mfma16x16<16> {};

// v_mfma_f32_16x16x4_f32.
struct Mfma16x16x4 : Mfma16x16<4> {};

// v_wmma_f32_16x16x16_f16 and _bf16 on gfx11, wave32. Source: the calculator's gfx11 mapping, which
// keeps every entry of A and B in both half-waves.
struct WmmaRdna3 {
  static constexpr int kRows = 16, kColumns = 16, kDepth = 16;
  static constexpr int kLanes = 32, kOperands = 16, kResults = 8;

  static constexpr RegisterSlot slot_a(int row, int k) { return {row, k}; }
  static constexpr RegisterSlot slot_b(int k, int column) { return {column, k}; }
  static constexpr RegisterSlot slot_c(int row, int column) {
    return {16 * (row % 2) + column, row / 2};
  }

  static void execute(const float (*a)[kOperands], const float (*b)[kOperands],
                      float (*c)[kResults]) {
    require_equal_half_waves('A', a);
    require_equal_half_waves('B', b);
    multiply_accumulate<WmmaRdna3>(a, b, c);
  }

 private:
  // Compares bits, so that a NaN equals its copy.
  static void require_equal_half_waves(char matrix, const float (*operand)[kOperands]) {
    for (int lane = 0; lane < kLanes / 2; ++lane) {
      const int twin = lane + kLanes / 2;
      if (std::memcmp(operand[lane], operand[twin], sizeof(operand[lane])) != 0) {
        std::fprintf(stderr, "RDNA3 WMMA: lanes %d and %d must hold the same entries of %c\n", lane,
                     twin, matrix);
        std::abort();
      }
    }
  }
};

// v_wmma_f32_16x16x16_f16 and _bf16 on gfx1200 and gfx1201, wave32. Source: the RDNA4 ISA guide,
// section 7.12.2. Bit 2 of k picks the half-wave, so lanes 0 to 15 hold k = 0..3 and 8..11.
struct WmmaRdna4 {
  static constexpr int kRows = 16, kColumns = 16, kDepth = 16;
  static constexpr int kLanes = 32, kOperands = 8, kResults = 8;

  static constexpr RegisterSlot slot_a(int row, int k) {
    return {16 * (k / 4 % 2) + row, 4 * (k / 8) + k % 4};
  }
  static constexpr RegisterSlot slot_b(int k, int column) { return slot_a(column, k); }
  static constexpr RegisterSlot slot_c(int row, int column) {
    return {16 * (row / 8) + column, row % 8};
  }

  static void execute(const float (*a)[kOperands], const float (*b)[kOperands],
                      float (*c)[kResults]) {
    multiply_accumulate<WmmaRdna4>(a, b, c);
  }
};

// mma.sync.m16n8k16.row.col on float16 or bfloat16. Source: NVIDIA's PTX ISA, "Matrix Fragments for
// mma.m16n8k16 with floating point type".
struct MmaSync16x8x16 {
  static constexpr int kRows = 16, kColumns = 8, kDepth = 16;
  static constexpr int kLanes = 32, kOperandsA = 8, kOperandsB = 4, kResults = 4;

  static constexpr RegisterSlot slot_a(int row, int k) {
    return {4 * (row % 8) + k % 8 / 2, 4 * (k / 8) + 2 * (row / 8) + k % 2};
  }
  static constexpr RegisterSlot slot_b(int k, int column) {
    return {4 * column + k % 8 / 2, 2 * (k / 8) + k % 2};
  }
  static constexpr RegisterSlot slot_c(int row, int column) {
    return {4 * (row % 8) + column / 2, 2 * (row / 8) + column % 2};
  }

  static void execute(const float (*a)[kOperandsA], const float (*b)[kOperandsB],
                      float (*c)[kResults]) {
    multiply_accumulate<MmaSync16x8x16>(a, b, c);
  }
};

// mma.sync.m16n8k8.row.col on TF32. Source: the PTX ISA, "Matrix Fragments for mma.m16n8k8".
struct MmaSync16x8x8 {
  static constexpr int kRows = 16, kColumns = 8, kDepth = 8;
  static constexpr int kLanes = 32, kOperandsA = 4, kOperandsB = 2, kResults = 4;

  static constexpr RegisterSlot slot_a(int row, int k) {
    return {4 * (row % 8) + k % 4, 2 * (k / 4) + row / 8};
  }
  static constexpr RegisterSlot slot_b(int k, int column) { return {4 * column + k % 4, k / 4}; }
  static constexpr RegisterSlot slot_c(int row, int column) {
    return MmaSync16x8x16::slot_c(row, column);
  }

  static void execute(const float (*a)[kOperandsA], const float (*b)[kOperandsB],
                      float (*c)[kResults]) {
    multiply_accumulate<MmaSync16x8x8>(a, b, c);
  }
};

}  // namespace convkit::emulator
