#include "storage.h"

#include <ATen/EmptyTensor.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/TensorWrapper.h>

namespace convkit {
namespace {

// Tensors with one of these keys stand for values that their own storage need not hold.
constexpr c10::DispatchKeySet kWrappers{
    c10::DispatchKey::FuncTorchBatched, c10::DispatchKey::FuncTorchGradWrapper,
    c10::DispatchKey::Functionalize, c10::DispatchKey::Python, c10::DispatchKey::ZeroTensor};

}  // namespace

void require_own_storage(const char* function, const char* argument, const at::Tensor& tensor) {
  if (!tensor.has_storage()) return;
  const size_t held = tensor.storage().nbytes();
  const size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.element_size(), tensor.storage_offset());
  TORCH_CHECK(held >= needed, function, ": ", argument, " of size ", tensor.sizes(), " needs ",
              needed, " bytes, but its storage has been freed or shrunk to ", held);
}

void require_storage(const char* function, const char* argument, const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  if (!tensor.key_set().has_any(kWrappers)) {
    const bool is_plain = tensor.layout() == at::kStrided && !tensor.is_nested() &&
                          (tensor.is_cpu() || tensor.is_cuda());
    if (is_plain) require_own_storage(function, argument, tensor);
  } else if (const auto* batched = at::functorch::maybeGetBatchedImpl(tensor)) {
    require_storage(function, argument, batched->value());
  } else if (const auto* tracked = at::functorch::maybeGetTensorWrapper(tensor)) {
    require_storage(function, argument, tracked->value());
  }
}

}  // namespace convkit
