#include "signal_layout.h"

#include <c10/util/accumulate.h>

#include "long_sum.h"

namespace convkit {
namespace {

// How far the first result's window reaches before the first sample.
int64_t margin_before(Mode mode, int64_t taps) {
  if (mode == Mode::kValid) return 0;
  return mode == Mode::kSame ? taps / 2 : taps - 1;
}

}  // namespace

SignalLayout::SignalLayout(const SignalCall& call) : flips_(call.sliding.flips) {
  const auto dim_count = static_cast<int64_t>(call.shape_of(Role::kOutput).size());
  for (const Role role : {Role::kOutput, Role::kInput, Role::kWeight}) {
    const at::IntArrayRef own = C10_AS_INTARRAYREF_SLOW(call.shape_of(role));
    at::DimVector& padded = shapes_[static_cast<int>(role)];
    padded.assign(dim_count - own.size(), 1);
    padded.append(own.begin(), own.end());
  }
  for (const int64_t from_end : call.sliding.dims) {
    const int64_t dim = dim_count + from_end;
    const int64_t taps = shape(Role::kWeight)[dim];
    const int64_t length = shape(Role::kInput)[dim];
    const int64_t before = margin_before(call.sliding.mode, taps);
    const int64_t extent = shape(Role::kOutput)[dim] + taps - 1;
    margins_.push_back({dim, before, length, extent - before - length});
    has_boundary_ |= call.sliding.boundary != Boundary::kZeros && extent > length;
  }
  // A layer's batch is outermost in its result. Further in, as the colours of an H x W x 3 picture
  // are, a dimension can be groups that repeat the kernel, if that costs less than to reorder.
  sort_dims(call.sliding, /*may_repeat_kernel=*/true);
  const int64_t outputs = c10::multiply_integers(shape(Role::kOutput));
  if (c10::multiply_integers(repeated_kernel_) > std::min(outputs, kMaxExtent))
    sort_dims(call.sliding, /*may_repeat_kernel=*/false);
}

void SignalLayout::sort_dims(const Sliding& sliding, bool may_repeat_kernel) {
  const auto dim_count = static_cast<int64_t>(shape(Role::kOutput).size());
  at::DimVector batch, groups, multiplier, axes;
  batch_ = groups_ = multiplier_ = 1;
  repeated_dims_.clear();
  repeated_kernel_ = at::DimVector(shape(Role::kWeight));
  for (int64_t dim = 0; dim < dim_count; ++dim) {
    const int64_t size = shape(Role::kOutput)[dim];
    const bool is_shared = shape(Role::kWeight)[dim] == 1;
    const bool is_outermost = groups.empty() && axes.empty();
    if (sliding.slides(dim - dim_count)) {
      axes.push_back(dim);
    } else if (size == 1 || (is_shared && (is_outermost || !may_repeat_kernel))) {
      batch.push_back(dim);
      batch_ *= size;
    } else if (shape(Role::kInput)[dim] == 1) {
      multiplier.push_back(dim);
      multiplier_ *= size;
    } else {
      groups.push_back(dim);
      groups_ *= size;
      repeated_kernel_[dim] = size;
      if (is_shared) repeated_dims_.push_back(dim);
    }
  }
  at::DimVector channels = groups;
  channels.append(multiplier);
  channels_last_ =
      !channels.empty() && *std::min_element(channels.begin(), channels.end()) > axes.back();
  order_ = batch;
  order_.append(channels);
  order_.append(axes);
}

at::Tensor SignalLayout::in_layer_order(const at::Tensor& tensor, Role role) const {
  if (role != Role::kWeight || !flips_ || is_transposed()) return tensor;
  at::DimVector dims;
  for (const Margins& axis : margins_) dims.push_back(axis.dim);
  return tensor.flip(dims);
}

at::Tensor SignalLayout::to_layer(const at::Tensor& tensor, Role role) const {
  const int64_t channels = groups_ * multiplier_;
  at::DimVector size{batch_, role == Role::kInput ? groups_ : channels};
  if (role == Role::kWeight)
    size = {is_transposed() ? groups_ : channels, is_transposed() ? multiplier_ : 1};
  if (has_unit_axis()) size.push_back(1);
  for (const Margins& axis : margins_) size.push_back(tensor.size(axis.dim));
  const at::Tensor whole =
      role == Role::kWeight ? in_layer_order(tensor, role).expand(repeated_kernel_) : tensor;
  return whole.permute(order_).reshape(size);
}

at::Tensor SignalLayout::from_layer(const at::Tensor& tensor, Role role) const {
  const at::IntArrayRef whole = role == Role::kWeight ? repeated_kernel_ : shape(role);
  at::DimVector size, places(order_.size());
  for (const int64_t dim : order_) {
    places[dim] = static_cast<int64_t>(size.size());
    size.push_back(whole[dim]);
  }
  const at::Tensor result = in_layer_order(tensor.view(size).permute(places), role);
  if (role != Role::kWeight || !repeats_kernel()) return result;
  return long_sum(result, repeated_dims_).reshape(shape(role));
}

}  // namespace convkit
