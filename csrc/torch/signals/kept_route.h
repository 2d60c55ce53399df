// Which signal calls go to kept spectra (spectral/kept_shape.h), and not to a layer.
#pragma once

#include "gpu/kept_spectra/plan.h"
#include "signal_layout.h"

namespace convkit {

// Nothing unless the call slides one kernel along its last dimensions, in one dtype of at least 32
// bits.
std::optional<KeptShape> kept_shape(const SignalCall& call, const SignalLayout& layout);

// What else each way has to do.
struct KeptRival {
  bool transforms_kernel;
  int layer_passes = 0;  // over the images, by PyTorch
};

// On a GPU. Nothing if it cannot run; or, given a rival, if that should be faster.
std::optional<gpu::KeptPlan> kept_plan(const KeptShape& shape, const at::Device& device,
                                       const std::optional<KeptRival>& rival);

// For memory that is about to be written whole.
at::Tensor allocate(at::IntArrayRef size, const at::TensorOptions& options);
inline at::Tensor allocate_bytes(int64_t count, const at::Tensor& like) {
  return allocate(count, like.options().dtype(at::kByte));
}
inline char* bytes_of(const at::Tensor& tensor) { return static_cast<char*>(tensor.data_ptr()); }
inline float* floats_of(const at::Tensor& tensor) {
  return static_cast<float*>(const_cast<void*>(tensor.const_data_ptr()));
}

// The call's result, in layout.shape(call.result). It is undefined if a layer should compute it.
at::Tensor filter_by_kept_spectrum(const SignalCall& call, const SignalLayout& layout);

}  // namespace convkit
