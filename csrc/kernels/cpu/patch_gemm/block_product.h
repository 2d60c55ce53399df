// The product of two blocks that lie in a thread's workspace.
#pragma once

#include "cpu/patch_gemm/algorithm.h"
#include "cpu/shared/simd.h"

namespace convkit::cpu::CONVKIT_ISA {

// A quarter of the registers is left for the operands.
constexpr int kProductRows = kRegisters / (kProductVectors + 1);
static_assert(kMostProductRows % kProductRows == 0);

// sums[row][column] is made of left(row, step) * right[step][column]. It reads and writes whole
// multiples of kProductRows rows, and whole vectors.
template <class Real>
struct BlockProduct {
  const Real* left;
  int64_t left_row;
  int64_t left_step;
  const Real* right;
  Real* sums;
  int64_t pitch;

  void run(int64_t rows, int64_t columns, int64_t steps, bool adds) const {
    for (int64_t column = 0; column < columns; column += kProductVectors * kLanes<Real>) {
      with_count<kProductVectors>(ceil_div(columns - column, kLanes<Real>), [&](auto vectors) {
        for (int64_t row = 0; row < rows; row += kProductRows)
          in_registers<decltype(vectors)::value>(row, column, steps, adds);
      });
    }
  }

 private:
  template <int kVectors>
  __attribute__((noinline)) void in_registers(int64_t first_row, int64_t first_column,
                                              int64_t steps, bool adds) const {
    Simd<Real> part[kProductRows][kVectors];
    const auto for_each_vector = [](const auto& body) CONVKIT_FLATTENED {
      static_for<kProductRows>([&](int row) CONVKIT_FLATTENED {
        static_for<kVectors>([&](int vector) CONVKIT_FLATTENED { body(row, vector); });
      });
    };
    for_each_vector([&](int row, int vector)
                        CONVKIT_FLATTENED { part[row][vector] = Simd<Real>{}; });
    const Real* factors = left + first_row * left_row;
    const Real* values = right + first_column;
#pragma GCC unroll 2
    for (int64_t step = 0; step < steps; ++step, factors += left_step, values += pitch) {
      for_each_vector([&](int row, int vector) CONVKIT_FLATTENED {
        part[row][vector] += factors[row * left_row] * load<Real>(values + vector * kLanes<Real>);
      });
    }
    Real* const corner = sums + first_row * pitch + first_column;
    const int64_t spacing = pitch;  // A store could change the member, for all the compiler knows.
    for_each_vector([&](int row, int vector) CONVKIT_FLATTENED {
      Real* const at = corner + row * spacing + vector * kLanes<Real>;
      store(at, adds ? load<Real>(at) + part[row][vector] : part[row][vector]);
    });
  }
};

}  // namespace convkit::cpu::CONVKIT_ISA
