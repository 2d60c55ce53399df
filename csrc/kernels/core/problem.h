// One convolution, as every kernel and the planner see it.
#pragma once

#include <cstring>

#include "core/boundary.h"
#include "core/constants.h"

namespace convkit {

enum class DType : int { kFloat16, kBFloat16, kFloat32, kFloat64 };

CONVKIT_INLINE constexpr int element_bytes(DType dtype) {
  return dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
}

constexpr int kComplexParts = 2;

// The elements that a GPU thread moves as one.
CONVKIT_INLINE constexpr int packet_size(DType dtype) {
  return kVectorBytes / element_bytes(dtype);
}

// The type in which sums and spectra of `dtype` data are computed.
CONVKIT_INLINE constexpr DType arithmetic_type(DType dtype) {
  return dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// Output o meets input o * stride + k * dilation - padding through tap k. The output size is
// given, not derived, which covers uneven padding and a transposed layer's output padding.
struct Axis {
  int64_t input;
  int64_t kernel;
  int64_t output;
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  CONVKIT_INLINE constexpr int64_t reach() const { return dilation * (kernel - 1) + 1; }

  // What the windows span of the input and its padding.
  CONVKIT_INLINE constexpr int64_t extent() const { return (output - 1) * stride + reach(); }

  // Whether each output is made of the input at its own place alone.
  CONVKIT_INLINE constexpr bool is_pointwise() const {
    return kernel == 1 && padding == 0 && input == output && (stride == 1 || input == 1);
  }
  CONVKIT_INLINE constexpr bool is_absent() const { return input == 1 && is_pointwise(); }
};

// That of a dimension which the tensors lack: the depth of an image, and the height of a line.
constexpr Axis kAbsentAxis{/*input=*/1,  /*kernel=*/1,  /*output=*/1,
                           /*stride=*/1, /*padding=*/0, /*dilation=*/1};

struct Geometry {
  int64_t batch;
  int64_t groups;
  int64_t inputs;   // channels of one group
  int64_t outputs;  // channels of one group
  Axis y;
  Axis x;
  Axis z = kAbsentAxis;

  // Pairs of an input and an output channel.
  CONVKIT_INLINE int64_t filters() const { return groups * outputs * inputs; }
  CONVKIT_INLINE int64_t taps() const { return z.kernel * y.kernel * x.kernel; }
  CONVKIT_INLINE bool is_volume() const { return !z.is_absent(); }

  bool operator==(const Geometry& other) const {
    static_assert(std::has_unique_object_representations_v<Geometry>);
    return std::memcmp(this, &other, sizeof other) == 0;
  }
};

// A convolution ties three tensors together, and any two give the third: the output, the input's
// gradient (which is also a transposed convolution) or the weight's gradient.
enum class Role : int { kOutput, kInput, kWeight };

// Strides count elements. That of a dimension of one is zero, but for a column's.
struct Strided {
  void* data;
  int64_t outer;
  int64_t channel;
  int64_t row;
  int64_t column;
  int64_t slice = 0;

  CONVKIT_INLINE bool channels_last() const { return channel == 1 && column != 1; }
};

// Whether every `width`-th channel of each pixel starts an aligned vector of them.
inline bool has_channel_vectors(const Strided& tensor, DType dtype, int width) {
  const auto first =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) / element_bytes(dtype));
  return tensor.channel == 1 && (first | tensor.outer | tensor.row | tensor.column) % width == 0;
}

// The address `elements` further on. Null, as in a problem without data, stays null.
template <class Void>
CONVKIT_INLINE Void* advanced(Void* data, int64_t elements, DType dtype) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
  return data == nullptr ? nullptr : static_cast<Byte*>(data) + elements * element_bytes(dtype);
}

struct Problem {
  Role result;
  DType dtype;
  Geometry geometry;
  Strided input;
  Strided weight;
  Strided output;
  const void* bias;  // contiguous, one value for each channel of the result; may be null
  // A float32 weight beside 16-bit images. No bool, as a plan's key has no padding.
  int16_t has_wide_weight = 0;
  // A group's two inputs, and its two outputs, are the parts of complex values, and lie side by
  // side: an image's `channel` leads from group to group. Each tap is the matrix of a complex
  // number. Of its gradient, only the difference of the diagonal and the sum of the rest count.
  int16_t is_complex = 0;
  // What the input's padding holds. Few algorithms take any but zeros (Traits::follows).
  Boundary boundary = Boundary::kZeros;

  CONVKIT_INLINE DType weight_dtype() const {
    return has_wide_weight != 0 ? DType::kFloat32 : dtype;
  }

  // All that a plan may depend on.
  Problem without_data() const {
    Problem bare = *this;
    bare.input.data = bare.weight.data = bare.output.data = nullptr;
    bare.bias = nullptr;
    return bare;
  }

  // The rest describes a problem whose result is the input or the output, whichever it is.
  CONVKIT_INLINE bool transposed() const { return result == Role::kInput; }
  CONVKIT_INLINE const Strided& source() const { return transposed() ? output : input; }
  CONVKIT_INLINE const Strided& target() const { return transposed() ? input : output; }
  CONVKIT_INLINE int64_t sources() const {
    return transposed() ? geometry.outputs : geometry.inputs;
  }
  CONVKIT_INLINE int64_t targets() const {
    return transposed() ? geometry.inputs : geometry.outputs;
  }
  CONVKIT_INLINE int64_t source_size(const Axis& axis) const {
    return transposed() ? axis.output : axis.input;
  }
  CONVKIT_INLINE int64_t target_size(const Axis& axis) const {
    return transposed() ? axis.input : axis.output;
  }
  CONVKIT_INLINE int64_t weight_source_stride() const {
    return transposed() ? weight.outer : weight.channel;
  }
  CONVKIT_INLINE int64_t weight_target_stride() const {
    return transposed() ? weight.channel : weight.outer;
  }
  CONVKIT_INLINE int64_t weight_group_stride() const { return weight.outer * geometry.outputs; }
};

}  // namespace convkit
