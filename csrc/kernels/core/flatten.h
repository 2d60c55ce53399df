// A volume that is an image in disguise becomes one, and so costs what the image does.
#pragma once

#include <initializer_list>

#include "core/problem.h"

namespace convkit {

// Where the depths are one, a single slice of the kernel meets the input.
inline void keep_meeting_slice(Problem& problem) {
  Axis& z = problem.geometry.z;
  const int64_t tap = z.padding / z.dilation;
  if (problem.result == Role::kWeight || problem.boundary != Boundary::kZeros || z.input != 1 ||
      z.output != 1 || z.padding % z.dilation != 0 || tap >= z.kernel)
    return;
  problem.weight.data = advanced(problem.weight.data, tap * problem.weight.slice, problem.dtype);
  z = kAbsentAxis;
}

// The height takes the place of an absent width.
inline void drop_absent_width(Problem& problem) {
  Geometry& geometry = problem.geometry;
  if (!geometry.x.is_absent()) return;
  const auto turn = [&](Strided& tensor, int64_t Axis::* size) {
    if (geometry.y.*size > 1) tensor.column = tensor.row;
    tensor.row = 0;
  };
  turn(problem.input, &Axis::input);
  turn(problem.weight, &Axis::kernel);
  turn(problem.output, &Axis::output);
  geometry.x = std::exchange(geometry.y, kAbsentAxis);
}

// Under a kernel that extends in depth alone, a dense slice is one long row.
inline void join_pointwise_rows(Problem& problem) {
  Axis& y = problem.geometry.y;
  Axis& x = problem.geometry.x;
  const auto is_dense = [&](const Strided& image) { return image.row == x.input * image.column; };
  if (!y.is_pointwise() || !x.is_pointwise() || y.input * x.input > kMaxExtent ||
      !is_dense(problem.input) || !is_dense(problem.output))
    return;
  x.input = x.output = y.input * x.input;
  y = kAbsentAxis;
}

inline void drop_absent_height(Problem& problem) {
  Geometry& geometry = problem.geometry;
  if (!geometry.y.is_absent()) return;
  for (Strided* tensor : {&problem.input, &problem.weight, &problem.output})
    tensor->row = tensor->slice;
  geometry.y = std::exchange(geometry.z, kAbsentAxis);
}

// Under a kernel of one slice, slices are samples, if one stride leads through all of them.
inline void join_pointwise_slices(Problem& problem) {
  Geometry& geometry = problem.geometry;
  const auto is_even = [&](const Strided& image) {
    return geometry.batch == 1 || image.outer == geometry.z.input * image.slice;
  };
  if (!geometry.z.is_pointwise() || !is_even(problem.input) || !is_even(problem.output)) return;
  for (Strided* image : {&problem.input, &problem.output}) image->outer = image->slice;
  geometry.batch *= std::exchange(geometry.z, kAbsentAxis).input;
}

// The same sums, without a depth or a boundary where that can be.
inline Problem flattened(Problem problem) {
  const Geometry& geometry = problem.geometry;
  const auto is_bare = [](const Axis& axis) {
    return axis.padding == 0 && axis.extent() <= axis.input;
  };
  if (is_bare(geometry.z) && is_bare(geometry.y) && is_bare(geometry.x))
    problem.boundary = Boundary::kZeros;
  for (const auto step : {keep_meeting_slice, drop_absent_width, join_pointwise_rows,
                          drop_absent_height, join_pointwise_slices}) {
    if (problem.geometry.is_volume()) step(problem);
  }
  if (!problem.geometry.is_volume()) {
    problem.geometry.z = kAbsentAxis;
    problem.input.slice = problem.weight.slice = problem.output.slice = 0;
  }
  return problem;
}

}  // namespace convkit
