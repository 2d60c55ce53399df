// What tells one call of PyTorch's convolutions from another, for routing.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace convkit::routing {

enum class Choose : int64_t { kOff, kMeasure, kModel, kAlways };

// Bits of a tensor's layout.
constexpr int64_t kChannelsLast = 1;
constexpr int64_t kNotDense = 2;

// Bits for PyTorch's switches that change either side's speed.
constexpr int64_t kTf32 = 1;
constexpr int64_t kAutotuned = 2;
constexpr int64_t kWithoutLibrary = 4;  // cuDNN, MIOpen or oneDNN is off

// In a layer's terms: the input of a transposed one is the smaller tensor. Unused axes are zero.
struct Signature {
  using PerAxis = std::array<int64_t, 3>;
  static constexpr size_t kNumbers = 34;
  using Numbers = std::array<int64_t, kNumbers>;

  int64_t role;
  int64_t input_channels;
  int64_t output_channels;
  int64_t groups;
  PerAxis kernel;
  PerAxis stride;
  PerAxis padding;
  PerAxis dilation;
  PerAxis output_padding;
  int64_t transposed;
  int64_t has_bias;
  int64_t dtype;
  int64_t input_layout;
  int64_t weight_layout;
  int64_t gradient_layout;
  int64_t switches;
  int64_t device;  // a hash of its name, so that like cards share their decisions
  int64_t processors;
  int64_t rank;
  Choose choose;
  // The batch, and then the input's axes. Last, so that the calls of one layer sort together.
  std::array<int64_t, 4> sizes;

  bool operator<(const Signature& other) const {
    return std::memcmp(this, &other, sizeof(Signature)) < 0;
  }
  bool has_layer_of(const Signature& other) const {
    return std::memcmp(this, &other, sizeof(Signature) - sizeof(sizes)) == 0;
  }

  Numbers numbers() const {
    Numbers all;
    std::memcpy(all.data(), this, sizeof(Signature));
    return all;
  }
  static Signature from_numbers(const Numbers& all) {
    Signature signature;
    std::memcpy(&signature, all.data(), sizeof(Signature));
    return signature;
  }
};
static_assert(sizeof(Signature) == sizeof(Signature::Numbers));

}  // namespace convkit::routing
