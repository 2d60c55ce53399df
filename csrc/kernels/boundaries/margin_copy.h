// Between a tensor and one that has its margins, in one launch of either back end.
#pragma once

#include <vector>

#include "boundaries/margins.h"

namespace convkit {

struct MarginCopy {
  Strided signal;
  Strided extended;
  DType dtype;
  bool folds;  // the adjoint: each sample becomes the sum of its places
  int64_t batch;
  int64_t channels;
  BoundedAxis z;
  BoundedAxis y;
  BoundedAxis x;

  // Along one axis of the tensor that is written.
  CONVKIT_INLINE int count(const BoundedAxis& axis) const {
    return folds ? axis.samples : axis.places;
  }
  const Strided& source() const { return folds ? extended : signal; }
  const Strided& target() const { return folds ? signal : extended; }
  double elements() const { return product(batch, channels, count(z), count(y), count(x)); }

  // The copy itself, and before it any that it needs: a fold first shortens margins of many periods
  // in place, so that no sum is long.
  std::vector<MarginCopy> steps(Boundary boundary) const;
};

}  // namespace convkit
