// The CPU, GPU, Meta and Autograd kernels of the half-complex operators.
#include "half_complex.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "cpu_glue.h"
#include "derivatives.h"
#include "gpu_glue.h"
#include "storage.h"

namespace convkit {
namespace {

constexpr int64_t kPair = 2;
constexpr int64_t kQuad = 4;

at::Tensor checked(const char* name, const char* argument, const at::Tensor& given,
                   int64_t multiple) {
  TORCH_CHECK(given.dim() > 0, name, ": ", argument, " must have at least one dimension");
  if (!given.is_meta()) require_own_storage(name, argument, given);
  const at::Tensor tensor = as_real_pairs(given);
  TORCH_CHECK(tensor.scalar_type() == at::kHalf || tensor.scalar_type() == at::kBFloat16, name,
              ": ", argument, " must be float16, bfloat16 or complex32, but got ",
              given.scalar_type());
  TORCH_SYM_CHECK((tensor.sym_size(-1) % multiple).sym_eq(0), name, ": the last dimension of ",
                  argument, " must be a multiple of ",
                  given.is_complex() ? multiple / kPair : multiple, ", but got size ",
                  given.sym_sizes());
  return tensor.is_meta() ? tensor : tensor.contiguous();
}

at::Tensor empty_with_last(const at::Tensor& like, c10::SymInt last) {
  c10::SymDimVector shape(like.sym_sizes());
  shape.back() = std::move(last);
  return at::empty_symint(shape, like.options());
}

void move(Repack::Kind kind, at::TensorList sources, at::TensorList targets) {
  const at::Device device = sources[0].device();
  if (device.is_meta()) return;
  Repack job{kind, sources[0].numel() * static_cast<int64_t>(sources.size()) / kQuad, {}, {}};
  for (size_t i = 0; i < sources.size(); ++i)
    job.sources[i] = static_cast<const uint16_t*>(sources[i].const_data_ptr());
  for (size_t i = 0; i < targets.size(); ++i)
    job.targets[i] = static_cast<uint16_t*>(targets[i].mutable_data_ptr());
  const c10::DeviceGuard guard(device);
  if (device.is_cpu()) {
    for (const at::Tensor& target : targets)
      cpu::prefer_huge_pages(target.mutable_data_ptr(), static_cast<int64_t>(target.nbytes()));
    cpu::repack(job, torch_pool());
  } else {
    repack_on_gpu(device.index(), job);
  }
}

at::Tensor repack(const at::Tensor& input) {
  const at::Tensor source = checked(kRepack, "input", input, kQuad);
  at::Tensor result = empty_with_last(source, source.sym_size(-1));
  move(Repack::Kind::kRepack, source, result);
  return result;
}

at::Tensor pack(const at::Tensor& first, const at::Tensor& second) {
  const at::Tensor a = checked(kPack, "first", first, kPair);
  const at::Tensor b = checked(kPack, "second", second, kPair);
  TORCH_CHECK(has_size(a, b.sym_sizes()), kPack,
              ": first and second should have the same size, but got ", first.sym_sizes(), " and ",
              second.sym_sizes());
  TORCH_CHECK(a.scalar_type() == b.scalar_type(), kPack, ": first (", first.scalar_type(),
              ") and second (", second.scalar_type(), ") should have the same dtype");
  TORCH_CHECK(a.device() == b.device(), kPack, ": first (on ", a.device(), ") and second (on ",
              b.device(), ") should be on the same device");
  at::Tensor result = empty_with_last(a, a.sym_size(-1) * 2);
  move(Repack::Kind::kPack, {a, b}, result);
  return result;
}

TensorPair unpack(const at::Tensor& input) {
  const at::Tensor source = checked(kUnpack, "input", input, kQuad);
  at::Tensor first = empty_with_last(source, source.sym_size(-1) / 2);
  at::Tensor second = empty_with_last(source, source.sym_size(-1) / 2);
  move(Repack::Kind::kUnpack, source, {first, second});
  return {first, second};
}

void implement_kernels(torch::Library& library) {
  library.impl(kRepack, TORCH_FN(repack));
  library.impl(kPack, TORCH_FN(pack));
  library.impl(kUnpack, TORCH_FN(unpack));
}

// The operators as maps between lists of tensors, where an undefined tensor stands for zeros. Each
// is a permutation: its tangent is itself, and its gradient is its inverse.
Tensors repack_list(const Tensors& inputs) {
  return {inputs[0].defined() ? dispatch_repack(inputs[0]) : at::Tensor()};
}

Tensors pack_list(const Tensors& inputs) {
  if (!inputs[0].defined() && !inputs[1].defined()) return {at::Tensor()};
  const auto or_zeros = [&](size_t i) {
    return inputs[i].defined() ? inputs[i] : at::zeros_like(inputs[1 - i]);
  };
  return {dispatch_pack(or_zeros(0), or_zeros(1))};
}

Tensors unpack_list(const Tensors& inputs) {
  if (!inputs[0].defined()) return Tensors(2);
  auto [first, second] = dispatch_unpack(inputs[0]);
  return {first, second};
}

template <Tensors (&kMap)(const Tensors&), Tensors (&kInverse)(const Tensors&)>
Tensors with_derivatives(const char* name, Tensors inputs) {
  // PyTorch's views carry derivatives between complex32 and float16.
  Tensors tangents;
  for (at::Tensor& input : inputs) {
    if (requires_history(input) || tangent(input).defined()) input = as_real_pairs(input);
    tangents.push_back(tangent(input));
  }
  Tensors results;
  {
    const at::AutoDispatchBelowADInplaceOrView below;
    results = kMap(inputs);
  }
  if (requires_history(inputs)) {
    record_history(
        name, [](const Tensors& gradients, const Saved& /*saved*/) { return kInverse(gradients); },
        inputs, results);
  }
  tangents = kMap(tangents);
  for (size_t i = 0; i < results.size(); ++i) {
    if (tangents[i].defined()) set_tangent(results[i], tangents[i]);
  }
  return results;
}

at::Tensor repack_autograd(const at::Tensor& input) {
  require_storage(kRepack, "input", input);
  return with_derivatives<repack_list, repack_list>("ConvkitRepackBackward", {input})[0];
}

at::Tensor pack_autograd(const at::Tensor& first, const at::Tensor& second) {
  require_storage(kPack, "first", first);
  require_storage(kPack, "second", second);
  return with_derivatives<pack_list, unpack_list>("ConvkitPackBackward", {first, second})[0];
}

TensorPair unpack_autograd(const at::Tensor& input) {
  require_storage(kUnpack, "input", input);
  const Tensors results =
      with_derivatives<unpack_list, pack_list>("ConvkitUnpackBackward", {input});
  return {results[0], results[1]};
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, CPU, library) { implement_kernels(library); }
TORCH_LIBRARY_IMPL(convkit, CUDA, library) { implement_kernels(library); }
TORCH_LIBRARY_IMPL(convkit, Meta, library) { implement_kernels(library); }

TORCH_LIBRARY_IMPL(convkit, Autograd, library) {
  library.impl(kRepack, TORCH_FN(repack_autograd));
  library.impl(kPack, TORCH_FN(pack_autograd));
  library.impl(kUnpack, TORCH_FN(unpack_autograd));
}

}  // namespace convkit
