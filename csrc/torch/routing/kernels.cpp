// The CPU and GPU kernels that routing gives to ATen's convolutions, and convkit::set_routing.
//
// Every layer and functional call ends in aten::_convolution, and its gradients in
// aten::convolution_backward. Both have only a composite kernel, so ours replace none. They lie
// below autograd, autocast, vmap and every tracer, which is why no graph ever shows them.
#include <mutex>

#include <ATen/Context.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/library.h>

#include "decide.h"
#include "gradient_pair.h"
#include "long_sum.h"

namespace convkit::routing {
namespace {

Route route_of(const AtenCall& call, Signature signature, Role role) {
  signature.role = static_cast<int64_t>(role);
  if (std::optional<Route> route = find_route(signature)) return std::move(*route);
  const at::AutoDispatchBelowADInplaceOrView below;
  return remember(decide(call, signature));
}

// Gives undefined tensors if `run` fails. PyTorch may need less memory; and a call that is wrong
// gets PyTorch's own error.
template <class Run>
std::invoke_result_t<Run> attempt(const Run& run) {
  const at::AutoDispatchBelowADInplaceOrView below;
  try {
    return run();
  } catch (const std::exception&) {
    return {};
  }
}

// Undefined if that result is PyTorch's to compute.
at::Tensor run_if_ours(const AtenCall& call, Role role, const Route& route) {
  if (!route.ours) return {};
  return attempt([&] { return run_convolution(kRouted, call.call(role), route.preference.get()); });
}

std::pair<at::Tensor, at::Tensor> gradients_if_ours(const AtenCall& call, const Route& input,
                                                    const Route& weight) {
  if (!input.ours || !weight.ours)
    return {run_if_ours(call, Role::kInput, input), run_if_ours(call, Role::kWeight, weight)};
  return attempt([&] {
    return run_gradients(kRouted, {call.call(Role::kInput), input.preference.get()},
                         {call.call(Role::kWeight), weight.preference.get()});
  });
}

std::optional<Signature> signature_if_routed(const AtenCall& call) {
  const Choose choose = current_choose();
  return choose == Choose::kOff ? std::nullopt : call.signature(choose);
}

at::Tensor convolution(const at::Tensor& input, const at::Tensor& weight,
                       const OptionalTensor& bias, at::IntArrayRef stride, at::IntArrayRef padding,
                       at::IntArrayRef dilation, bool transposed, at::IntArrayRef output_padding,
                       int64_t groups, bool benchmark, bool deterministic, bool cudnn_enabled,
                       bool allow_tf32) {
  const at::Tensor no_gradient;
  const AtenCall call{{weight, bias, stride, padding, dilation, transposed, output_padding, groups,
                       benchmark, deterministic, cudnn_enabled, allow_tf32},
                      input,
                      no_gradient};
  if (const std::optional<Signature> signature = signature_if_routed(call)) {
    at::Tensor output = run_if_ours(call, Role::kOutput, route_of(call, *signature, Role::kOutput));
    if (output.defined()) return output;
  }
  return call.torch_output();
}

at::Tensor bias_gradient(const at::Tensor& gradient) {
  at::DimVector dims{0};
  for (int64_t dim = 2; dim < gradient.dim(); ++dim) dims.push_back(dim);
  return long_sum(gradient, dims);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> convolution_backward(
    const at::Tensor& gradient, const at::Tensor& input, const at::Tensor& weight,
    at::OptionalIntArrayRef bias_sizes, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation, bool transposed, at::IntArrayRef output_padding, int64_t groups,
    std::array<bool, 3> wanted) {
  const at::Context& context = at::globalContext();
  const OptionalTensor no_bias;
  const AtenCall call{
      {weight, no_bias, stride, padding, dilation, transposed, output_padding, groups,
       context.benchmarkCuDNN(), context.deterministicCuDNN() || context.deterministicAlgorithms(),
       context.userEnabledCuDNN(),
       /*allows_tf32=*/true},
      input,
      gradient};
  const std::optional<Signature> signature = signature_if_routed(call);
  if (!signature) return call.torch_gradients(wanted, bias_sizes);

  const auto [wants_input, wants_weight, wants_bias] = wanted;
  const Route for_input = wants_input ? route_of(call, *signature, Role::kInput) : Route{};
  const Route for_weight = wants_weight ? route_of(call, *signature, Role::kWeight) : Route{};
  auto [of_input, of_weight] = gradients_if_ours(call, for_input, for_weight);
  if (!of_input.defined() && !of_weight.defined()) return call.torch_gradients(wanted, bias_sizes);
  // Some of PyTorch's back ends get the bias's gradient only by way of the weight's.
  const bool leaves_input = wants_input && !of_input.defined();
  const bool leaves_weight = wants_weight && !of_weight.defined();
  at::Tensor of_bias;
  if (leaves_weight) {
    std::tie(std::ignore, of_weight, of_bias) =
        call.torch_gradients({false, true, wants_bias}, bias_sizes);
  } else if (wants_bias) {
    of_bias = bias_gradient(gradient);
  }
  if (leaves_input) of_input = std::get<0>(call.torch_gradients({true, false, false}));
  return {of_input, of_weight, of_bias};
}

class IgnoringHandler : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// For good: the dispatcher's lookup takes no lock, so removing a kernel would race with other
// threads.
void register_kernels(c10::DispatchKey key) {
  // The dispatcher warns that a kernel is overridden, which is what the caller asked for.
  IgnoringHandler ignoring;
  const c10::WarningUtils::WarningHandlerGuard guard(&ignoring);
  auto* const library = new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
  library->impl("_convolution", TORCH_FN(convolution));
  library->impl("convolution_backward", TORCH_FN(convolution_backward));
}

void set_routing(std::string_view name) {
  const auto found = std::find(kChooseNames.begin(), kChooseNames.end(), name);
  TORCH_CHECK_VALUE(found != kChooseNames.end(), "set_routing: choose must be one of '",
                    c10::Join("', '", kChooseNames), "', but got '", name, "'");
  const auto choose = static_cast<Choose>(found - kChooseNames.begin());
  static std::once_flag registered;
  if (choose != Choose::kOff) {
    std::call_once(registered, [] {
      register_kernels(c10::DispatchKey::CPU);
      if (std::string_view(built_backend()) != "cpu") register_kernels(c10::DispatchKey::CUDA);
    });
  }
  set_choose(choose);
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, CompositeExplicitAutograd, library) {
  library.impl("set_routing", TORCH_FN(set_routing));
}

}  // namespace convkit::routing
