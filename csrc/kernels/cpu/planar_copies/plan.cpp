#include "cpu/planar_copies/planar_copies.h"
#include "cpu/shared/costs.h"

namespace convkit::cpu {
namespace {

// For a vector of one pixel's channels, both ways.
const Cost kVectorCycles{"cpu.planar_copies.vector_cycles", 8};
const Cost kByteCycles{"cpu.planar_copies.byte_cycles", 0.2};  // twice that from memory

}  // namespace

double copy_seconds(const Search& search, const PlanarCopy& copy) {
  const CostTable& costs = search.costs;
  const double pixels = product(copy.samples, copy.rows, copy.width);
  const double bytes = product(pixels, copy.channels, element_bytes(copy.dtype));
  const double cycles = product(pixels, ceil_div(copy.channels, lanes_of(search)),
                                costs[kVectorCycles] + 2 * conversion_cycles(search)) +
                        bytes * (1 + far_share(bytes)) * costs[kByteCycles];
  return (cycles / search.device.processors + costs[kForkCycles]) * costs[kCycleSeconds];
}

}  // namespace convkit::cpu
