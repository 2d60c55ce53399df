// The half-complex operators, through the dispatcher.
#pragma once

#include <ATen/ops/view_as_real.h>

#include "operators.h"

namespace convkit {

constexpr const char* kRepack = "half_complex_repack";
constexpr const char* kPack = "half_complex_pack";
constexpr const char* kUnpack = "half_complex_unpack";

using TensorPair = std::tuple<at::Tensor, at::Tensor>;

inline at::Tensor dispatch_repack(const at::Tensor& input) {
  static const auto handle = find_operator<decltype(dispatch_repack)>(kRepack);
  return handle.call(input);
}

inline at::Tensor dispatch_pack(const at::Tensor& first, const at::Tensor& second) {
  static const auto handle = find_operator<decltype(dispatch_pack)>(kPack);
  return handle.call(first, second);
}

inline TensorPair dispatch_unpack(const at::Tensor& input) {
  static const auto handle = find_operator<decltype(dispatch_unpack)>(kUnpack);
  return handle.call(input);
}

// complex32 [..., n] as float16 [..., 2n]. Anything else stays as it is, for the checks to judge.
inline at::Tensor as_real_pairs(const at::Tensor& tensor) {
  if (tensor.scalar_type() != at::kComplexHalf || tensor.dim() == 0) return tensor;
  // Whole complex values are transposed several times faster than their halves.
  return at::view_as_real(tensor.resolve_conj().contiguous()).flatten(-2);
}

}  // namespace convkit
