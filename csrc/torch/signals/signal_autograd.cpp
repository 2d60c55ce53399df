// The derivatives of a SignalCall are SignalCalls again, for the reason that those of a Call are
// Calls. See convolution_autograd.cpp.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include "derivatives.h"
#include "signal_call.h"
#include "storage.h"

namespace convkit {
namespace {

constexpr const char* kBackward = "ConvkitSignalBackward";

Tensors backward(const Tensors& gradients, const Saved& saved);

void record(const SignalCall& call, at::TensorList inputs, const at::Tensor& result) {
  const Sliding& sliding = call.sliding;
  at::DimVector numbers{static_cast<int64_t>(call.result),      static_cast<int64_t>(sliding.mode),
                        static_cast<int64_t>(sliding.boundary), sliding.flips ? 1 : 0,
                        static_cast<int64_t>(sliding.spectrum), call.first.dim()};
  numbers.append(sliding.dims);
  c10::SymDimVector sizes(call.first.sym_sizes());
  sizes.append(call.second.sym_sizes().begin(), call.second.sym_sizes().end());
  record_history(kBackward, backward, inputs, result, numbers, sizes, inputs);
}

// The call that record() saved, without its size and dtype.
SignalCall restore(const Saved& saved) {
  const int64_t* number = saved.numbers.begin();
  const auto role = static_cast<Role>(*number++);
  const auto mode = static_cast<Mode>(*number++);
  const auto boundary = static_cast<Boundary>(*number++);
  const bool flips = *number++ != 0;
  const auto spectrum = static_cast<Spectrum>(*number++);
  const int64_t first_dims = *number++;
  const Sliding sliding{at::DimVector(number, saved.numbers.end()), mode, boundary, flips,
                        spectrum};
  SignalCall call{role, saved.tensors[0], saved.tensors[1], {}, at::ScalarType::Undefined, sliding};
  require_same_size(kBackward, "input", call.first, saved.sizes.slice(0, first_dims));
  require_same_size(kBackward, call.second_name(), call.second, saved.sizes.slice(first_dims));
  return call;
}

Tensors backward(const Tensors& gradients, const Saved& saved) {
  Tensors results(saved.needed.size());
  const at::Tensor& gradient = gradients[0];
  if (!gradient.defined()) return results;
  const SignalCall call = restore(saved);
  require_storage(kBackward, "the gradient", gradient);
  if (saved.needed[0]) require_storage(kBackward, call.second_name(), call.second);
  if (saved.needed[1]) require_storage(kBackward, "input", call.first);
  const auto with_respect_to = [&](Role role, const at::Tensor& operand, const at::Tensor& other) {
    SignalCall derivative{role,
                          gradient,
                          other.is_complex() ? other.conj() : other,
                          c10::SymDimVector(operand.sym_sizes()),
                          operand.scalar_type(),
                          call.sliding};
    if (derivative.first_role() != call.result) std::swap(derivative.first, derivative.second);
    if (role == Role::kWeight) derivative.sliding.spectrum = Spectrum::kOnce;
    return derivative.dispatch();
  };
  if (saved.needed[0]) results[0] = with_respect_to(call.first_role(), call.first, call.second);
  if (saved.needed[1]) results[1] = with_respect_to(call.second_role(), call.second, call.first);
  return results;
}

at::Tensor result_tangent(const SignalCall& call) {
  at::Tensor sum;
  const auto add_product = [&](const at::Tensor& first, const at::Tensor& second) {
    const at::Tensor term =
        SignalCall{call.result, first, second, call.size, call.dtype, call.sliding}.dispatch();
    sum = sum.defined() ? sum.add(term) : term;
  };
  if (tangent(call.first).defined()) add_product(tangent(call.first), primal(call.second));
  if (tangent(call.second).defined()) add_product(primal(call.first), tangent(call.second));
  return sum;
}

at::Tensor run(const SignalCall& call) {
  at::Tensor result;
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    result = call.dispatch();
  }
  const std::array inputs{call.first, call.second};
  if (requires_history(inputs)) record(call, inputs, result);
  if (tangent(call.first).defined() || tangent(call.second).defined())
    set_tangent(result, result_tangent(call));
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, Autograd, library) {
  library.impl(kSignal, TORCH_FN(signal_kernel<run>));
}

}  // namespace convkit
