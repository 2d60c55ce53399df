// Rules for torch.vmap: each operator handles the whole mapped dimension in one call.
#include <ATen/autocast_mode.h>
#include <ATen/functorch/DynamicLayer.h>
#include <ATen/functorch/PlumbingHelper.h>
#include <torch/library.h>

#include "call.h"
#include "half_complex.h"
#include "long_sum.h"
#include "signals/signal_call.h"
#include "storage.h"

namespace convkit {
namespace {

// The innermost vmap. While it lives, operators run below it.
class Level {
 public:
  Level() {
    const auto layer = at::functorch::maybeCurrentDynamicLayer();
    TORCH_CHECK(layer.has_value(), "torch_convkit: got a tensor that escaped from vmap");
    level_ = layer->layerId();
    size_ = layer->batchSize();
  }

  const c10::SymInt& size() const { return size_; }

  template <class Tensor>
  bool maps(const Tensor& tensor) const {
    return at::functorch::isBatchedAtLevel(tensor, level_);
  }

  // With the mapped dimension first; a tensor that has none is repeated along it.
  at::Tensor unwrap(const at::Tensor& tensor) const {
    const auto [value, dim] = at::functorch::unwrapTensorAtLevel(tensor, level_);
    if (dim.has_value()) return value.movedim(*dim, 0);
    c10::SymDimVector shape(value.sym_sizes());
    shape.insert(shape.begin(), size_);
    return value.expand_symint(shape);
  }

  at::Tensor wrap(const at::Tensor& tensor, int64_t dim = 0) const {
    return at::functorch::makeBatched(tensor, dim, level_);
  }

 private:
  c10::impl::ExcludeDispatchKeyGuard below_{c10::DispatchKey::FuncTorchBatched};
  int64_t level_;
  c10::SymInt size_;
};

// Mapped samples of a layer are just more samples.
at::Tensor map_samples(const Level& level, Call call) {
  const at::Tensor images = level.unwrap(call.first);
  if (call.is_batched(images)) {
    call.first = images;
    return level.wrap(call.dispatch());
  }
  call.first = images.flatten(0, 1);
  return level.wrap(call.dispatch().unflatten_symint(0, images.sym_sizes().slice(0, 2)));
}

// Otherwise each mapped call becomes a set of groups.
at::Tensor map_groups(const Level& level, Call call) {
  const auto grouped_dim = [&](Role role) {
    return role == Role::kWeight ? call.outer_dim() : call.channel_dim();
  };
  const auto merged = [&](const at::Tensor& tensor, int64_t dim) {
    return level.unwrap(tensor).movedim(0, dim - 1).flatten(dim - 1, dim);
  };
  const int64_t dim = grouped_dim(call.result);
  const c10::SymInt channels = call.result_shape().end()[dim];
  call.first = merged(call.first, grouped_dim(call.first_role()));
  call.second = merged(call.second, grouped_dim(call.second_role()));
  if (call.has_bias()) call.bias = merged(*call.bias, -1);
  call.settings.groups *= level.size();
  const at::Tensor result = call.dispatch();
  return level.wrap(result.unflatten_symint(dim, {level.size(), channels}), result.dim() + dim);
}

template <class Operator, class... Rest>
struct BatchingKernel {
  static at::Tensor run(const at::Tensor& given_first, const at::Tensor& given_second,
                        const OptionalTensor& given_bias, Rest... rest) {
    require_layer_storage(Operator::kName, given_first, given_second, given_bias);
    // Autocast lies below vmap, and the rules bypass the public operators that it knows.
    const c10::DeviceType device = given_first.device().type();
    const bool casts = !std::is_same_v<Operator, Convolve> &&
                       at::autocast::is_autocast_available(device) &&
                       at::autocast::is_autocast_enabled(device);
    const auto lowered = [&](const auto& tensor) {
      return casts ? at::autocast::cached_cast(at::autocast::get_autocast_dtype(device), tensor,
                                               device)
                   : tensor;
    };
    const at::Tensor first = lowered(given_first);
    const at::Tensor second = lowered(given_second);
    const OptionalTensor bias = lowered(given_bias);
    const Level level;
    const bool maps_parameters = level.maps(second) || level.maps(bias);
    if (!maps_parameters && !level.maps(first))
      return Convolution<Operator>::handle().call(first, second, bias, rest...);
    const Call call = Operator::check(first, second, bias, rest...);
    return maps_parameters || call.result == Role::kWeight ? map_groups(level, call)
                                                           : map_samples(level, call);
  }
};

// The mapped dimension must not pass for the last one.
at::Tensor unwrap_rows(const Level& level, const char* name, const char* argument,
                       const at::Tensor& tensor) {
  TORCH_CHECK(tensor.dim() > 0, name, ": ", argument, " must have at least one dimension");
  require_storage(name, argument, tensor);
  return level.unwrap(tensor);
}

at::Tensor repack(const at::Tensor& input) {
  const Level level;
  if (!level.maps(input)) return dispatch_repack(input);
  return level.wrap(dispatch_repack(unwrap_rows(level, kRepack, "input", input)));
}

at::Tensor pack(const at::Tensor& first, const at::Tensor& second) {
  const Level level;
  if (!level.maps(first) && !level.maps(second)) return dispatch_pack(first, second);
  return level.wrap(dispatch_pack(unwrap_rows(level, kPack, "first", first),
                                  unwrap_rows(level, kPack, "second", second)));
}

TensorPair unpack(const at::Tensor& input) {
  const Level level;
  if (!level.maps(input)) return dispatch_unpack(input);
  const auto [first, second] = dispatch_unpack(unwrap_rows(level, kUnpack, "input", input));
  return {level.wrap(first), level.wrap(second)};
}

at::Tensor sum(const at::Tensor& input, at::IntArrayRef dims) {
  const Level level;
  if (!level.maps(input)) return long_sum(input, dims);
  at::DimVector shifted(dims);
  for (int64_t& dim : shifted) ++dim;
  return level.wrap(long_sum(level.unwrap(input), shifted));
}

// The mapped dimension is one more that broadcasts, and that the output must have.
at::Tensor map_signals(const SignalCall& call) {
  const Level level;
  if (!level.maps(call.first) && !level.maps(call.second)) return call.dispatch();
  const size_t dim_count = call.shape_of(Role::kOutput).size();
  const auto lined_up = [&](const at::Tensor& tensor, Role role) {
    if (!level.maps(tensor) && role != Role::kOutput) return tensor;
    at::Tensor stack = level.unwrap(tensor);
    while (static_cast<size_t>(stack.dim()) <= dim_count) stack = stack.unsqueeze(1);
    return stack;
  };
  SignalCall mapped = call;
  mapped.first = lined_up(call.first, call.first_role());
  mapped.second = lined_up(call.second, call.second_role());
  while (mapped.size.size() < dim_count) mapped.size.insert(mapped.size.begin(), 1);
  mapped.size.insert(mapped.size.begin(), level.size());
  at::Tensor result = mapped.dispatch();
  while (static_cast<size_t>(result.dim()) > call.size.size() + 1) result = result.squeeze(1);
  return level.wrap(result);
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, FuncTorchBatched, library) {
  implement_convolutions<BatchingKernel>(library);
  library.impl(kRepack, TORCH_FN(repack));
  library.impl(kPack, TORCH_FN(pack));
  library.impl(kUnpack, TORCH_FN(unpack));
  library.impl(kLongSum, TORCH_FN(sum));
  library.impl(kSignal, TORCH_FN(signal_kernel<map_signals>));
}

}  // namespace convkit
