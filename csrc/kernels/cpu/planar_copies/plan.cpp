#include "cpu/planar_copies/planar_copies.h"
#include "cpu/shared/costs.h"

namespace convkit::cpu {
namespace {

// For a vector of one pixel's channels, both ways.
const Cost kVectorCycles{"cpu.planar_copies.vector_cycles", 8};
const Cost kShortPixelsCycles{"cpu.planar_copies.short_pixels_cycles", 6};  // for a vector of them
const Cost kByteCycles{"cpu.planar_copies.byte_cycles", 0.2};  // twice that from memory

}  // namespace

double copy_seconds(const Search& search, const PlanarCopy& copy) {
  const CostTable& costs = search.costs;
  const double pixels = product(copy.samples, copy.rows, copy.width);
  const double bytes = product(pixels, copy.channels, element_bytes(copy.dtype));
  const int lanes = lanes_of(search);
  const bool is_short = has_short_pixels(copy, lanes);
  const double vectors = is_short ? product(pixels, copy.channels) / lanes
                                  : product(pixels, ceil_div(copy.channels, lanes));
  const double cycles = vectors * (costs[is_short ? kShortPixelsCycles : kVectorCycles] +
                                   2 * conversion_cycles(search)) +
                        bytes * (1 + far_share(bytes)) * costs[kByteCycles];
  return (cycles / search.device.processors + costs[kForkCycles]) * costs[kCycleSeconds];
}

}  // namespace convkit::cpu
