// The one checked form that every convolution operator takes, at any rank and on every device.
#pragma once

#include <array>

#include "core/problem.h"
#include "operators.h"

namespace convkit {

// The rank of a convolution is the count of axes along which it slides.
constexpr int64_t kMaxRank = 3;

// A number for each axis, which may be symbolic.
using Axes = c10::SmallVector<c10::SymInt, kMaxRank>;

// What a convolution shares with its derivatives.
struct Settings {
  Axes stride;
  Axes padding;  // before the first sample
  Axes dilation;
  c10::SymInt groups;
  bool channels_last;  // the memory format of results
  Boundary boundary = Boundary::kZeros;
  // A float32 weight beside 16-bit images, which no operator takes: only run_convolution().
  bool has_wide_weight = false;
  // Not if the channels that it mixes are only the parts of complex numbers.
  bool allows_tf32 = true;
  // As Problem::is_complex, with views of the real parts as images: only for convolve_into().
  bool is_complex = false;
};

// Computes the tensor in the role `result` from the other two. Images may lack the batch dimension.
struct Call {
  Role result;
  at::Tensor first;   // the input; for an input, the output
  at::Tensor second;  // the weight; for a weight, the output
  OptionalTensor bias;
  Axes size;  // of the result
  Settings settings;

  Role first_role() const { return result == Role::kInput ? Role::kOutput : Role::kInput; }
  Role second_role() const { return result == Role::kWeight ? Role::kOutput : Role::kWeight; }
  bool has_bias() const { return bias.has_value() && bias->defined(); }

  int64_t rank() const { return static_cast<int64_t>(settings.stride.size()); }

  // Dimensions counted from the end, which serves with and without a batch.
  int64_t channel_dim() const { return -rank() - 1; }
  int64_t outer_dim() const { return -rank() - 2; }
  bool is_batched(const at::Tensor& image) const { return image.dim() == -outer_dim(); }

  Axes axes_of(const at::Tensor& tensor) const {
    const c10::SymIntArrayRef shape = tensor.sym_sizes();
    return {shape.end() - rank(), shape.end()};
  }

  c10::SymDimVector result_shape() const;

  // What errors call `second`; `first` is always the input.
  const char* second_name() const { return result == Role::kWeight ? "output gradient" : "weight"; }

  // What gives the gradient of the operand in `role`, from that of the result.
  Call derivative(Role role, const at::Tensor& gradient) const;

  // Runs it through the dispatcher, as convkit::_convolve.
  at::Tensor dispatch() const;

  // Raises what that would.
  void check() const;
};

// A public convolution, as its checks know it.
struct Function {
  const char* name;
  int64_t rank;
};

using SymInts = c10::SymIntArrayRef;

Call check_convolution(Function function, const at::Tensor& input, const at::Tensor& weight,
                       const OptionalTensor& bias, SymInts stride, SymInts padding,
                       SymInts dilation, const c10::SymInt& groups);
Call check_convolution(Function function, const at::Tensor& input, const at::Tensor& weight,
                       const OptionalTensor& bias, SymInts stride, std::string_view padding,
                       SymInts dilation, const c10::SymInt& groups);
// `pads` and `padding_mode` are as for F.pad.
Call check_padded(Function function, const at::Tensor& input, const at::Tensor& weight,
                  const OptionalTensor& bias, SymInts stride, SymInts pads, SymInts dilation,
                  const c10::SymInt& groups, std::string_view padding_mode);
Call check_transposed(Function function, const at::Tensor& input, const at::Tensor& weight,
                      const OptionalTensor& bias, SymInts stride, SymInts padding,
                      SymInts output_padding, const c10::SymInt& groups, SymInts dilation);

// Each operator has a name, an overload's name, and check(), which takes the operator's arguments.
template <int64_t kRank, class Padding>
struct FftConv {
  static constexpr const char* kName =
      std::array{"fft_conv1d", "fft_conv2d", "fft_conv3d"}[kRank - 1];
  static constexpr const char* kOverload = std::is_same_v<Padding, SymInts> ? "" : "padding";
  static Call check(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    SymInts stride, Padding padding, SymInts dilation, c10::SymInt groups) {
    return check_convolution({kName, kRank}, input, weight, bias, stride, padding, dilation,
                             groups);
  }
};

// A layer with a padding_mode.
template <int64_t kRank>
struct PaddedConv {
  static constexpr const char* kName =
      std::array{"_padded_conv1d", "_padded_conv2d", "_padded_conv3d"}[kRank - 1];
  static constexpr const char* kOverload = "";
  static Call check(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    SymInts stride, SymInts pads, SymInts dilation, c10::SymInt groups,
                    std::string_view padding_mode) {
    return check_padded({FftConv<kRank, SymInts>::kName, kRank}, input, weight, bias, stride, pads,
                        dilation, groups, padding_mode);
  }
};

template <int64_t kRank>
struct ConvTranspose {
  static constexpr const char* kName =
      std::array{"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}[kRank - 1];
  static constexpr const char* kOverload = "";
  static Call check(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    SymInts stride, SymInts padding, SymInts output_padding, c10::SymInt groups,
                    SymInts dilation) {
    return check_transposed({kName, kRank}, input, weight, bias, stride, padding, output_padding,
                            groups, dilation);
  }
};

// Its rank is the length of `size`.
struct Convolve {
  static constexpr const char* kName = "_convolve";
  static constexpr const char* kOverload = "";
  static Call check(const at::Tensor& first, const at::Tensor& second, const OptionalTensor& bias,
                    int64_t result, SymInts size, SymInts stride, SymInts padding, SymInts dilation,
                    c10::SymInt groups, bool channels_last, int64_t boundary);
};

template <class Operator, class Check = decltype(&Operator::check)>
struct Convolution;

// Rest are the operator's arguments after the three tensors.
template <class Operator, class... Rest>
struct Convolution<Operator,
                   Call (*)(const at::Tensor&, const at::Tensor&, const OptionalTensor&, Rest...)> {
  static std::string full_name() {
    const std::string overload = Operator::kOverload;
    return Operator::kName + (overload.empty() ? "" : "." + overload);
  }

  static const auto& handle() {
    static const auto found = find_operator<at::Tensor(
        const at::Tensor&, const at::Tensor&, const OptionalTensor&, Rest...)>(full_name());
    return found;
  }

  // Registers Kernel<Operator, Rest...>::run.
  template <template <class, class...> class Kernel, class Library>
  static void implement(Library& library, const std::string& name = full_name()) {
    using Typed = Kernel<Operator, Rest...>;
    library.impl(name.c_str(), TORCH_FN(Typed::run));
  }
};

template <int64_t kRank = kMaxRank, class Visitor>
void for_each_layer_operator(const Visitor& visit) {
  visit(FftConv<kRank, SymInts>{});
  visit(FftConv<kRank, std::string_view>{});
  visit(PaddedConv<kRank>{});
  visit(ConvTranspose<kRank>{});
  if constexpr (kRank > 1) for_each_layer_operator<kRank - 1>(visit);
}

template <template <class, class...> class Kernel, class Library>
void implement_layer_operators(Library& library) {
  for_each_layer_operator(
      [&](auto op) { Convolution<decltype(op)>::template implement<Kernel>(library); });
}

template <template <class, class...> class Kernel, class Library>
void implement_convolutions(Library& library) {
  implement_layer_operators<Kernel>(library);
  Convolution<Convolve>::implement<Kernel>(library);
}

}  // namespace convkit
