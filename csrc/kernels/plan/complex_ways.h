// A complex convolution is one real layer whose channels are the parts, or four on the parts alone.
#pragma once

#include "plan/planner.h"

namespace convkit {

// By the plans' estimates. The strides of `complex` count whole values.
bool is_faster_as_one_layer(const Problem& complex, const DeviceLimits& device,
                            const PlanOptions& options);

}  // namespace convkit
