#pragma once

#include "core/device.h"
#include "signature.h"

namespace convkit::routing {

// How fast PyTorch could be, at best: so a plan that is estimated well below this wins.
double least_torch_seconds(const Signature& signature, const Problem& problem,
                           const DeviceLimits& device);

}  // namespace convkit::routing
