#include "spectral/stacks.h"

namespace convkit {
namespace {

// From the element `first` on.
void stack_up(TileSet& set, int64_t first, int64_t slice_stride) {
  if (set.tiled == TileSet::Tiled::kMinor) {
    set.tiled = TileSet::Tiled::kMajor;
    set.major_stride = set.minor_stride;
  }
  set.minor_stride = slice_stride;
  set.data = advanced(set.data, first, set.dtype);
}

}  // namespace

Stacks::Stacks(const Problem& problem, Tile tile, int64_t target)
    : correlation(correlation_of(problem, tile)), is_weight(problem.result == Role::kWeight) {
  const Geometry& geometry = problem.geometry;
  const Axis z = with_margins(problem, geometry.z);
  const TapRange taps = useful_taps(z);
  // A transposed layer takes its taps backwards.
  const int64_t first_tap = problem.transposed() ? taps.first + taps.count - 1 : taps.first;
  const int direction = problem.transposed() ? -1 : 1;
  depth = {static_cast<int>(problem.source_size(z)), static_cast<int>(taps.count),
           static_cast<int>(problem.target_size(z)),
           static_cast<int>(direction * (z.padding - first_tap))};
  (folds_margins(problem) ? depth.folds : depth.echoes) = echoes_of(problem, geometry.z);
  depth.targets -= depth.folds.before + depth.folds.after;
  depth.lead -= depth.folds.before;
  depth.channels = {static_cast<int>(problem.sources()), problem.source().channel,
                    problem.weight_source_stride()};
  depth.result_stride = problem.target().slice;
  count = geometry.batch * correlation.left.y.tiles * correlation.left.x.tiles;
  stack_up(correlation.left, 0, problem.source().slice);
  stack_up(is_weight ? correlation.result : correlation.right,
           target * problem.weight_target_stride() + first_tap * problem.weight.slice,
           direction * problem.weight.slice);
  stack_up(is_weight ? correlation.right : correlation.result, target * problem.target().channel,
           problem.target().slice);
  correlation.extents = {geometry.groups, count, 1, depth.taps * problem.sources()};
  correlation.bias.data = advanced(correlation.bias.data, target, problem.dtype);
}

}  // namespace convkit
