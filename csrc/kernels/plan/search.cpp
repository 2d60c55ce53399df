#include "plan/search.h"

#include <algorithm>

namespace convkit {

Search::Search(const Problem& searched, const DeviceLimits& limits, const PlanOptions& chosen,
               int kept)
    : problem(searched),
      device(limits),
      options(chosen),
      costs(chosen.costs != nullptr ? *chosen.costs : CostTable::of_device(limits.name)),
      count(kept),
      has_coverage(
          fits_32_bits() && (problem.boundary == Boundary::kZeros || has_echoes(problem)) &&
          useful_taps(problem.geometry.z).count > 0 && useful_taps(problem.geometry.y).count > 0 &&
          useful_taps(problem.geometry.x).count > 0) {
  if (!has_coverage) return;
  y = coverage(problem, problem.geometry.y);
  x = coverage(problem, problem.geometry.x);
}

bool Search::wants(const Traits& traits) const {
  if (problem.boundary != Boundary::kZeros &&
      (!has_coverage || !traits.follows_boundary(problem.result, problem.boundary)))
    return false;
  if ((traits.takes == Takes::kVolumes) != problem.geometry.is_volume()) return false;
  if (problem.has_wide_weight != 0 && traits.weights != Weights::kAlsoWide) return false;
  if (problem.is_complex != 0 && traits.numbers != Numbers::kAlsoComplex) return false;
  const Forced& only = options.forced;
  if (!only.variant.empty() && only.variant != traits.variant) return false;
  if (!only.algorithm.empty()) return only.algorithm == traits.name;
  return std::isfinite(handicap(problem, traits));
}

bool Search::obeys(const Choices& choices) const {
  const Choices& only = options.forced.choices;
  return std::all_of(only.begin(), only.end(), [&](const Choices::value_type& wanted) {
    const auto found = choices.find(wanted.first);
    return wanted.second == (found == choices.end() ? 0 : found->second);
  });
}

Tile Search::forced_tile() const {
  return {static_cast<int>(forced("tile_height").value_or(0)),
          static_cast<int>(forced("tile_width").value_or(0))};
}

void Search::offer(Plan plan) {
  const double score = score_of(plan, problem, options);
  if (score >= bar_) return;
  if (plan.workspace_bytes > options.workspace_limit) {
    over_limit_ = smaller(over_limit_, score);
    return;
  }
  const auto is_worse = [&](const Ranked& other) { return other.score > score; };
  best_.insert(std::find_if(best_.begin(), best_.end(), is_worse), {score, std::move(plan)});
  if (static_cast<int>(best_.size()) > count) best_.pop_back();
  if (static_cast<int>(best_.size()) == count) bar_ = best_.back().score;
}

std::vector<Plan> Search::best() const {
  std::vector<Plan> plans(best_.size());
  std::transform(best_.begin(), best_.end(), plans.begin(),
                 [](const Ranked& ranked) { return ranked.plan; });
  return plans;
}

double Search::tensor_bytes() const {
  const Geometry& geometry = problem.geometry;
  const auto plane = [&](int64_t Axis::* size) {
    return product(geometry.z.*size, geometry.y.*size, geometry.x.*size);
  };
  return product(element_bytes(problem.dtype), geometry.groups,
                 product(geometry.batch, geometry.inputs, plane(&Axis::input)) +
                     product(geometry.batch, geometry.outputs, plane(&Axis::output)) +
                     product(geometry.inputs, geometry.outputs, plane(&Axis::kernel)));
}

bool Search::fits_32_bits() const {
  const Geometry& geometry = problem.geometry;
  for (const Axis& axis : {geometry.z, geometry.y, geometry.x}) {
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
               product(geometry.z.*size + geometry.z.dilation, tensor.slice) +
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
  if (folds_margins(problem) && !correlation_of(problem, tile).folds_within_tiles())
    return std::nullopt;
  return correlation_extents(problem, tiles);
}

}  // namespace convkit
