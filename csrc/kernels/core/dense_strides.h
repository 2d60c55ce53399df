#pragma once

#include <cstdint>
#include <utility>

namespace convkit {

// Gives out the strides of a tensor without gaps, from its innermost dimension on.
struct DenseStrides {
  int64_t elements = 1;

  // As in a Strided, a column keeps its stride, and any other dimension of one has none.
  int64_t of_columns(int64_t count) { return std::exchange(elements, elements * count); }
  int64_t of(int64_t count) {
    const int64_t stride = of_columns(count);
    return count == 1 ? 0 : stride;
  }
};

}  // namespace convkit
