#pragma once

#include "core/box_copy.h"
#include "gpu/device/queue.h"

namespace convkit::gpu {

void copy_box(const BoxCopy& copy, const Queue& queue);

}  // namespace convkit::gpu
