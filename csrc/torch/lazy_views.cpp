// A conjugate or negative view is copied before a kernel sees it. PyTorch's fallback would do that
// too, but without a look at the storage.
#include <torch/library.h>

#include "call.h"
#include "half_complex.h"
#include "signals/signal_call.h"
#include "storage.h"

namespace convkit {
namespace {

// A kept spectrum is found by its kernel's storage, so that view goes through; but not into a
// compiler's graph, which would lose its sign.
bool keeps_view(const c10::OperatorHandle& op, c10::DispatchKeySet keys, size_t argument) {
  return argument == 1 && !keys.has(c10::DispatchKey::Meta) && !keys.has_any(kTracingKeys) &&
         op.schema().name() == c10::str("convkit::", kSignal);
}

void resolve_views(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  for (size_t index = 0; index < arguments.size(); ++index) {
    c10::IValue& value = torch::jit::peek(*stack, index, arguments.size());
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    require_storage(op.schema().name().c_str(), arguments[index].name().c_str(), value.toTensor());
    if (!keeps_view(op, keys, index)) value = value.toTensor().resolve_conj().resolve_neg();
  }
  const c10::DispatchKeySet views{c10::DispatchKey::Conjugate, c10::DispatchKey::Negative};
  op.redispatchBoxed(keys - views, stack);
}

void implement_all(torch::Library& library) {
  const auto implement = [&](const std::string& name) {
    library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<resolve_views>());
  };
  for_each_layer_operator([&](auto op) { implement(Convolution<decltype(op)>::full_name()); });
  for (const char* name : {Convolve::kName, kSignal, kRepack, kPack, kUnpack}) implement(name);
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, Conjugate, library) { implement_all(library); }
TORCH_LIBRARY_IMPL(convkit, Negative, library) { implement_all(library); }

}  // namespace convkit
