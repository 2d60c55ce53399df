// A complex convolution is a real one in which each channel is two, its parts, and each tap a 2 x 2
// matrix. A transform then takes each part once, which is the work of a complex transform.
#include "complex_calls.h"

#include <ATen/ops/add.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/neg.h>
#include <ATen/ops/real.h>
#include <ATen/ops/sub.h>
#include <ATen/ops/view_as_real.h>

#include "convolution.h"

namespace convkit {
namespace {

// Counts PyTorch's launches beside ours; while a call is recorded, it only counts them.
class Steps {
 public:
  template <class Step>
  void run(const Step& step) {
    ++launches_;
    if (recorder_ == nullptr) step();
  }

  at::TensorOptions real_options(const at::Tensor& like) const {
    const at::TensorOptions real = like.options().dtype(at::toRealValueType(like.scalar_type()));
    return recorder_ == nullptr ? real : real.device(at::kMeta);
  }

  at::Tensor empty(at::IntArrayRef shape, const at::Tensor& like) const {
    return at::empty(shape, real_options(like));
  }

  // After the last convolution, which stands for so many. Its operands may have had no device.
  void finish(const Call& call, int64_t runs) const {
    if (recorder_ == nullptr) return;
    recorder_->value().device_index = index_of(call.first.device());
    recorder_->value().runs = runs;
    recorder_->value().other_launches = launches_;
  }

 private:
  std::optional<RecordedCall>* recorder_ = call_recorder();
  int64_t launches_ = 0;
};

// The parts get a dimension after `dim`.
at::Tensor parts_after(const at::Tensor& tensor, int64_t dim) {
  return at::view_as_real(tensor).movedim(-1, dim);
}

const at::Tensor& weight_of(const Call& call, const at::Tensor& result) {
  return call.result == Role::kWeight ? result : call.second;
}

bool mixes_channels(const Call& call, const at::Tensor& weight) {
  return weight.size(0) * weight.size(1) > call.settings.groups;
}

class PartsAsChannels {
 public:
  PartsAsChannels(const Call& call, const at::Tensor& result, bool takes_images_as_they_lie)
      : call_(call), result_(result), takes_images_as_they_lie_(takes_images_as_they_lie) {}

  void run() {
    Call real = call_;
    real.first = image_of(call_.first, /*is_read=*/true);
    real.second =
        call_.result == Role::kWeight ? image_of(call_.second, /*is_read=*/true) : tap_matrices();
    if (call_.has_bias()) real.bias = channels_of(*call_.bias, -1, /*is_read=*/true);
    real.settings.allows_tf32 = mixes_channels(call_, weight_of(call_, result_));
    real.settings.is_complex = takes_images_as_they_lie_;
    if (call_.result == Role::kWeight) {
      const at::Tensor products = steps_.empty(matrix_shape(result_), result_);
      convolve_into(real, products.flatten(2, 3).flatten(0, 1));
      const auto of = [&](int output, int input) { return entry(products, output, input); };
      at::Tensor re = at::real(result_);
      at::Tensor im = at::imag(result_);
      steps_.run([&] { at::sub_out(re, of(0, 0), of(1, 1)); });
      steps_.run([&] { at::add_out(im, of(0, 1), of(1, 0)); });
    } else {
      const int64_t dim = call_.channel_dim();
      const at::Tensor channels = image_of(result_, /*is_read=*/false);
      convolve_into(real, channels);
      if (!takes_images_as_they_lie_ && !is_interleaved(result_, dim)) {
        const at::Tensor parts = channels.unflatten(dim, {-1, 2});
        at::Tensor joined = result_;
        steps_.run([&] { at::complex_out(joined, parts.select(dim, 0), parts.select(dim, 1)); });
      }
    }
    steps_.finish(call_, 1);
  }

 private:
  static bool is_interleaved(const at::Tensor& tensor, int64_t dim) {
    return tensor.size(dim) == 1 || tensor.stride(dim) == 1;
  }

