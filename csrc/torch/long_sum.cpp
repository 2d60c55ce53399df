// The kernels of convkit::_long_sum. Over several dimensions, or very long ones, PyTorch's sum adds
// long chains of terms one by one, and equal terms all round the same way. So this sums in stages
// whose chains are short. It is an operator so that no compiler merges the stages again, and so
// that they can depend on sizes and strides that a graph keeps symbolic. On a GPU, the usual
// gradients have kernels of their own, which are up to seven times as fast.
#include "long_sum.h"

#include <algorithm>
#include <functional>

#include <ATen/OpMathType.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "convolution.h"
#include "derivatives.h"
#include "gpu_glue.h"
#include "runtime.h"
#include "storage.h"

namespace convkit {
namespace {

// A chain of n equal float32 terms is off by up to about n * 2e-8.
constexpr int64_t kLongestChain = 64;
// 16-bit terms are added in float32 too, and their own rounding hides chains as long as any GPU's.
constexpr int64_t kLongest16BitChain = 256 * kLongestChain;
// A GPU spreads a sum over 2048 accumulators where its terms are adjacent, else over at least 16.
constexpr int64_t kAdjacentRun = 2048 * kLongestChain;
constexpr int64_t kScatteredRun = 16 * kLongestChain;
// With results as few as a bias has, it also shares each among at least 16 workgroups.
constexpr int64_t kSharedRun = 16 * kScatteredRun;
// A CPU sums evenly spaced terms in a cascade of four levels, here of 32 terms each.
constexpr int64_t kCascadeRun = int64_t{32} * 32 * 32 * 32;

// How many of a sum's terms follow each other evenly spaced, along the innermost dimensions.
int64_t row_length(const at::Tensor& values, at::IntArrayRef dims) {
  int64_t length = 1;
  int64_t step = 0;
  bool is_even = true;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    if (values.size(*dim) == 1) continue;
    const int64_t stride = values.stride(*dim);
    if (length == 1) step = stride;
    if (stride < step) return 1;
    is_even = is_even && stride == step * length;
    if (is_even) length *= values.size(*dim);
  }
  return length;
}

int64_t longest_run(const at::Tensor& values, int64_t dim) {
  return values.size(dim) > 1 && values.stride(dim) == 1 ? kAdjacentRun : kScatteredRun;
}

bool needs_stages(const at::Tensor& values, at::IntArrayRef dims) {
  if (values.numel() == 0) return false;
  int64_t terms = 1;
  for (const int64_t dim : dims) terms *= values.size(dim);
  const bool is_16_bit = at::isReducedFloatingType(values.scalar_type());
  if (values.is_cpu()) {
    const int64_t row = row_length(values, dims);
    const int64_t chain = terms / row;
    return is_16_bit ? chain > kLongest16BitChain : chain > kLongestChain || row > kCascadeRun;
  }
  if (is_16_bit) return false;
  return terms > std::max(kSharedRun, longest_run(values, dims.back()));
}

// Makes one row of the last two dimensions where that is a view, as long rows are summed faster.
at::Tensor with_long_rows(const at::Tensor& values, at::IntArrayRef dims) {
  const bool sums_both = dims.size() > 1 && dims.end()[-2] == values.dim() - 2;
  const bool joins = sums_both && values.stride(-1) <= 1 &&
                     values.stride(-2) == values.size(-1) * values.stride(-1);
  return joins ? values.flatten(-2).unsqueeze(-2) : values;
}

// Each stage shortens the longest dimension, which leaves the fewest partial sums.
at::Tensor sum_in_stages(const at::Tensor& given, at::IntArrayRef dims, at::ScalarType type) {
  if (!needs_stages(given, dims)) return given.sum(dims, /*keepdim=*/false, type);
  const at::Tensor values = with_long_rows(given, dims);
  const int64_t dim = *std::max_element(dims.rbegin(), dims.rend(), [&](int64_t a, int64_t b) {
    return values.size(a) < values.size(b);
  });
  const int64_t length = values.size(dim);
  const int64_t run = std::min(length, longest_run(values, dim));
  const int64_t whole = length / run * run;
  const at::Tensor runs = values.narrow(dim, 0, whole).unflatten(dim, {whole / run, run});
  at::Tensor sums = sum_in_stages(runs.sum(dim + 1, /*keepdim=*/false, type), dims, type);
  if (whole < length) sums += sum_in_stages(values.narrow(dim, whole, length - whole), dims, type);
  return sums;
}

void check_dims(const at::Tensor& input, at::IntArrayRef dims) {
  TORCH_CHECK(
      !dims.empty() && dims.front() >= 0 && dims.back() < input.dim() &&
          std::adjacent_find(dims.begin(), dims.end(), std::greater_equal<>()) == dims.end(),
      kLongSum, ": dims must be ascending dimensions of input, but got ", dims);
}

// By our own kernels, for a dense tensor of which one dimension is left. Else undefined.
at::Tensor sum_channels(const at::Tensor& input, at::IntArrayRef dims) {
  const at::ScalarType type = input.scalar_type();
  if (!input.is_cuda() || input.numel() == 0 ||
      static_cast<int64_t>(dims.size()) + 1 != input.dim() ||
      !(type == at::kFloat || type == at::kHalf || type == at::kBFloat16) ||
      !input.is_non_overlapping_and_dense())
    return {};
  int64_t kept = 0;
  for (const int64_t dim : dims) kept += dim == kept ? 1 : 0;
  const int64_t channels = input.size(kept);
  const int64_t terms = input.numel() / channels;
  if (std::max(channels, terms) >= gpu::kMostChannelTerms) return {};
  const int64_t inner = channels == 1 ? terms : input.stride(kept);
  const c10::DeviceGuard guard(input.device());
  const at::Tensor sums = at::empty({channels}, input.options());
  const gpu::ChannelSums job{dtype_of(input),
                             input.const_data_ptr(),
                             sums.mutable_data_ptr(),
                             terms / inner,
                             channels,
                             inner};
  const int index = input.device().index();
  const at::Tensor workspace =
      at::empty({gpu::ChannelSumLayout(job, device_limits(index)).workspace_bytes(job)},
                input.options().dtype(at::kByte));
  sum_channels_on_gpu(index, job, static_cast<char*>(workspace.mutable_data_ptr()));
  return sums;
}

at::Tensor sum(const at::Tensor& input, at::IntArrayRef dims) {
  check_dims(input, dims);
  require_own_storage(kLongSum, "input", input);
  if (at::Tensor sums = sum_channels(input, dims); sums.defined()) return sums;
  // Naming the type keeps autocast from choosing another.
  const at::ScalarType type = input.scalar_type();
  if (!needs_stages(input, dims)) return input.sum(dims, /*keepdim=*/false, type);
  return sum_in_stages(input, dims, at::toOpMathType(type)).to(type);
}

at::Tensor sum_meta(const at::Tensor& input, at::IntArrayRef dims) {
  check_dims(input, dims);
  c10::SymDimVector shape(input.sym_sizes());
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) shape.erase(shape.begin() + *dim);
  return at::empty_symint(shape, input.options());
}

Tensors backward(const Tensors& gradients, const Saved& saved) {
  at::Tensor gradient = gradients[0];
  if (!gradient.defined()) return {gradient};
  for (const int64_t dim : saved.numbers) gradient = gradient.unsqueeze(dim);
  return {gradient.expand_symint(saved.sizes)};
}

at::Tensor sum_autograd(const at::Tensor& input, at::IntArrayRef dims) {
  at::Tensor result;
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    result = long_sum(input, dims);
  }
  if (requires_history(input))
    record_history("ConvkitLongSumBackward", backward, input, result, dims, input.sym_sizes());
  if (tangent(input).defined()) set_tangent(result, long_sum(tangent(input), dims));
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, CPU, library) { library.impl(kLongSum, TORCH_FN(sum)); }
TORCH_LIBRARY_IMPL(convkit, CUDA, library) { library.impl(kLongSum, TORCH_FN(sum)); }
TORCH_LIBRARY_IMPL(convkit, Meta, library) { library.impl(kLongSum, TORCH_FN(sum_meta)); }
TORCH_LIBRARY_IMPL(convkit, Autograd, library) { library.impl(kLongSum, TORCH_FN(sum_autograd)); }

}  // namespace convkit
