// A GPU's part in PlanarCopies.
#pragma once

#include "gpu/device/queue.h"
#include "planar/algorithm.h"

namespace convkit::gpu {

// Lanes along the channels, then along the pixels, so that both sides move whole sectors.
constexpr int kChannelLanes = 8;
constexpr int kPixelLanes = 4;
constexpr int kWideChannels = 4;  // of a thread, where they are aligned

double copy_seconds(const Search& search, const PlanarCopy& copy);
void copy_planes(const PlanarCopy& copy, const Queue& queue);

}  // namespace convkit::gpu