  // A view where there is one.
  at::Tensor channels_of(const at::Tensor& tensor, int64_t dim, bool is_read) {
    const at::Tensor parts = parts_after(tensor, dim);
    if (is_interleaved(tensor, dim)) return parts.flatten(dim - 1, dim);
    const at::Tensor copy = steps_.empty(parts.sizes(), tensor);
    if (is_read) steps_.run([&] { copy.copy_(parts); });
    return copy.flatten(dim - 1, dim);
  }

  at::Tensor image_of(const at::Tensor& tensor, bool is_read) {
    return takes_images_as_they_lie_ ? at::real(tensor)
                                     : channels_of(tensor, call_.channel_dim(), is_read);
  }

  static at::DimVector matrix_shape(const at::Tensor& weight) {
    at::DimVector shape{weight.size(0), 2, weight.size(1), 2};
    shape.append(weight.sizes().begin() + 2, weight.sizes().end());
    return shape;
  }
  static at::Tensor entry(const at::Tensor& matrices, int output, int input) {
    return matrices.select(3, input).select(1, output);
  }

  at::Tensor tap_matrices() {
    const at::Tensor& weight = call_.second;
    const at::Tensor matrices = steps_.empty(matrix_shape(weight), weight);
    const auto of = [&](int target, int source) {
      return call_.result == Role::kInput ? entry(matrices, source, target)
                                          : entry(matrices, target, source);
    };
    steps_.run([&] { matrices.diagonal(0, 1, 3).copy_(at::real(weight).unsqueeze(-1)); });
    steps_.run([&] { of(1, 0).copy_(at::imag(weight)); });
    steps_.run([&] {
      at::Tensor negative = of(0, 1);
      at::neg_out(negative, at::imag(weight));
    });
    return matrices.flatten(2, 3).flatten(0, 1);
  }

  const Call& call_;
  const at::Tensor& result_;
  bool takes_images_as_they_lie_;
  Steps steps_;
};

ComplexWay way_of(const Call& call, const at::Tensor& result) {
  constexpr int64_t kMatrixEntries = 4;
  const at::Tensor& weight = weight_of(call, result);
  if (weight.numel() > kMaxExtent / kMatrixEntries) return ComplexWay::kFourLayers;
  if (weight.size(1) > 1) return ComplexWay::kOneLayer;
  // With one input for each group, four layers can take the kernels that sum no channels.
  return cached_way(problem_of(call, result, {}), index_of(call.first.device()),
                    mixes_channels(call, weight))
      .way;
}

// On views of the parts.
void sum_four_products(const Call& call, const at::Tensor& result) {
  using Part = at::Tensor (*)(const at::Tensor&);
  Steps steps;
  const auto product = [&](Part first, Part second, Part bias) {
    Call real = call;
    real.first = first(call.first);
    real.second = second(call.second);
    real.bias = std::nullopt;
    if (bias != nullptr && call.has_bias()) {
      real.bias = steps.empty(call.bias->sizes(), result);
      steps.run([&] { real.bias->copy_(bias(*call.bias)); });
    }
    const at::Tensor sums = allocate_result(real, steps.real_options(result));
    convolve_into(real, sums);
    return sums;
  };
  const auto combine = [&](Part part, const at::Tensor& first, const at::Tensor& second, int sign) {
    at::Tensor sum = part(result);
    steps.run([&] { at::add_out(sum, first, second, sign); });
  };
  combine(at::real, product(at::real, at::real, at::real), product(at::imag, at::imag, nullptr),
          -1);
  combine(at::imag, product(at::real, at::imag, at::imag), product(at::imag, at::real, nullptr), 1);
  steps.finish(call, 4);
}

}  // namespace

void convolve_complex(const Call& call, const at::Tensor& result) {
  const ComplexWay way = way_of(call, result);
  if (way == ComplexWay::kFourLayers) return sum_four_products(call, result);
  PartsAsChannels(call, result, way == ComplexWay::kAsItLies).run();
}

}  // namespace convkit
