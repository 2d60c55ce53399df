#include "spectral/correlation.h"

#include "core/running_sum.h"

namespace convkit {
namespace {

// One axis of result[p] = sum over t of filter[t] * signal[p + t], before it is cut into tiles.
// Strides are in samples.
struct Grid {
  Comb signal;
  Comb filter;
  Comb result;
  int64_t first_tap;
};

Comb untiled(int64_t count, int64_t step, int64_t offset, int64_t direction = 1) {
  return {
      direction, static_cast<int>(count), static_cast<int>(step), static_cast<int>(offset), 1, 0,
      0};
}

// An input gradient correlates the output gradient, spread out by the stride, with the flipped
// filter. A weight gradient uses the grid of the convolution itself.
Grid grid_of(const Axis& axis, Role result) {
  const TapRange taps = useful_taps(axis);
  if (result == Role::kInput) {
    const int64_t last_tap = taps.first + taps.count - 1;
    return {untiled(axis.output, axis.stride, last_tap * axis.dilation - axis.padding),
            untiled(taps.count, axis.dilation, 0, -1), untiled(axis.input, 1, 0), last_tap};
  }
  return {untiled(axis.input, 1, axis.padding - taps.first * axis.dilation),
          untiled(taps.count, axis.dilation, 0), untiled(axis.output, axis.stride, 0), taps.first};
}

Coverage coverage_of(const Grid& grid) {
  const int filter = grid.filter.extent();
  const int result = grid.result.extent();
  const int read = result + filter - 1;
  const int begin = clamped(grid.signal.offset, 0, read);
  const int end = clamped(grid.signal.offset + grid.signal.extent(), 0, read);
  // Reads past the tile's end wrap onto the zeros before the signal.
  return {filter, result, larger(larger(end, read - begin), larger(filter, result))};
}

Grid tiled_grid(const Axis& axis, Role result, int size) {
  Grid grid = grid_of(axis, result);
  const Coverage cover = coverage_of(grid);
  const int tiles = cover.tiles(size);
  const int advance = ceil_div(cover.result, tiles);
  grid.signal.tiles = grid.result.tiles = tiles;
  grid.signal.advance = grid.result.advance = grid.result.span = advance;
  grid.signal.span = smaller(size, advance + cover.filter - 1);
  grid.filter.span = cover.filter;
  // Samples that no result reads stay out, and so do their NaNs and their rounding error.
  const int read = cover.result + cover.filter - 1;
  grid.signal.count =
      smaller(grid.signal.count, multiples_below(read - grid.signal.offset, grid.signal.step));
  return grid;
}

bool wraps_gradient(const Problem& problem) {
  return problem.transposed() && problem.boundary == Boundary::kCircular;
}

bool has_echoes_along(const Problem& problem, const Axis& axis) {
  if (axis.padding < 0 || useful_taps(axis).count < axis.kernel) return false;
  const Echoes echoes = echoes_of(problem, axis);
  if (larger(echoes.before, echoes.after) >= echoes.samples) return false;
  if (!echoes.exist() || !problem.transposed()) return true;
  if (wraps_gradient(problem))
    return axis.stride == 1 && axis.output == axis.input && axis.padding < axis.reach();
  // A sample's echoes are added plainly.
  if (echoes.most_places() > kLongestPlainSum) return false;
  // Mending goes by a result's own window, which must therefore hold those of its echoes.
  const int last = echoes.samples - 1;
  return axis.dilation == 1 && echoes.before + echoes.sample_at(-echoes.before) < axis.kernel &&
         echoes.after + last - echoes.sample_at(last + echoes.after) < axis.kernel;
}

Grid bounded_grid(const Problem& problem, const Axis& axis, int size) {
  Grid grid = tiled_grid(with_margins(problem, axis), problem.result, size);
  const Echoes echoes = echoes_of(problem, axis);
  if (!folds_margins(problem)) {
    grid.signal.echoes = echoes;
  } else if (echoes.exist()) {
    grid.result.echoes = echoes;
    grid.result.count = echoes.samples;
    grid.result.offset = echoes.before;
  }
  return grid;
}

Comb with_stride(Comb comb, int64_t stride) {
  comb.stride *= stride;
  return comb;
}

TileSet image_tiles(const Problem& problem, const Strided& tensor, int64_t channels, const Comb& y,
                    const Comb& x) {
  const bool is_complex = problem.is_complex != 0;
  return {tensor.data,
          problem.dtype,
          TileSet::Tiled::kMajor,
          is_complex ? tensor.channel : channels * tensor.channel,
          tensor.outer,
          is_complex ? 1 : tensor.channel,
          with_stride(y, tensor.row),
          with_stride(x, tensor.column)};
}

TileSet swapped(TileSet set) {
  std::swap(set.major_stride, set.minor_stride);
  if (set.tiled == TileSet::Tiled::kMajor) set.tiled = TileSet::Tiled::kMinor;
  return set;
}

}  // namespace

TapRange useful_taps(const Axis& axis) {
  const int64_t last_output = (axis.output - 1) * axis.stride;
  const int64_t first = multiples_below(axis.padding - last_output, axis.dilation);
  const int64_t stop =
      smaller(multiples_below(axis.padding + axis.input, axis.dilation), axis.kernel);
  return stop > first ? TapRange{first, stop - first} : TapRange{0, 0};
}

Coverage coverage(const Axis& axis, Role result) { return coverage_of(grid_of(axis, result)); }

bool Correlation::folds_within_tiles() const {
  const auto along = [](const Comb& comb) {
    const Echoes& echoes = comb.echoes;
    const auto shares_tile = [&](int index) {
      return comb.position(index) / comb.advance ==
             comb.position(echoes.sample_at(index)) / comb.advance;
    };
    return !echoes.exist() ||
           (shares_tile(-echoes.before) && shares_tile(echoes.samples - 1 + echoes.after));
  };
  return along(result.y) && along(result.x);
}

bool has_echoes(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  return problem.boundary != Boundary::kZeros && has_echoes_along(problem, geometry.z) &&
         has_echoes_along(problem, geometry.y) && has_echoes_along(problem, geometry.x);
}

Echoes echoes_of(const Problem& problem, const Axis& axis) {
  const auto before = static_cast<int>(axis.padding);
  const auto after = static_cast<int>(larger(axis.extent() - axis.padding - axis.input, 0));
  if (problem.boundary == Boundary::kZeros || (before == 0 && after == 0)) return {};
  const auto samples = static_cast<int>(axis.input);
  return wraps_gradient(problem) ? Echoes::of(problem.boundary, samples, after, before)
                                 : Echoes::of(problem.boundary, samples, before, after);
}

Axis with_margins(const Problem& problem, const Axis& axis) {
  const Echoes echoes = echoes_of(problem, axis);
  if (!echoes.exist()) return axis;
  const int margins = echoes.before + echoes.after;
  Axis wide = axis;
  (wraps_gradient(problem) ? wide.output : wide.input) += margins;
  wide.padding = wraps_gradient(problem) ? margins : 0;
  return wide;
}

Extents correlation_extents(const Problem& problem, int64_t tiles_per_image) {
  const Geometry& geometry = problem.geometry;
  const int64_t tiles = geometry.batch * tiles_per_image;
  if (problem.result == Role::kWeight) {
    return {geometry.groups, geometry.inputs, geometry.outputs, tiles};
  }
  return {geometry.groups, tiles, problem.targets(), problem.sources()};
}

Correlation correlation_of(const Problem& problem, Tile tile) {
  const Geometry& geometry = problem.geometry;
  const Grid y = bounded_grid(problem, geometry.y, tile.height);
  const Grid x = bounded_grid(problem, geometry.x, tile.width);
  const Strided& weight = problem.weight;
  const int64_t first_tap = y.first_tap * weight.row + x.first_tap * weight.column;
  const TileSet filters{advanced(weight.data, first_tap, problem.weight_dtype()),
                        problem.weight_dtype(),
                        TileSet::Tiled::kNeither,
                        problem.weight_group_stride(),
                        problem.weight_target_stride(),
                        problem.weight_source_stride(),
                        with_stride(y.filter, weight.row),
                        with_stride(x.filter, weight.column)};
  const TileSet signals =
      image_tiles(problem, problem.source(), problem.sources(), y.signal, x.signal);
  const TileSet results =
      image_tiles(problem, problem.target(), problem.targets(), y.result, x.result);
  const Extents extents = correlation_extents(problem, y.signal.tiles * x.signal.tiles);
  if (problem.result == Role::kWeight) {
    return {swapped(signals), swapped(results), swapped(filters), extents, geometry.batch, {}};
  }
  return {signals, filters,        results,
          extents, geometry.batch, {problem.bias, problem.dtype, extents.columns}};
}

}  // namespace convkit
