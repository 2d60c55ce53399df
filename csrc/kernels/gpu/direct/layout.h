// How the direct kernels cut their work, for the planner and the launchers.
#pragma once

#include <cstdlib>
#include <iterator>

#include "core/constants.h"
#include "core/device.h"
#include "core/phases.h"

namespace convkit::gpu {

// A thread takes this many cells at a time, one below the other. They share their weights, and
// their loads are in flight together.
constexpr int kDirectRows = 8;

// Where neighbouring taps read neighbouring rows, a thread applies `taps` of them to one loaded
// piece of a column, in which cells lie `step` rows apart. Such kernels count in 32 bits. The shape
// {1, 1} takes any problem.
struct ColumnShape {
  int step;
  int taps;

  constexpr int rows() const { return step * (kDirectRows - 1) + taps; }
};

constexpr ColumnShape kColumnShapes[] = {{1, 1}, {1, 2}, {1, 4}, {2, 4}};
using ColumnShapeIndices = std::make_integer_sequence<int, std::size(kColumnShapes)>;

// An index into kColumnShapes.
inline int column_shape(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  const Phases y = phases_of(geometry.y, problem.transposed());
  if (problem.dtype == DType::kFloat64 || std::abs(y.source_step) != 1) return 0;
  // Threads form addresses up to a kernel and some rows outside the image.
  const auto span = [](const Axis& axis, int64_t stride) {
    return static_cast<double>(axis.input + axis.padding + axis.reach() +
                               (axis.output + 2 * kDirectRows) * axis.stride) *
           static_cast<double>(larger(stride, 1));
  };
  for (const Strided& tensor : {problem.input, problem.weight, problem.output}) {
    if (span(geometry.y, tensor.row) + span(geometry.x, tensor.column) >= kMaxExtent) return 0;
  }
  int index = 0;
  for (int next = 1; next < static_cast<int>(ColumnShapeIndices::size()); ++next) {
    const ColumnShape shape = kColumnShapes[next];
    if (shape.step == y.cell_step && 2 * y.most_taps() > shape.taps) index = next;
  }
  return index;
}

// A thread of an output takes one strip of one column and phase. Long strips spread its index
// arithmetic, for as long as there are threads enough.
struct DirectStrips {
  int64_t cells;
  int64_t count;
  int64_t threads;

  DirectStrips(const Problem& problem, const DeviceLimits& device) {
    constexpr int64_t kLongestStrip = int64_t{16} * kDirectRows;
    constexpr int64_t kThreadsPerProcessor = int64_t{3} * kMaxWorkgroupSize;
    const Geometry& geometry = problem.geometry;
    const Phases y = phases_of(geometry.y, problem.transposed());
    const int64_t columns = geometry.batch * geometry.groups * problem.targets() * y.period *
                            problem.target_size(geometry.x);
    const int64_t longest = clamped(columns * y.cells / (kThreadsPerProcessor * device.processors),
                                    kDirectRows, kLongestStrip);
    cells = round_up(even_piece(y.cells, longest), kDirectRows);
    count = ceil_div(y.cells, cells);
    threads = columns * count;
  }
};

// A workgroup of the weight gradient gives its threads to pairs of channels, to taps along x, to
// columns and to blocks of rows, in this order. Each count is a power of two.
struct WeightLanes {
  static constexpr int kThreads = 256;

  int pairs;
  int taps;
  int columns;

  WeightLanes(const Problem& problem, int wavefront_size) {
    constexpr int kMostTaps = 8;
    const Geometry& geometry = problem.geometry;
    const auto lanes_for = [](int64_t count, int most) {
      int lanes = 1;
      while (lanes < count && lanes < most) lanes *= 2;
      return lanes;
    };
    pairs = problem.input.channels_last() ? lanes_for(geometry.filters(), wavefront_size) : 1;
    taps = lanes_for(geometry.x.kernel, smaller(kMostTaps, kThreads / pairs));
    columns = lanes_for(geometry.x.output, kThreads / (pairs * taps));
  }

  // For each split.
  int64_t workgroups(const Problem& problem) const {
    const Geometry& geometry = problem.geometry;
    return ceil_div(geometry.filters(), pairs) * ceil_div(geometry.x.kernel, taps) *
           ceil_div(geometry.y.kernel, kColumnShapes[column_shape(problem)].taps);
  }
};

}  // namespace convkit::gpu
