#include "common/search.h"

namespace convkit {

Search::Search(const Problem& searched, const DeviceLimits& limits, const PlanOptions& chosen)
    : problem(searched),
      device(limits),
      options(chosen),
      has_coverage(fits_32_bits() && useful_taps(problem.geometry.y).count > 0 &&
                   useful_taps(problem.geometry.x).count > 0) {
  if (!has_coverage) return;
  y = coverage(problem.geometry.y, problem.result);
  x = coverage(problem.geometry.x, problem.result);
}

void Search::offer(const Plan& plan, bool is_least) {
  constexpr double kPenaltyOverLimit = 8;
  if (!wants(plan.variant)) return;
  const bool fits = plan.workspace_bytes <= options.workspace_limit;
  const bool gives_up_exactness = is_spectral(plan.algorithm) && taps() <= kMostTapsMostlyDirect;
  const double score = plan.seconds * (fits ? 1 : kPenaltyOverLimit) *
                       (gives_up_exactness && !options.algorithm ? kLeastGainOverDirect : 1);
  if ((fits || is_least) && score < best_score_) {
    best_ = plan;
    best_score_ = score;
  }
}

double Search::tensor_bytes() const {
  const Geometry& geometry = problem.geometry;
  return product(
      element_bytes(problem.dtype), geometry.groups,
      product(geometry.batch, geometry.inputs, geometry.y.input, geometry.x.input) +
          product(geometry.batch, geometry.outputs, geometry.y.output, geometry.x.output) +
          product(geometry.inputs, geometry.outputs, geometry.y.kernel, geometry.x.kernel));
}

bool Search::fits_32_bits() const {
  const Geometry& geometry = problem.geometry;
  for (const Axis& axis : {geometry.y, geometry.x}) {
    const int64_t span =
        axis.input + axis.padding + axis.reach() + axis.dilation + (axis.output + 1) * axis.stride;
    if (span >= kMaxGridExtent) return false;
  }
  return larger(larger(geometry.inputs, geometry.outputs), geometry.batch) < kMaxGridExtent &&
         product(geometry.y.input, geometry.x.input) < kMaxExtent &&
         product(geometry.y.output, geometry.x.output) < kMaxExtent;
}

bool Search::offsets_fit_32_bits() const {
  // Half the range, so that an offset in bytes of 16-bit elements fits too.
  const Geometry& geometry = problem.geometry;
  const auto fits = [&](const Strided& tensor, int64_t outers, int64_t channels,
                        int64_t Axis::* size) {
    return product(outers, larger(tensor.outer, 1)) + product(channels, tensor.channel) +
               product(geometry.y.*size + geometry.y.dilation, tensor.row) +
               product(geometry.x.*size + geometry.x.dilation, tensor.column) <
           product(kMaxExtent) / 2;
  };
  const int64_t outputs = geometry.groups * geometry.outputs;
  return fits_32_bits() &&
         fits(problem.input, geometry.batch, geometry.groups * geometry.inputs, &Axis::input) &&
         fits(problem.output, geometry.batch, outputs, &Axis::output) &&
         fits(problem.weight, outputs, geometry.inputs, &Axis::kernel);
}

std::optional<Extents> Search::extents(Tile tile) const {
  const int64_t tiles = int64_t{y.tiles(tile.height)} * x.tiles(tile.width);
  if (tiles == 0 || product(tiles, problem.geometry.batch) >= kMaxGridExtent) return std::nullopt;
  return correlation_extents(problem, tiles);
}

}  // namespace convkit
