// The CPU, GPU and Meta kernels of convkit::_signal: a SignalCall becomes a Call.
#include <ATen/OpMathType.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/real.h>
#include <torch/library.h>

#include "convolution.h"
#include "kept_route.h"
#include "storage.h"

namespace convkit {
namespace {

// A float32 kernel is not rounded to its input's 16 bits: it may be out of their range, and errors
// that its taps share would add up. Nor are results that have yet to be summed.
at::ScalarType layer_type(const SignalCall& call, const SignalLayout& layout) {
  const at::ScalarType type = at::promoteTypes(
      at::promoteTypes(call.first.scalar_type(), call.second.scalar_type()), call.dtype);
  const bool is_summed = (call.result == Role::kInput && layout.has_boundary()) ||
                         (call.result == Role::kWeight && layout.repeats_kernel());
  return is_summed ? at::toOpMathType(type) : type;
}

// Its operands are converted to `type`, if there is one.
Call layer_of(const SignalCall& call, const SignalLayout& layout,
              std::optional<at::ScalarType> type) {
  const bool is_transposed = layout.is_transposed();
  Axes size(layout.has_unit_axis() ? 1 : 0, 1);
  Axes padding(size.size(), 0);
  for (const Margins& axis : layout.margins()) {
    const int64_t taps = layout.shape(Role::kWeight)[axis.dim];
    padding.emplace_back(is_transposed ? taps - 1 - axis.before : axis.before);
    size.emplace_back(layout.shape(call.result)[axis.dim]);
  }

  const auto operand = [&](const at::Tensor& given, Role role) {
    const at::Tensor tensor = given.view(layout.shape(role));
    return layout.to_layer(type ? tensor.to(*type) : tensor, role);
  };
  const Axes ones(size.size(), 1);
  Call layer{call.result,
             operand(call.first, call.first_role()),
             operand(call.second, call.second_role()),
             std::nullopt,
             size,
             {ones, padding, ones, layout.groups(), layout.channels_last()}};
  if (layout.has_boundary()) layer.settings.boundary = call.sliding.boundary;
  if (is_transposed && call.result == Role::kWeight) {
    std::swap(layer.first, layer.second);
  } else if (is_transposed) {
    layer.result = call.first_role();
  }
  return layer;
}

// A GPU's kernels for lines read 16-bit signals under a float32 kernel as they are.
bool may_keep_16_bits(const SignalCall& call, const SignalLayout& layout) {
  const auto type_of = [&](Role role) {
    return role == call.result
               ? call.dtype
               : (role == call.first_role() ? call.first : call.second).scalar_type();
  };
  const at::ScalarType images = type_of(Role::kInput);
  return call.first.is_cuda() && (images == at::kHalf || images == at::kBFloat16) &&
         type_of(Role::kOutput) == images && type_of(Role::kWeight) == at::kFloat &&
         layout.margins().size() == 1 && !layout.channels_last() && !layout.has_boundary();
}

// The result in the layer's dtype and order.
at::Tensor run_layer(const SignalCall& call, const SignalLayout& layout) {
  if (may_keep_16_bits(call, layout)) {
    Call layer = layer_of(call, layout, std::nullopt);
    layer.settings.has_wide_weight = true;
    const at::Tensor result = run_convolution(kSignal, layer);
    if (result.defined()) return layout.from_layer(result, call.result);
  }
  return layout.from_layer(layer_of(call, layout, layer_type(call, layout)).dispatch(),
                           call.result);
}

at::Tensor compute(const SignalCall& call) {
  if (call.first.is_complex() != call.second.is_complex()) {
    // Two real convolutions are less work than a complex one.
    const auto with = [&](at::Tensor (*part)(const at::Tensor&)) {
      SignalCall real = call;
      at::Tensor& operand = call.first.is_complex() ? real.first : real.second;
      operand = part(operand);
      real.dtype = at::toRealValueType(call.dtype);
      return compute(real);
    };
    return at::complex(with(at::real), with(at::imag));
  }
  const SignalLayout layout(call);
  at::Tensor values = filter_by_kept_spectrum(call, layout);
  if (!values.defined()) values = run_layer(call, layout);
  if (!at::isComplexType(call.dtype)) values = at::real(values);
  const bool is_ready = values.scalar_type() == call.dtype && values.is_contiguous() &&
                        values.storage().nbytes() == values.nbytes();
  if (!is_ready)
    values = allocate(values.sizes(), values.options().dtype(call.dtype)).copy_(values);
  return at::_unsafe_view_symint(values, call.size);
}

at::Tensor run(const SignalCall& call) {
  call.check();
  const auto unfilled = [&] {
    return at::empty_symint(call.size, call.first.options().dtype(call.dtype));
  };
  if (call.first.is_meta()) return unfilled();
  require_own_storage(kSignal, "input", call.first);
  require_own_storage(kSignal, call.second_name(), call.second);
  if (call.first.numel() == 0 || call.second.numel() == 0) return unfilled().zero_();
  const at::AutoDispatchBelowADInplaceOrView below;
  return compute(call);
}

void implement(torch::Library& library) { library.impl(kSignal, TORCH_FN(signal_kernel<run>)); }

}  // namespace

TORCH_LIBRARY_IMPL(convkit, CPU, library) { implement(library); }
TORCH_LIBRARY_IMPL(convkit, CUDA, library) { implement(library); }
TORCH_LIBRARY_IMPL(convkit, Meta, library) { implement(library); }

}  // namespace convkit
