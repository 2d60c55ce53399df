// Derivatives of the convolutions. The sum of output * convolution(input, weight) is linear in all
// three tensors, and a Call is its gradient with respect to one of them. So the derivatives of a
// Call are Calls again, to any order.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include "call.h"
#include "derivatives.h"

namespace convkit {
namespace {

std::vector<int64_t> numbers_of(const Call& call) {
  const Settings& s = call.settings;
  return {static_cast<int64_t>(call.result),
          s.stride[0],
          s.stride[1],
          s.padding[0],
          s.padding[1],
          s.dilation[0],
          s.dilation[1],
          s.groups,
          s.channels_last ? 1 : 0};
}

Call call_of(const Saved& saved) {
  auto number = saved.numbers.begin();
  const auto next = [&] { return *number++; };
  return {static_cast<Role>(next()),
          saved.tensors[0],
          saved.tensors[1],
          std::nullopt,
          {},
          {{next(), next()}, {next(), next()}, {next(), next()}, next(), next() != 0}};
}

Tensors backward(const Tensors& gradients, const Saved& saved) {
  Tensors results(saved.needed.size());
  const at::Tensor& gradient = gradients[0];
  if (!gradient.defined()) return results;
  const Call call = call_of(saved);
  const auto with_respect_to = [&](Role role, const at::Tensor& operand, const at::Tensor& other) {
    Call derivative{role,
                    gradient,
                    other.is_complex() ? other.conj() : other,
                    std::nullopt,
                    plane_size(operand),
                    call.settings};
    if (derivative.first_role() != call.result) std::swap(derivative.first, derivative.second);
    return derivative.dispatch();
  };
  if (saved.needed[0]) results[0] = with_respect_to(call.first_role(), call.first, call.second);
  if (saved.needed[1]) results[1] = with_respect_to(call.second_role(), call.second, call.first);
  if (saved.needed[2])
    results[2] = gradient.dim() == kBatchedDims ? gradient.sum({0, 2, 3}) : gradient.sum({1, 2});
  return results;
}

at::Tensor result_tangent(const Call& call, const at::Tensor& result) {
  at::Tensor sum;
  const auto add = [&](const at::Tensor& term) { sum = sum.defined() ? sum.add(term) : term; };
  const auto add_product = [&](const at::Tensor& first, const at::Tensor& second) {
    add(Call{call.result, first, second, std::nullopt, call.size, call.settings}.dispatch());
  };
  if (tangent(call.first).defined()) add_product(tangent(call.first), primal(call.second));
  if (tangent(call.second).defined()) add_product(primal(call.first), tangent(call.second));
  if (call.has_bias() && tangent(*call.bias).defined()) {
    add(tangent(*call.bias).unsqueeze(-1).unsqueeze(-1).expand_symint(result.sym_sizes()));
  }
  return sum;
}

template <class Operator, class... Rest>
struct AutogradKernel {
  static at::Tensor run(c10::DispatchKeySet keys, const at::Tensor& first, const at::Tensor& second,
                        const OptionalTensor& bias, Rest... rest) {
    at::Tensor result;
    {
      const at::AutoDispatchBelowADInplaceOrView below;
      result = Convolution<Operator>::handle().redispatch(keys & c10::after_autograd_keyset, first,
                                                          second, bias, rest...);
    }
    const std::array inputs{first, second, bias.value_or(at::Tensor())};
    const bool has_tangents =
        tangent(first).defined() || tangent(second).defined() || tangent(inputs[2]).defined();
    const bool has_history = requires_history(inputs);
    if (!has_history && !has_tangents) return result;
    const Call call = Operator::check(first, second, bias, rest...);
    if (has_history)
      record_history("ConvkitConvolutionBackward", backward, inputs, result, numbers_of(call),
                     {first, second});
    if (has_tangents) set_tangent(result, result_tangent(call, result));
    return result;
  }
};

}  // namespace

TORCH_LIBRARY_IMPL(convkit, Autograd, library) { implement_convolutions<AutogradKernel>(library); }

}  // namespace convkit
