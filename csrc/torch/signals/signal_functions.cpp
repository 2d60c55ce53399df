// The operators behind convolve, correlate and Filter. They judge what a user passes, and make a
// SignalCall of it, which brings the derivatives and the batching rule.
#include <numeric>

#include <c10/core/DefaultDtype.h>
#include <torch/library.h>

#include "call.h"
#include "signal_call.h"
#include "storage.h"

namespace convkit {
namespace {

at::Tensor as_floating(const char* function, const char* argument, const at::Tensor& tensor) {
  require_storage(function, argument, tensor);
  const at::ScalarType type = tensor.scalar_type();
  if (at::isIntegralType(type, /*includeBool=*/true))
    return tensor.to(c10::get_default_dtype_as_scalartype());
  TORCH_CHECK_NOT_IMPLEMENTED(
      type == at::kHalf || type == at::kBFloat16 || type == at::kFloat || type == at::kDouble ||
          type == at::kComplexFloat || type == at::kComplexDouble,
      function, ": ", argument,
      " must be bool, an integer type, float16, bfloat16, float32, float64, complex64 or "
      "complex128, but got ",
      type);
  return tensor;
}

at::ScalarType result_type(at::ScalarType signal, at::ScalarType kernel) {
  const bool stays_16_bit = at::isReducedFloatingType(signal) && kernel == at::kFloat;
  return stays_16_bit ? signal : at::promoteTypes(signal, kernel);
}

// Counted from the end, in the user's order.
at::DimVector named_dims(const char* function, at::OptionalIntArrayRef dim, int64_t input_dims,
                         int64_t kernel_dims) {
  if (!dim.has_value()) {
    TORCH_CHECK_VALUE(kernel_dims >= 1 && kernel_dims <= std::min(kMaxRank, input_dims), function,
                      ": without dim, kernel must have one to three dimensions and no more than "
                      "input, but it has ",
                      kernel_dims, " and input ", input_dims,
                      ". Pass dim, to say along which it slides");
    at::DimVector dims(kernel_dims);
    std::iota(dims.begin(), dims.end(), -kernel_dims);
    return dims;
  }
  TORCH_CHECK_VALUE(!dim->empty() && dim->size() <= kMaxRank, function,
                    ": dim must name one to three dimensions, but got ", *dim);
  at::DimVector dims;
  for (const int64_t named : *dim) {
    TORCH_CHECK_VALUE(named >= -input_dims && named < input_dims, function, ": input has ",
                      input_dims, " dimensions, so dim must be from ", -input_dims, " to ",
                      input_dims - 1, ", but got ", *dim);
    const int64_t from_end = named < 0 ? named : named - input_dims;
    TORCH_CHECK_VALUE(std::find(dims.begin(), dims.end(), from_end) == dims.end(), function,
                      ": dim must name each dimension once, but got ", *dim);
    dims.push_back(from_end);
  }
  return dims;
}

// A view that lines up with the input from the right.
at::Tensor lined_up(at::Tensor kernel, at::IntArrayRef dims) {
  if (kernel.dim() != static_cast<int64_t>(dims.size())) return kernel;
  at::DimVector own_dims(dims.size());
  std::iota(own_dims.begin(), own_dims.end(), 0);
  const int64_t reach = -*std::min_element(dims.begin(), dims.end());
  if (reach == kernel.dim() && std::is_sorted(dims.begin(), dims.end())) return kernel;
  while (kernel.dim() < reach) kernel = kernel.unsqueeze(-1);
  return kernel.movedim(own_dims, dims);
}

// The convolution of an input of size `shape`, with `signal` in that input's place.
SignalCall convolution(const char* function, const at::Tensor& signal, SymInts shape,
                       const at::Tensor& kernel, std::string_view mode, std::string_view boundary,
                       at::OptionalIntArrayRef dim) {
  const at::DimVector dims =
      named_dims(function, dim, static_cast<int64_t>(shape.size()), kernel.dim());
  Sliding sliding{dims, parse_mode(function, mode), parse_boundary(function, boundary),
                  /*flips=*/true, Spectrum::kOnce};
  std::sort(sliding.dims.begin(), sliding.dims.end());
  TORCH_CHECK(signal.device() == kernel.device(), function, ": input (on ", signal.device(),
              ") and kernel (on ", kernel.device(), ") should be on the same device");
  const at::Tensor taps = lined_up(as_floating(function, "kernel", kernel), dims);
  c10::SymDimVector size = output_shape(function, shape, taps.sym_sizes(), sliding);
  const at::Tensor samples = as_floating(function, "input", signal);
  const at::ScalarType dtype = result_type(samples.scalar_type(), taps.scalar_type());
  return {Role::kOutput, samples, taps, std::move(size), dtype, std::move(sliding)};
}

at::Tensor convolve_signal(const at::Tensor& input, const at::Tensor& kernel, std::string_view mode,
                           std::string_view boundary, at::OptionalIntArrayRef dim,
                           bool correlates) {
  SignalCall call = convolution(correlates ? "correlate" : "convolve", input, input.sym_sizes(),
                                kernel, mode, boundary, dim);
  if (correlates) {
    call.second = call.second.conj();
    call.sliding.flips = false;
  }
  return call.dispatch();
}

at::Tensor apply_filter(const at::Tensor& signal, const at::Tensor& kernel, at::IntArrayRef shape,
                        std::string_view mode, std::string_view boundary,
                        at::OptionalIntArrayRef dim, bool adjoint, bool by_layer) {
  const char* function = adjoint ? "Filter.adjoint" : "Filter";
  const SymInts input_shape = c10::fromIntArrayRefSlow(shape);
  SignalCall call = convolution(function, signal, input_shape, kernel, mode, boundary, dim);
  const SymInts expected = adjoint ? SymInts(call.size) : input_shape;
  TORCH_CHECK_VALUE(has_size(signal, expected), function, ": with shape ", shape,
                    ", input must have size ", expected, ", but got ", signal.sym_sizes());
  // A compiler may run its graph in a pool of memory from which nothing may be kept.
  if (!signal.key_set().has_any(kTracingKeys)) call.sliding.spectrum = Spectrum::kKept;
  if (by_layer) call.sliding.spectrum = Spectrum::kByLayer;
  if (adjoint) {
    call.result = Role::kInput;
    call.second = call.second.conj();
    call.size = c10::SymDimVector(input_shape);
  }
  return call.dispatch();
}

void check_storage(const at::Tensor& tensor, std::string_view function, std::string_view argument) {
  require_storage(std::string(function).c_str(), std::string(argument).c_str(), tensor);
}

void implement_all(torch::Library& library) {
  library.impl("_convolve_signal", TORCH_FN(convolve_signal));
  library.impl("_apply_filter", TORCH_FN(apply_filter));
  library.impl("_check_storage", TORCH_FN(check_storage));
}

}  // namespace

TORCH_LIBRARY_IMPL(convkit, CompositeImplicitAutograd, library) { implement_all(library); }
TORCH_LIBRARY_IMPL(convkit, FuncTorchBatchedDecomposition, library) { implement_all(library); }
// In inference mode, PyTorch's fallback would copy such a view before its storage is checked.
TORCH_LIBRARY_IMPL(convkit, Conjugate, library) { implement_all(library); }
TORCH_LIBRARY_IMPL(convkit, Negative, library) { implement_all(library); }

}  // namespace convkit
