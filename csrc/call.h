// The one checked form that every convolution operator takes, on every device.
#pragma once

#include <array>
#include <optional>

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "common/problem.h"

namespace convkit {

using Pair = std::array<int64_t, 2>;
using SymPair = std::array<c10::SymInt, 2>;

// What a convolution shares with its derivatives.
struct Settings {
  Pair stride;
  Pair padding;  // before the first row and column
  Pair dilation;
  int64_t groups;
  bool channels_last;  // the memory format of results
};

// Computes the tensor in the role `result` from the other two. Images may lack the batch dimension.
struct Call {
  Role result;
  at::Tensor first;   // the input; for an input, the output
  at::Tensor second;  // the weight; for a weight, the output
  std::optional<at::Tensor> bias;
  SymPair size;  // the result's last two dimensions
  Settings settings;

  Role first_role() const { return result == Role::kInput ? Role::kOutput : Role::kInput; }
  Role second_role() const { return result == Role::kWeight ? Role::kOutput : Role::kWeight; }
  bool has_bias() const { return bias.has_value() && bias->defined(); }

  c10::SymDimVector result_shape() const;

  // Runs it through the dispatcher, as convkit::_convolve.
  at::Tensor dispatch() const;
};

// Dimensions counted from the end, which serves with and without a batch.
constexpr int64_t kChannelDim = -3;
constexpr int64_t kBatchedDims = 4;

inline SymPair plane_size(const at::Tensor& tensor) {
  return {tensor.sym_size(-2), tensor.sym_size(-1)};
}

using OptionalTensor = std::optional<at::Tensor>;

// Each operator has a name and check(), which takes the operator's arguments.
struct FftConv2d {
  static constexpr const char* kName = "fft_conv2d";
  static Call check(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                    c10::SymInt groups);
};

struct FftConv2dPadding {
  static constexpr const char* kName = "fft_conv2d.padding";
  static Call check(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    at::IntArrayRef stride, std::string_view padding, at::IntArrayRef dilation,
                    c10::SymInt groups);
};

struct ConvTranspose2d {
  static constexpr const char* kName = "conv_transpose2d";
  static Call check(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef output_padding,
                    c10::SymInt groups, at::IntArrayRef dilation);
};

struct Convolve {
  static constexpr const char* kName = "_convolve";
  static Call check(const at::Tensor& first, const at::Tensor& second, const OptionalTensor& bias,
                    int64_t result, c10::SymIntArrayRef size, at::IntArrayRef stride,
                    at::IntArrayRef padding, at::IntArrayRef dilation, int64_t groups,
                    bool channels_last);
};

template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(std::string_view name) {
  const size_t dot = name.find('.');
  const std::string overload(dot == std::string_view::npos ? "" : name.substr(dot + 1));
  const std::string qualified = "convkit::" + std::string(name.substr(0, dot));
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(qualified.c_str(), overload.c_str())
      .template typed<Signature>();
}

// Registers Kernel<Operator, Rest...>::run for an operator, where Rest are its arguments after
// the three tensors.
template <class Operator, class Check = decltype(&Operator::check)>
struct Convolution;

template <class Operator, class... Rest>
struct Convolution<Operator,
                   Call (*)(const at::Tensor&, const at::Tensor&, const OptionalTensor&, Rest...)> {
  static const auto& handle() {
    static const auto found = find_operator<at::Tensor(
        const at::Tensor&, const at::Tensor&, const OptionalTensor&, Rest...)>(Operator::kName);
    return found;
  }

  template <template <class, class...> class Kernel, class Library>
  static void implement(Library& library) {
    using Typed = Kernel<Operator, Rest...>;
    library.impl(Operator::kName, TORCH_FN(Typed::run));
  }
};

template <template <class, class...> class Kernel, class Library>
void implement_public_convolutions(Library& library) {
  Convolution<FftConv2d>::implement<Kernel>(library);
  Convolution<FftConv2dPadding>::implement<Kernel>(library);
  Convolution<ConvTranspose2d>::implement<Kernel>(library);
}

template <template <class, class...> class Kernel, class Library>
void implement_convolutions(Library& library) {
  implement_public_convolutions<Kernel>(library);
  Convolution<Convolve>::implement<Kernel>(library);
}

}  // namespace convkit
