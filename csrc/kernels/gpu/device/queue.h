#pragma once

#include "core/device.h"

namespace convkit::gpu {

// Where work goes.
struct Queue {
  void* stream;
  const DeviceLimits& device;
};

}  // namespace convkit::gpu
