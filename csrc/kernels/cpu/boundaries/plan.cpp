#include "cpu/boundaries/boundaries.h"
#include "cpu/shared/costs.h"

namespace convkit::cpu {
namespace {

// Measured on an AMD EPYC. `regret` draws no boundaries, so these are not fitted.
constexpr double kRunCycles = 60;             // of a row, or in channels_last of a pixel
constexpr double kExtendedElementCycles = 2;  // of a margin
constexpr double kFoldedElementCycles = 12;
constexpr double kFrameResultCycles = 100;
constexpr double kFrameProductCycles = 4;

double seconds_of(const Search& search, double cycles) {
  return smaller(cycles, cycles / search.device.processors + search.costs[kForkCycles]) *
         search.costs[kCycleSeconds];
}

}  // namespace

double copy_seconds(const Search& search, const MarginCopy& copy) {
  const double rows = product(copy.batch, copy.channels, copy.z.places, copy.y.places);
  const double bytes = product(rows, copy.x.places, element_bytes(copy.dtype));
  const double steps =
      copy.target().channels_last()
          ? product(rows, copy.x.places, kRunCycles) / product(copy.channels)
          : rows * (kRunCycles + larger(copy.x.places - copy.x.samples, 0) *
                                     (copy.folds ? kFoldedElementCycles : kExtendedElementCycles));
  // The copy is mostly read again from the cache.
  return seconds_of(search, steps + bytes / search.costs[kMemoryBytesPerCycle]);
}

double copy_seconds(const Search& search, const Frame& frame) {
  return seconds_of(search, product(frame.results(),
                                    kFrameResultCycles + frame.products() * kFrameProductCycles));
}

}  // namespace convkit::cpu
