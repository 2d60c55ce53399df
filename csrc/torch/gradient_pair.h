// Both gradients of a layer at once on a GPU: in one pass over the gradient that both read, or on
// two streams, where each fills the gaps that the other's launches leave.
#pragma once

#include "convolution.h"

namespace convkit {

struct PreferredCall {
  const Call& call;
  const Preference* preference = nullptr;
};

// Runs real, checked calls below the dispatcher, in turn where that is no slower or their
// workspaces together pass the limit. `image` is the one that is not for the weight. Errors begin
// with `name`.
std::pair<at::Tensor, at::Tensor> run_gradients(const char* name, const PreferredCall& image,
                                                const PreferredCall& weight);

// Whether the dispatcher would do nothing to a call on these but take it to our kernels,
// unless it must record a derivative.
bool goes_straight_to_kernels(at::TensorList tensors);

}  // namespace convkit
