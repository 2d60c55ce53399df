// Refuses operands whose storage has been freed or shrunk, as sharded training leaves a weight
// between its uses. PyTorch's own copies do not look either, so this must come before any of them.
#pragma once

#include "operators.h"

namespace convkit {

// For CPU and GPU kernels, which read the tensor's own storage.
void require_own_storage(const char* function, const char* argument, const at::Tensor& tensor);

// For the kernels above those. It sees through the wrappers of torch.func, and passes over
// subclasses and whatever else keeps its values elsewhere or has none.
void require_storage(const char* function, const char* argument, const at::Tensor& tensor);

inline void require_layer_storage(const char* function, const at::Tensor& input,
                                  const at::Tensor& weight, const OptionalTensor& bias) {
  require_storage(function, "input", input);
  require_storage(function, "weight", weight);
  if (bias.has_value()) require_storage(function, "bias", *bias);
}

}  // namespace convkit
