// A sum that stays accurate over very many equal terms, for the gradient of a bias.
#pragma once

#include "operators.h"

namespace convkit {

constexpr const char* kLongSum = "_long_sum";

// input.sum(dims), through the dispatcher. `dims` ascend from zero or more.
inline at::Tensor long_sum(const at::Tensor& input, at::IntArrayRef dims) {
  static const auto handle = find_operator<decltype(long_sum)>(kLongSum);
  return handle.call(input, dims);
}

}  // namespace convkit
