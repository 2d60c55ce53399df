#include "gpu/boundaries/boundaries.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

// Measured on Hopper. `regret` draws no boundaries, so these are not fitted.
constexpr double kExtendedUnitInstructions = 75;
constexpr double kFoldedElementInstructions = 200;
constexpr double kInnerElementInstructions = 90;  // of a fold, far from the ends of its walk
constexpr double kFrameResultInstructions = 1100;
constexpr double kFrameProductInstructions = 60;
constexpr double kFrameProductCycles = 150;  // of a thread by itself

}  // namespace

double copy_seconds(const Search& search, const MarginCopy& copy) {
  const double places =
      product(copy.batch, copy.channels, copy.z.places, copy.y.places, copy.x.places);
  const BoundedAxis& walked = walks_along_rows(copy) ? copy.x : copy.y;
  const double near_ends =
      smaller(product(2, walked.repeated() + kMarginElements / 2) / walked.samples, 1);
  const double folded =
      near_ends * kFoldedElementInstructions + (1 - near_ends) * kInnerElementInstructions;
  const double instructions =
      places / joined_channels(copy) * (copy.folds ? folded : kExtendedUnitInstructions);
  return search.costs[kLaunchSeconds] +
         larger(issue_seconds(search, instructions),
                memory_seconds(search, product(2, places, element_bytes(copy.dtype))));
}

double copy_seconds(const Search& search, const Frame& frame) {
  const double instructions = product(
      frame.results(), kFrameResultInstructions + frame.products() * kFrameProductInstructions);
  return search.costs[kLaunchSeconds] +
         overlapped(issue_seconds(search, instructions),
                    frame.products() * kFrameProductCycles * search.costs[kCycleSeconds]);
}

}  // namespace convkit::gpu
