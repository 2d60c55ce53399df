#include "spectral/correlation.h"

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

Comb with_stride(Comb comb, int64_t stride) {
  comb.stride *= stride;
  return comb;
}

TileSet image_tiles(const Strided& tensor, DType dtype, int64_t channels, const Comb& y,
                    const Comb& x) {
  return {tensor.data,  dtype,          TileSet::Tiled::kMajor,     channels * tensor.channel,
          tensor.outer, tensor.channel, with_stride(y, tensor.row), with_stride(x, tensor.column)};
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
  const Grid y = tiled_grid(geometry.y, problem.result, tile.height);
  const Grid x = tiled_grid(geometry.x, problem.result, tile.width);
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
      image_tiles(problem.source(), problem.dtype, problem.sources(), y.signal, x.signal);
  const TileSet results =
      image_tiles(problem.target(), problem.dtype, problem.targets(), y.result, x.result);
  const Extents extents = correlation_extents(problem, y.signal.tiles * x.signal.tiles);
  if (problem.result == Role::kWeight) {
    return {swapped(signals), swapped(results), swapped(filters), extents, geometry.batch, {}};
  }
  return {signals, filters,        results,
          extents, geometry.batch, {problem.bias, problem.dtype, extents.columns}};
}

}  // namespace convkit
