// The schemas of all operators. Stored graphs may name the private ones too, so each must go on
// taking every call that it takes now.
#include <torch/library.h>

#include "call.h"

namespace convkit {
namespace {

void define(torch::Library& library, const std::string& schema) {
  const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
  library.def(schema.c_str(), tags);
}

// `list` is the type of an argument with a number for each axis. The suffixes follow the names of
// the default overloads and of those with string padding.
void define_convolutions(torch::Library& library, int64_t rank, const std::string& list,
                         const char* default_suffix, const char* padding_suffix) {
  const std::string start =
      "(Tensor input, Tensor weight, Tensor? bias=None, " + list + " stride=1, ";
  const std::string end = list + " dilation=1, SymInt groups=1) -> Tensor";
  define(library,
         c10::str("fft_conv", rank, "d", default_suffix, start, list, " padding=0, ", end));
  define(library,
         c10::str("fft_conv", rank, "d", padding_suffix, start, "str padding=\"valid\", ", end));
  define(library,
         c10::str("_padded_conv", rank, "d", default_suffix,
                  "(Tensor input, Tensor weight, Tensor? bias, ", list, " stride, ", list,
                  " pads, ", list, " dilation, SymInt groups, str padding_mode) -> Tensor"));
  define(library,
         c10::str("conv_transpose", rank, "d", default_suffix, start, list, " padding=0, ", list,
                  " output_padding=0, SymInt groups=1, ", list, " dilation=1) -> Tensor"));
}

}  // namespace

TORCH_LIBRARY(convkit, library) {
  for (int64_t rank = 1; rank <= kMaxRank; ++rank) {
    define_convolutions(library, rank, c10::str("SymInt[", rank, "]"), "", ".padding");
    // Overloads are tried in this order. See int_overloads.cpp.
    define_convolutions(library, rank, c10::str("int[", rank, "]"), "._int", "._int_padding");
  }
  define(library, "half_complex_repack(Tensor input) -> Tensor");
  define(library, "half_complex_pack(Tensor first, Tensor second) -> Tensor");
  define(library, "half_complex_unpack(Tensor input) -> (Tensor, Tensor)");
  define(library, "set_routing(str choose) -> ()");

  // A Call (call.h), spelled out, in which derivatives and batching rules are written. Its lists
  // have a number for each axis, whatever the rank.
  define(library,
         "_convolve(Tensor first, Tensor second, Tensor? bias, int result, SymInt[2] size, "
         "SymInt[2] stride, SymInt[2] padding, SymInt[2] dilation, SymInt groups, "
         "bool channels_last, int boundary=0) -> Tensor");
  define(library, "_long_sum(Tensor input, int[] dims) -> Tensor");

  // What convolve, correlate and Filter call (signals/), and the SignalCall
  // (signal_call.h) that each of them comes to.
  define(library,
         "_convolve_signal(Tensor input, Tensor kernel, str mode, str boundary, int[]? dim, "
         "bool correlates) -> Tensor");
  define(library,
         "_apply_filter(Tensor input, Tensor kernel, int[] shape, str mode, str boundary, "
         "int[]? dim, bool adjoint, "
         "bool by_layer=False) -> Tensor");
  define(library,
         "_signal(Tensor first, Tensor second, int result, SymInt[] size, ScalarType dtype, "
         "int[] dims, str mode, str boundary, bool flips, int spectrum=0) -> Tensor");
  // richardson_lucy's steps on a GPU (signals/solver_steps.cpp).
  library.def("_start_solver(Tensor images, Tensor? mask, Tensor psf, str boundary) -> Tensor[]");
  library.def(
      "_run_solver(Tensor start, Tensor observed, Tensor psf, str boundary, Tensor kept, "
      "Tensor coverage, float least_coverage, Tensor floors, Tensor? background, int steps) -> "
      "Tensor");
  // For Python code that reads a tensor before any of the above does.
  define(library, "_check_storage(Tensor tensor, str function, str argument) -> ()");
}

}  // namespace convkit
