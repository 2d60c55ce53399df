#include <torch/library.h>

TORCH_LIBRARY(convkit, library) {
  const std::vector<at::Tag> tags{at::Tag::pt2_compliant_tag};
  library.def(
      "fft_conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, "
      "int[2] padding=0, int[2] dilation=1, SymInt groups=1) -> Tensor",
      tags);
  library.def(
      "fft_conv2d.padding(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, "
      "str padding=\"valid\", int[2] dilation=1, SymInt groups=1) -> Tensor",
      tags);
  library.def(
      "conv_transpose2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, "
      "int[2] padding=0, int[2] output_padding=0, SymInt groups=1, int[2] dilation=1) -> Tensor",
      tags);
  library.def("half_complex_repack(Tensor input) -> Tensor", tags);
  library.def("half_complex_pack(Tensor first, Tensor second) -> Tensor", tags);
  library.def("half_complex_unpack(Tensor input) -> (Tensor, Tensor)", tags);

  // A Call (call.h), spelled out. Derivatives and batching rules are written in it, so traced
  // graphs that users store may name it: its schema must not change.
  library.def(
      "_convolve(Tensor first, Tensor second, Tensor? bias, int result, SymInt[2] size, "
      "int[2] stride, int[2] padding, int[2] dilation, int groups, bool channels_last) -> Tensor",
      tags);
}
