#include "call_part.h"

#include <cmath>

namespace convkit::routing {

CallPart::CallPart(const AtenCall& whole, double share)
    : whole_(whole), input_(whole.input), gradient_(whole.gradient) {
  const auto output = whole.call(Role::kOutput).result_shape();
  const auto shorten = [](at::Tensor& tensor, int64_t dim, int64_t cut) {
    if (tensor.defined()) tensor = tensor.narrow(dim, 0, tensor.size(dim) - cut);
  };
  for (int64_t dim = 0; dim < input_.dim(); dim += dim == 0 ? 2 : 1) {
    const int64_t stride = dim == 0 ? 1 : whole.stride[whole.stride.size() == 1 ? 0 : dim - 2];
    // A cell is one element of the coarser tensor, and a stride of them in the finer.
    int64_t cells = output[dim].expect_int();
    int64_t pixels = input_.size(dim);
    if (whole.transposed) std::swap(cells, pixels);
    const auto kept = static_cast<int64_t>(std::ceil(product(cells, share)));
    const int64_t cut = clamped(cells - kept, 0, (pixels - 1) / stride);
    shorten(input_, dim, whole.transposed ? cut : cut * stride);
    shorten(gradient_, dim, whole.transposed ? cut * stride : cut);
    share *= product(cells) / product(cells - cut);
  }
}

}  // namespace convkit::routing
