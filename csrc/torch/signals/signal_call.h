// The one form that convolve, correlate, Filter and all their derivatives take.
#pragma once

#include "core/problem.h"
#include "operators.h"

namespace convkit {

// A tensor has one of these while a compiler traces it.
constexpr c10::DispatchKeySet kTracingKeys{c10::DispatchKey::Python,
                                           c10::DispatchKey::Functionalize};

constexpr const char* kSignal = "_signal";

enum class Mode : int { kFull, kSame, kCausal, kValid };

// What may become of the kernel's spectrum (kept_route.h).
enum class Spectrum : int {
  kOnce,
  kKept,     // The caller passes this kernel again and again.
  kByLayer,  // The caller needs rounding errors to stay within a layer's tiles.
};

// How a kernel slides over an input.
struct Sliding {
  at::DimVector dims;  // ascending, and counted from the end
  Mode mode;
  Boundary boundary;
  bool flips;  // the kernel: a convolution, not a correlation
  Spectrum spectrum;

  bool slides(int64_t dim) const { return std::find(dims.begin(), dims.end(), dim) != dims.end(); }
};

// In these, `function` is the name that errors begin with.
Mode parse_mode(const char* function, std::string_view name);
Boundary parse_boundary(const char* function, std::string_view name);
c10::SymDimVector output_shape(const char* function, c10::SymIntArrayRef input,
                               c10::SymIntArrayRef kernel, const Sliding& sliding);

// Computes the tensor in the role `result` from the other two, as a Call does; the weight is the
// kernel. All three line up from the right, and may differ in dtype. Along the dimensions that do
// not slide, input and kernel broadcast to the output. Nothing is conjugated.
struct SignalCall {
  Role result;
  at::Tensor first;        // the input; for an input, the output
  at::Tensor second;       // the kernel; for a kernel, the output
  c10::SymDimVector size;  // of the result, which is contiguous
  at::ScalarType dtype;    // of the result; a real one takes the real part
  Sliding sliding;

  Role first_role() const { return result == Role::kInput ? Role::kOutput : Role::kInput; }
  Role second_role() const { return result == Role::kWeight ? Role::kOutput : Role::kWeight; }

  // What errors call `second`; `first` is always the input.
  const char* second_name() const { return result == Role::kWeight ? "output gradient" : "kernel"; }

  c10::SymIntArrayRef shape_of(Role role) const {
    if (role == result) return size;
    return (role == first_role() ? first : second).sym_sizes();
  }

  // That the three tensors fit together.
  void check() const;

  // Runs it through the dispatcher, as convkit::_signal.
  at::Tensor dispatch() const;
};

// A kernel of convkit::_signal.
template <at::Tensor (*kRun)(const SignalCall&)>
at::Tensor signal_kernel(const at::Tensor& first, const at::Tensor& second, int64_t result,
                         c10::SymIntArrayRef size, at::ScalarType dtype, at::IntArrayRef dims,
                         std::string_view mode, std::string_view boundary, bool flips,
                         int64_t spectrum) {
  TORCH_CHECK(result >= 0 && result <= static_cast<int64_t>(Role::kWeight), kSignal,
              ": bad result");
  return kRun({static_cast<Role>(result),
               first,
               second,
               c10::SymDimVector(size),
               dtype,
               {at::DimVector(dims), parse_mode(kSignal, mode), parse_boundary(kSignal, boundary),
                flips, static_cast<Spectrum>(spectrum)}});
}

}  // namespace convkit
