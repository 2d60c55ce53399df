// The shapes of the kernels that keep a small square filter in registers.
#pragma once

#include "core/problem.h"

namespace convkit::gpu {

using StencilSides = std::integer_sequence<int, 3, 5, 7>;
constexpr int kStencilColumns = 4;  // of a thread
constexpr int kStencilThreads = 128;

// Whether a stencil's columns are whole vectors in both images, if those are aligned.
inline bool has_column_groups(const Problem& problem) {
  const Axis& x = problem.geometry.x;
  const auto is_grouped = [](const Strided& tensor) {
    return tensor.column == 1 &&
           (tensor.outer | tensor.channel | tensor.slice | tensor.row) % kStencilColumns == 0;
  };
  return x.padding == x.kernel / 2 && (x.input | x.output) % kStencilColumns == 0 &&
         is_grouped(problem.input) && is_grouped(problem.output);
}

// Whether they are.
inline bool has_aligned_column_groups(const Problem& problem) {
  const auto starts_a_group = [&](const Strided& tensor) {
    const int bytes = kStencilColumns * element_bytes(problem.dtype);
    return reinterpret_cast<uintptr_t>(tensor.data) % bytes == 0;
  };
  return has_column_groups(problem) && starts_a_group(problem.input) &&
         starts_a_group(problem.output);
}

}  // namespace convkit::gpu
