// The first samples, slices or rows of a call. PyTorch takes at least as long for the whole.
#pragma once

#include "aten_call.h"

namespace convkit::routing {

class CallPart {
 public:
  // About this share of the results, or as few as can be.
  CallPart(const AtenCall& whole, double share);

  // It refers to this part's tensors.
  AtenCall call() const { return {whole_, input_, gradient_}; }

 private:
  const AtenLayer& whole_;
  at::Tensor input_;
  at::Tensor gradient_;
};

}  // namespace convkit::routing
