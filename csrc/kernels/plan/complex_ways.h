// How a complex convolution with one input for each group is run.
#pragma once

#include "plan/planner.h"

namespace convkit {

enum class ComplexWay {
  kAsItLies,    // Problem::is_complex
  kOneLayer,    // a real one, whose channels are the parts
  kFourLayers,  // on the parts alone, by direct sums
};

struct ComplexChoice {
  ComplexWay way;
  double score;  // of its plans together, without the passes around them
};

// By the plans' estimates. The strides of `complex` count whole values.
ComplexChoice fastest_way(const Problem& complex, const DeviceLimits& device,
                          const PlanOptions& options);

}  // namespace convkit
