// What lies outside a signal, as numpy.pad would fill it, to any width.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/boundary.h"

namespace convkit {

// Along `dim`, a signal of `length` samples lies between two margins.
struct Margins {
  int64_t dim;
  int64_t before;
  int64_t length;
  int64_t after;

  int64_t extent() const { return before + length + after; }
};

// Fills `extended` with `signal` and its margins. The boundary is any but kZeros.
void extend(const at::Tensor& extended, const at::Tensor& signal, c10::ArrayRef<Margins> axes,
            Boundary boundary);

// Its adjoint, in place: adds each margin to the samples that it repeats, in a fixed order.
// Returns the view of the signal.
at::Tensor fold(at::Tensor extended, c10::ArrayRef<Margins> axes, Boundary boundary);

}  // namespace convkit
