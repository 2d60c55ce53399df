#include "aten_call.h"

#include <mutex>
#include <sstream>

#include <ATen/Context.h>
#include <ATen/native/ConvUtils.h>
#include <ATen/ops/_convolution_native.h>
#include <ATen/ops/convolution_backward_native.h>

namespace convkit::routing {
namespace {

struct DeviceKey {
  int64_t name;
  int64_t processors;
  bool has_tf32;
};

DeviceKey key_of(const DeviceLimits& device) {
  return {static_cast<int64_t>(std::hash<std::string>()(device.name)), device.processors,
          device.matrix_cores_tf32};
}

// None for a card that this build has no kernels for, which takes long to find out.
std::optional<DeviceKey> device_key(int index) {
  if (index == kCpuIndex) return key_of(device_limits(index));
  static std::mutex mutex;
  static std::map<int, std::optional<DeviceKey>> gpus;
  const std::lock_guard lock(mutex);
  const auto [found, is_new] = gpus.try_emplace(index);
  try {
    if (is_new) found->second = key_of(device_limits(index));
  } catch (const std::exception&) {
    return std::nullopt;
  }
  return found->second;
}

int64_t layout_of(const at::Tensor& tensor) {
  if (tensor.dim() == 3) {
    if (tensor.is_contiguous()) return 0;
    return (tensor.stride(1) == 1 ? kChannelsLast : 0) |
           (tensor.is_non_overlapping_and_dense() ? 0 : kNotDense);
  }
  const at::MemoryFormat format = tensor.suggest_memory_format();
  return (format == at::MemoryFormat::Contiguous ? 0 : kChannelsLast) |
         (tensor.is_contiguous(format) ? 0 : kNotDense);
}

// PyTorch runs a line as an image of one row, and may then give a result that is not contiguous.
bool line_passes_for_channels_last(const at::Tensor& line) {
  const at::IntArrayRef size = line.sizes();
  const at::IntArrayRef stride = line.strides();
  return c10::is_channels_last_strides_2d({size[0], size[1], 1, size[2]},
                                          {stride[0], stride[1], size[2] * stride[2], stride[2]});
}

bool fill(Signature::PerAxis& setting, at::IntArrayRef given, int64_t rank) {
  if (given.size() != 1 && static_cast<int64_t>(given.size()) != rank) return false;
  for (int64_t axis = 0; axis < rank; ++axis) setting[axis] = given[given.size() == 1 ? 0 : axis];
  return *std::min_element(given.begin(), given.end()) >= 0;
}

}  // namespace

std::optional<Signature> AtenCall::signature(Choose choose) const {
  const at::ScalarType type = input.scalar_type();
  const int64_t rank = input.dim() - 2;
  const auto is_alike = [&](const at::Tensor& tensor, int64_t dims) {
    return tensor.dim() == dims && tensor.scalar_type() == type && tensor.numel() > 0 &&
           tensor.device() == input.device() && tensor.layout() == at::kStrided;
  };
  const bool has_bias = bias.has_value() && bias->defined();
  if (rank < 1 || rank > kMaxRank || groups < 1 ||
      !(type == at::kHalf || type == at::kBFloat16 || type == at::kFloat || type == at::kDouble) ||
      !is_alike(input, rank + 2) || !is_alike(weight, rank + 2) ||
      (has_bias && !is_alike(*bias, 1)) || (gradient.defined() && !is_alike(gradient, rank + 2))) {
    return std::nullopt;
  }
  // The signature holds the channels once, so they must agree.
  const int64_t grouped = weight.size(1) * groups;
  const int64_t outputs = transposed ? grouped : weight.size(0);
  if (input.size(1) != (transposed ? weight.size(0) : grouped) ||
      (has_bias && bias->size(0) != outputs)) {
    return std::nullopt;
  }
  const auto is_ambiguous = [](const at::Tensor& line) {
    return line.defined() && line.dim() == 3 && line.is_contiguous() &&
           line_passes_for_channels_last(line);
  };
  if (rank == 1 &&
      (line_passes_for_channels_last(weight) || is_ambiguous(input) || is_ambiguous(gradient))) {
    return std::nullopt;
  }
  const std::optional<DeviceKey> device = device_key(device_index());
  if (!device) return std::nullopt;
  // Our kernels obey the global switch, so they must not take a call that is stricter.
  const bool has_tf32 =
      type == at::kFloat && device->has_tf32 && plan_options(device_index()).allow_tf32;
  if (has_tf32 && !allows_tf32) return std::nullopt;
  const bool uses_library = input.is_cpu() ? at::globalContext().userEnabledMkldnn() : uses_cudnn;

  Signature signature{};
  if (!fill(signature.stride, stride, rank) || !fill(signature.padding, padding, rank) ||
      !fill(signature.dilation, dilation, rank) ||
      !fill(signature.output_padding, output_padding, rank)) {
    return std::nullopt;
  }
  std::copy_n(weight.sizes().begin() + 2, rank, signature.kernel.begin());
  std::copy_n(input.sizes().begin() + 2, rank, signature.sizes.begin() + 1);
  signature.sizes[0] = input.size(0);
  signature.role = static_cast<int64_t>(Role::kOutput);
  signature.input_channels = input.size(1);
  signature.output_channels = outputs;
  signature.groups = groups;
  signature.transposed = transposed ? 1 : 0;
  signature.has_bias = has_bias ? 1 : 0;
  signature.dtype = static_cast<int64_t>(type);
  signature.input_layout = layout_of(input);
  signature.weight_layout = layout_of(weight);
  signature.gradient_layout = gradient.defined() ? layout_of(gradient) : 0;
  signature.switches = (has_tf32 ? kTf32 : 0) | (autotunes && !input.is_cpu() ? kAutotuned : 0) |
                       (uses_library ? 0 : kWithoutLibrary);
  signature.device = device->name;
  signature.processors = device->processors;
  signature.rank = rank;
  signature.choose = choose;
  return signature;
}

Call AtenCall::call(Role role) const {
  const auto symbolic = [](at::IntArrayRef values) { return c10::fromIntArrayRefSlow(values); };
  const Function function{kRouted, input.dim() - 2};
  Call layer = transposed ? check_transposed(function, input, weight, bias, symbolic(stride),
                                             symbolic(padding), symbolic(output_padding), groups,
                                             symbolic(dilation))
                          : check_convolution(function, input, weight, bias, symbolic(stride),
                                              symbolic(padding), symbolic(dilation), groups);
  if (layer.settings.channels_last) {
    // Not every back end of PyTorch's keeps that format, and compiled code knows which do.
    const at::native::ConvBackend backend = at::native::select_conv_backend(
        input, weight, bias, symbolic(stride), symbolic(padding), symbolic(dilation), transposed,
        symbolic(output_padding), groups, std::nullopt);
    layer.settings.channels_last = at::native::_determine_backend_memory_format(
                                       input, weight, backend) != at::MemoryFormat::Contiguous;
  }
  if (role == Role::kOutput) return layer;
  TORCH_CHECK(has_size(gradient, layer.result_shape()), kRouted,
              ": the gradient has the wrong size");
  return layer.derivative(role == Role::kInput ? layer.first_role() : Role::kWeight, gradient);
}

at::Tensor AtenCall::torch_output() const {
  return at::native::_convolution(input, weight, bias, stride, padding, dilation, transposed,
                                  output_padding, groups, autotunes, is_deterministic, uses_cudnn,
                                  allows_tf32);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> AtenCall::torch_gradients(
    std::array<bool, 3> wanted, at::OptionalIntArrayRef bias_sizes) const {
  return at::native::convolution_backward(gradient, input, weight, bias_sizes, stride, padding,
                                          dilation, transposed, output_padding, groups, wanted);
}

std::string describe(const AtenCall& call, const Signature& signature) {
  const auto layout = [](int64_t bits) {
    return c10::str((bits & kChannelsLast) != 0 ? " channels_last" : "",
                    (bits & kNotDense) != 0 ? " strided" : "");
  };
  std::ostringstream text;
  text << (call.transposed ? "conv_transpose" : "conv") << signature.rank
       << "d(input=" << call.input.sizes() << layout(signature.input_layout)
       << ", weight=" << call.weight.sizes() << layout(signature.weight_layout)
       << (signature.has_bias != 0 ? ", bias" : "");
  if (signature.gradient_layout != 0) text << ", gradient" << layout(signature.gradient_layout);
  const auto unless_default = [&](const char* name, at::IntArrayRef values, int64_t usual) {
    if (std::count(values.begin(), values.end(), usual) != static_cast<int64_t>(values.size()))
      text << ", " << name << "=" << values;
  };
  unless_default("stride", call.stride, 1);
  unless_default("padding", call.padding, 0);
  unless_default("output_padding", call.output_padding, 0);
  unless_default("dilation", call.dilation, 1);
  if (call.groups != 1) text << ", groups=" << call.groups;
  text << "), " << c10::getDtypeNames(call.input.scalar_type()).first;
  if ((signature.switches & kTf32) != 0) text << ", TF32";
  if ((signature.switches & kAutotuned) != 0) text << ", autotuned";
  if ((signature.switches & kWithoutLibrary) != 0)
    text << ", without " << (call.input.is_cpu() ? "oneDNN" : "cuDNN");
  text << ", on " << device_limits(call.device_index()).name;
  if (call.input.is_cpu()) text << " x " << signature.processors;
  return text.str();
}

}  // namespace convkit::routing
