// Under autocast the convolutions run in the lower precision, as PyTorch's own do.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include "call.h"
#include "storage.h"

namespace convkit {
namespace {

template <c10::DeviceType kDevice>
struct On {
  template <class Operator, class... Rest>
  struct Kernel {
    static at::Tensor run(const at::Tensor& input, const at::Tensor& weight,
                          const OptionalTensor& bias, Rest... rest) {
      const c10::impl::ExcludeDispatchKeyGuard below(
          at::autocast::get_autocast_dispatch_key_from_device_type(kDevice));
      require_layer_storage(Operator::kName, input, weight, bias);
      const auto lowered = [](const auto& tensor) {
        return at::autocast::cached_cast(at::autocast::get_autocast_dtype(kDevice), tensor,
                                         kDevice);
      };
      return Convolution<Operator>::handle().call(lowered(input), lowered(weight), lowered(bias),
                                                  rest...);
    }
  };
};

}  // namespace

TORCH_LIBRARY_IMPL(convkit, AutocastCPU, library) {
  implement_layer_operators<On<c10::kCPU>::Kernel>(library);
}
TORCH_LIBRARY_IMPL(convkit, AutocastCUDA, library) {
  implement_layer_operators<On<c10::kCUDA>::Kernel>(library);
}

}  // namespace convkit
