// From Python, PyTorch takes a bare int for an int[n] but not for a SymInt[n]. So each convolution
// has a private overload with int[n], to which a call such as fft_conv2d(x, w, stride=2) falls
// through, and which only calls the public one. torch.jit.trace needs those overloads too: it
// cannot record a SymInt[n] that was made of traced sizes.
#include <torch/library.h>

#include "call.h"

namespace convkit {
namespace {

template <class Argument>
using Concrete = std::conditional_t<std::is_same_v<Argument, SymInts>, at::IntArrayRef, Argument>;

SymInts as_symbolic(at::IntArrayRef values) { return c10::fromIntArrayRefSlow(values); }

at::IntArrayRef as_concrete(SymInts values) { return C10_AS_INTARRAYREF_SLOW(values); }

template <class Argument>
const Argument& as_concrete(const Argument& argument) {
  return argument;
}

template <class Argument>
const Argument& as_symbolic(const Argument& argument) {
  return argument;
}

template <class Operator>
std::string overload_name() {
  const std::string overload = Operator::kOverload;
  return c10::str(Operator::kName, overload.empty() ? "._int" : "._int_", overload);
}

template <class Operator, class... Rest>
struct ToInts {
  static at::Tensor run(const at::Tensor& input, const at::Tensor& weight,
                        const OptionalTensor& bias, Rest... rest) {
    static const auto handle =
        find_operator<at::Tensor(const at::Tensor&, const at::Tensor&, const OptionalTensor&,
                                 Concrete<Rest>...)>(overload_name<Operator>());
    return handle.call(input, weight, bias, as_concrete(rest)...);
  }
};

template <class Operator, class... Rest>
struct FromInts {
  static at::Tensor run(const at::Tensor& input, const at::Tensor& weight,
                        const OptionalTensor& bias, Concrete<Rest>... rest) {
    return Convolution<Operator>::handle().call(input, weight, bias, as_symbolic(rest)...);
  }
};

void implement_overloads(torch::Library& library) {
  for_each_layer_operator([&](auto op) {
    using Operator = decltype(op);
    Convolution<Operator>::template implement<FromInts>(library, overload_name<Operator>());
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, CompositeImplicitAutograd, library) { implement_overloads(library); }
TORCH_LIBRARY_IMPL(convkit, FuncTorchBatchedDecomposition, library) {
  implement_overloads(library);
}
TORCH_LIBRARY_IMPL(convkit, Tracer, library) { implement_layer_operators<ToInts>(library); }

}  // namespace convkit
