// Powers of two, by which values are scaled into float16's range without rounding.
#pragma once

#include "gpu/device/platform.h"

namespace convkit::gpu {

constexpr int kFloatExponentBias = 127;
constexpr int kFloatFractionBits = 23;

// For the exponent of a normal number.
CONVKIT_DEVICE float power_of_two(int exponent) {
  return same_bits<float>((exponent + kFloatExponentBias) << kFloatFractionBits);
}

CONVKIT_DEVICE float scaled_by_power(float value, int exponent) { return ldexpf(value, exponent); }

// Rounded down, and such that its power of two and the inverse of that are normal numbers.
CONVKIT_DEVICE int exponent_in_range(float magnitude) {
  const auto field = static_cast<int>(same_bits<uint32_t>(magnitude) >> kFloatFractionBits);
  return clamped(field - kFloatExponentBias, 1 - kFloatExponentBias, kFloatExponentBias - 1);
}

}  // namespace convkit::gpu
