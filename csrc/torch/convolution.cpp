// The CPU, GPU and Meta kernels of the convolutions: check, geometry, plan, allocate, launch.
#include "convolution.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "complex_calls.h"
#include "core/flatten.h"
#include "cpu_glue.h"
#include "gpu_glue.h"
#include "storage.h"
#include "workspace.h"

namespace convkit {
namespace {

// The stride of a dimension of one means nothing. Kernels choose their way by strides, so it gets
// one that looks contiguous.
Strided strided(const Call& call, const at::Tensor& tensor) {
  const auto stride = [&](int64_t dim, int64_t if_single) {
    return tensor.dim() < -dim || tensor.size(dim) == 1 ? if_single : tensor.stride(dim);
  };
  const int64_t channel = stride(call.channel_dim(), 0);
  const auto along = [&](int64_t dim) { return call.rank() < -dim ? 0 : stride(dim, 0); };
  return {const_cast<void*>(tensor.const_data_ptr()),
          stride(call.outer_dim(), 0),
          channel,
          along(-2),
          stride(-1, channel == 1 ? tensor.size(call.channel_dim()) : 1),
          along(-3)};
}

template <class Operator, class... Rest>
struct Kernel {
  static at::Tensor run(const at::Tensor& first, const at::Tensor& second,
                        const OptionalTensor& bias, Rest... rest) {
    return run_convolution(Operator::kName, Operator::check(first, second, bias, rest...));
  }
};

}  // namespace

Problem problem_of(const Call& call, const at::Tensor& result, const at::Tensor& bias) {
  const auto in_role = [&](Role role) -> const at::Tensor& {
    return role == call.result ? result : role == call.first_role() ? call.first : call.second;
  };
  const at::Tensor& input = in_role(Role::kInput);
  const at::Tensor& weight = in_role(Role::kWeight);
  const at::Tensor& output = in_role(Role::kOutput);
  const Settings& settings = call.settings;
  const int64_t groups = settings.groups.expect_int();
  const auto axis = [&](int64_t dim) {
    if (call.rank() < -dim) return kAbsentAxis;
    const auto along = [&](const Axes& setting) { return setting.end()[dim].expect_int(); };
    return Axis{input.size(dim),        weight.size(dim),        output.size(dim),
                along(settings.stride), along(settings.padding), along(settings.dilation)};
  };
  return flattened({call.result,
                    dtype_of(call.first),
                    {call.is_batched(input) ? input.size(0) : 1, groups, weight.size(1),
                     weight.size(0) / groups, axis(-2), axis(-1), axis(-3)},
                    strided(call, input),
                    strided(call, weight),
                    strided(call, output),
                    bias.defined() ? bias.const_data_ptr() : nullptr,
                    static_cast<int16_t>(settings.has_wide_weight),
                    static_cast<int16_t>(settings.is_complex),
                    settings.boundary});
}

at::Tensor allocate_result(const Call& call, at::TensorOptions options) {
  if (call.settings.has_wide_weight && call.result == Role::kWeight)
    options = options.dtype(at::kFloat);
  const c10::SymDimVector shape = call.result_shape();
  if (!call.settings.channels_last) return at::empty_symint(shape, options);
  if (static_cast<int64_t>(shape.size()) == -call.outer_dim()) {
    return at::empty_symint(
        shape, options,
        call.rank() == 2 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d);
  }
  c10::SymDimVector strides(shape.size(), 1);
  c10::SymInt stride = shape[0];
  for (size_t dim = shape.size() - 1; dim > 0; stride *= shape[dim--]) strides[dim] = stride;
  return at::empty_strided_symint(shape, strides, options);
}

DType dtype_of(const at::Tensor& tensor) {
  switch (at::toRealValueType(tensor.scalar_type())) {
    case at::kHalf:
      return DType::kFloat16;
    case at::kBFloat16:
      return DType::kBFloat16;
    case at::kFloat:
      return DType::kFloat32;
    default:
      return DType::kFloat64;
  }
}

bool has_sums(const Call& call) {
  return call.first.numel() > 0 &&
         std::find(call.size.begin(), call.size.end(), 0) == call.size.end();
}

void require_own_storages(const char* name, const Call& call) {
  require_own_storage(name, "input", call.first);
  require_own_storage(name, call.second_name(), call.second);
  if (call.has_bias()) require_own_storage(name, "bias", *call.bias);
}

ReadyCall::ReadyCall(const Call& call, at::Tensor allocated, const Preference* preference)
    : result(std::move(allocated)),
      bias(call.has_bias() ? call.bias->contiguous() : at::Tensor()),
      problem(problem_of(call, result, bias)),
      plan(cached_plan(problem, index_of(result.device()), preference, call.settings.allows_tf32)) {
}

at::Tensor ReadyCall::run() const {
  const Workspace workspace(plan->workspace_bytes, result.device());
  if (result.is_cpu()) {
    cpu::prefer_huge_pages(result.mutable_data_ptr(), static_cast<int64_t>(result.nbytes()));
    cpu::convolve(problem, *plan, workspace.data(), torch_pool());
  } else {
    convolve_on_gpu(result.get_device(), problem, *plan, workspace.data());
  }
  return result;
}

bool convolve_into(const Call& call, const at::Tensor& result, const Preference* preference) {
  std::optional<RecordedCall>* const recorder = call_recorder();
  if (recorder == nullptr) {
    const ReadyCall ready(call, result, preference);
    if (ready.plan != nullptr) ready.run();
    return ready.plan != nullptr;
  }
  const Problem problem = problem_of(call, result, {}).without_data();
  const int device = index_of(call.first.device());
  const bool copies_bias = call.has_bias() && !call.bias->is_contiguous();
  *recorder = {problem, device, 1, copies_bias ? 1 : 0, call.settings.allows_tf32};
  return !call.settings.has_wide_weight || cached_plan(problem, device) != nullptr;
}

at::Tensor run_convolution(const char* name, const Call& call, const Preference* preference) {
  if (call.first.is_meta()) return allocate_result(call, call.first.options());
  require_own_storages(name, call);
  const at::Device device = call.first.device();
  const c10::DeviceGuard guard(device);
  std::optional<RecordedCall>* const recorder = call_recorder();
  at::Tensor result = allocate_result(
      call, call.first.options().device(recorder != nullptr ? at::Device(at::kMeta) : device));
  if (!has_sums(call)) {
    if (recorder != nullptr)
      *recorder = {std::nullopt, index_of(device), 0, result.numel() == 0 ? 0 : 1};
    return result.zero_();
  }
  if (!call.first.is_complex())
    return convolve_into(call, result, preference) ? result : at::Tensor();
  convolve_complex(call, result);
  return result;
}

TORCH_LIBRARY_IMPL(convkit, CPU, library) { implement_convolutions<Kernel>(library); }
TORCH_LIBRARY_IMPL(convkit, CUDA, library) { implement_convolutions<Kernel>(library); }
TORCH_LIBRARY_IMPL(convkit, Meta, library) { implement_convolutions<Kernel>(library); }

}  // namespace convkit
