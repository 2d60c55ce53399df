// Reads and writes elements of any dtype, without the kernels' own conversions.
#pragma once

#include <cmath>

#include "core/half.h"

namespace convkit::emulator {

// A bfloat16 is the top half of a float.
constexpr int kBFloat16Shift = 16;

inline double load_element(DType dtype, const void* data, int64_t index) {
  switch (dtype) {
    case DType::kFloat16:
      return static_cast<float>(static_cast<const _Float16*>(data)[index]);
    case DType::kBFloat16:
      return same_bits<float>(uint32_t{static_cast<const uint16_t*>(data)[index]}
                              << kBFloat16Shift);
    case DType::kFloat32:
      return static_cast<const float*>(data)[index];
    case DType::kFloat64:
      break;
  }
  return static_cast<const double*>(data)[index];
}

// Of the largest power of two.
inline int largest_exponent(DType dtype) {
  constexpr int kExponents[] = {15, 127, 127, 1023};
  return kExponents[static_cast<int>(dtype)];
}

// Stores some value near `value`; load_element() tells which.
inline void store_element(DType dtype, void* data, int64_t index, double value) {
  const auto single = static_cast<float>(value);
  switch (dtype) {
    case DType::kFloat16:
      static_cast<_Float16*>(data)[index] = static_cast<_Float16>(single);
      return;
    case DType::kBFloat16:
      static_cast<uint16_t*>(data)[index] = same_bits<uint32_t>(single) >> kBFloat16Shift;
      return;
    case DType::kFloat32:
      static_cast<float*>(data)[index] = single;
      return;
    case DType::kFloat64:
      static_cast<double*>(data)[index] = value;
      return;
  }
}

}  // namespace convkit::emulator
