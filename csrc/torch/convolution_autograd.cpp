// Derivatives of the convolutions. The sum of output * convolution(input, weight) is linear in all
// three tensors, and a Call is its gradient with respect to one of them. So the derivatives of a
// Call are Calls again, to any order.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include "call.h"
#include "derivatives.h"
#include "gradient_pair.h"
#include "long_sum.h"
#include "storage.h"

namespace convkit {
namespace {

constexpr const char* kBackward = "ConvkitConvolutionBackward";

Tensors backward(const Tensors& gradients, const Saved& saved);

// The groups, three settings for each axis, and the shapes of two batched operands.
constexpr size_t kMostSizes = 1 + 3 * kMaxRank + 2 * (kMaxRank + 2);

void record(const Call& call, at::TensorList inputs, const at::Tensor& result) {
  const Settings& s = call.settings;
  c10::SmallVector<c10::SymInt, kMostSizes> sizes{s.groups};
  for (const SymInts part : {SymInts(s.stride), SymInts(s.padding), SymInts(s.dilation),
                             call.first.sym_sizes(), call.second.sym_sizes()})
    sizes.append(part.begin(), part.end());
  record_history(kBackward, backward, inputs, result,
                 {static_cast<int64_t>(call.result), s.channels_last ? 1 : 0,
                  static_cast<int64_t>(s.boundary), call.rank(), call.first.dim()},
                 sizes, inputs.slice(0, 2));
}

// The call that record() saved, without its bias and size.
Call restore(const Saved& saved) {
  const int64_t* number = saved.numbers.begin();
  const auto role = static_cast<Role>(*number++);
  const bool channels_last = *number++ != 0;
  const auto boundary = static_cast<Boundary>(*number++);
  const int64_t rank = *number++;
  const int64_t first_dims = *number++;
  const SymInts sizes = saved.sizes.slice(1);
  const auto setting = [&](int64_t index) { return Axes(sizes.slice(index * rank, rank)); };
  Call call{role,
            saved.tensors[0],
            saved.tensors[1],
            std::nullopt,
            {},
            {setting(0), setting(1), setting(2), saved.sizes.front(), channels_last, boundary}};
  const SymInts shapes = sizes.slice(3 * rank);
  require_same_size(kBackward, "input", call.first, shapes.slice(0, first_dims));
  require_same_size(kBackward, call.second_name(), call.second, shapes.slice(first_dims));
  return call;
}

at::Tensor bias_gradient(const Call& call, const at::Tensor& gradient) {
  at::DimVector dims;
  for (int64_t dim = 0; dim < gradient.dim(); ++dim) {
    if (dim != gradient.dim() + call.channel_dim()) dims.push_back(dim);
  }
  return long_sum(gradient, dims);
}

// Only a layer's, and only where nothing needs the dispatcher, as a lazy conjugate does.
bool can_pair_gradients(const Call& call, const at::Tensor& gradient) {
  const std::array tensors{call.first, call.second, gradient};
  const auto has_tangent = [](const at::Tensor& tensor) { return tangent(tensor).defined(); };
  return call.result != Role::kWeight && !gradient.is_complex() &&
         goes_straight_to_kernels(tensors) && !requires_history(tensors) &&
         std::none_of(tensors.begin(), tensors.end(), has_tangent);
}

Tensors backward(const Tensors& gradients, const Saved& saved) {
  Tensors results(saved.needed.size());
  const at::Tensor& gradient = gradients[0];
  if (!gradient.defined()) return results;
  const Call call = restore(saved);
  require_storage(kBackward, "the gradient", gradient);
  if (saved.needed[0]) require_storage(kBackward, call.second_name(), call.second);
  if (saved.needed[1]) require_storage(kBackward, "input", call.first);
  const auto derivative = [&](Role role) { return call.derivative(role, gradient); };
  if (saved.needed[0] && saved.needed[1] && can_pair_gradients(call, gradient)) {
    const at::AutoDispatchBelowADInplaceOrView below;
    const Call image = derivative(call.first_role());
    const Call weight = derivative(Role::kWeight);
    image.check();
    weight.check();
    std::tie(results[0], results[1]) = run_gradients(Convolve::kName, {image}, {weight});
  } else {
    if (saved.needed[0]) results[0] = derivative(call.first_role()).dispatch();
    if (saved.needed[1]) results[1] = derivative(call.second_role()).dispatch();
  }
  if (saved.needed[2]) results[2] = bias_gradient(call, gradient);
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
  if (!call.has_bias() || !tangent(*call.bias).defined()) return sum;
  at::Tensor shift = tangent(*call.bias);
  require_storage("forward mode", "the tangent of bias", shift);
  for (int64_t axis = 0; axis < call.rank(); ++axis) shift = shift.unsqueeze(-1);
  shift = shift.expand_symint(result.sym_sizes());
  // A view would let changes to the result reach the caller's tangent.
  return sum.defined() ? sum.add(shift) : shift.clone();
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
    if (has_history) record(call, inputs, result);
    if (has_tangents) set_tangent(result, result_tangent(call, result));
    return result;
  }
};

}  // namespace

TORCH_LIBRARY_IMPL(convkit, Autograd, library) { implement_convolutions<AutogradKernel>(library); }

}  // namespace convkit
