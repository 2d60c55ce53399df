#pragma once

#include "gpu/device/queue.h"
#include "gpu/kept_spectra/plan.h"

namespace convkit::gpu {

// Mends the results of a kept spectrum as those of a layer (mending/mending.h). `troubles` are two
// flags: from the load, and from the store. `room` takes a complex kernel as four real ones.
void mend_kept(const KeptShape& shape, const KeptKernel& kernel, const float* source, float* target,
               const int* troubles, float* room, const Queue& queue);

}  // namespace convkit::gpu
