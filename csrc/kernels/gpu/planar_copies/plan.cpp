#include "gpu/planar_copies/planar_copies.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

const Cost kStartSeconds{"gpu.planar_copies.start_seconds", 2.5e-6};
// A copy reads and writes its bytes, but leaves some of them in the cache.
const Cost kPasses{"gpu.planar_copies.passes", 2};
const Cost kThreadInstructions{"gpu.planar_copies.thread_instructions", 150};
const Cost kPixelInstructions{"gpu.planar_copies.pixel_instructions", 30};  // of a thread

}  // namespace

double copy_seconds(const Search& search, const PlanarCopy& copy) {
  const CostTable& costs = search.costs;
  const double pixels = product(copy.samples, copy.rows, copy.width);
  const int width = copy.channels % kWideChannels == 0 ? kWideChannels : 1;
  const double instructions =
      product(pixels, round_up(copy.channels / width, kChannelLanes),
              costs[kPixelInstructions] + costs[kThreadInstructions] / packet_size(copy.dtype));
  const double bytes = product(costs[kPasses], pixels, copy.channels, element_bytes(copy.dtype));
  return costs[kStartSeconds] +
         overlapped(issue_seconds(search, instructions), memory_seconds(search, bytes));
}

}  // namespace convkit::gpu
