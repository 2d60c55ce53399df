// How the GPU's direct kernels cut their work, for the planner and the launchers.
#pragma once

#include <cstdlib>
#include <iterator>

#include "common/constants.h"
#include "common/phases.h"

namespace convkit {

// A thread takes this many cells at a time, one below the other. They share their weights, and
// their loads are in flight together.
constexpr int kDirectRows = 8;

// A thread that has one result takes its taps in blocks of this size.
constexpr int kPointRows = 4;
constexpr int kPointColumns = 4;

// With stride one, a transposed layer is a plain one with this padding and with flipped taps.
inline int64_t source_padding(const Problem& problem, const Axis& axis) {
  return problem.transposed() ? axis.reach() - 1 - axis.padding : axis.padding;
}

inline Strided taps_in_source_order(const Problem& problem) {
  const Strided& weight = problem.weight;
  if (!problem.transposed()) return weight;
  const int64_t last = (problem.geometry.y.kernel - 1) * weight.row +
                       (problem.geometry.x.kernel - 1) * weight.column;
  return {static_cast<char*>(weight.data) + last * element_bytes(problem.dtype), weight.outer,
          weight.channel, -weight.row, -weight.column};
}

using StencilSides = std::integer_sequence<int, 3, 5, 7>;
constexpr int kStencilColumns = 4;  // of a thread
constexpr int kStencilThreads = 128;

// The workgroups that a processor's registers hold.
CONVKIT_INLINE constexpr int stencil_workgroups(int side) { return side > 5 ? 4 : 6; }

// Whether a stencil's columns are whole vectors in both images, if those are aligned.
inline bool has_column_groups(const Problem& problem) {
  const Axis& x = problem.geometry.x;
  const auto is_grouped = [](const Strided& tensor) {
    return tensor.column == 1 &&
           (tensor.outer | tensor.channel | tensor.row) % kStencilColumns == 0;
  };
  return x.padding == x.kernel / 2 && (x.input | x.output) % kStencilColumns == 0 &&
         is_grouped(problem.input) && is_grouped(problem.output);
}

// Where neighbouring taps read neighbouring rows, a thread applies `taps` of them to one loaded
// piece of a column, in which cells lie `step` rows apart. Such kernels count in 32 bits. The shape
// {1, 1} takes any problem.
struct ColumnShape {
  int step;
  int taps;
};

constexpr ColumnShape kColumnShapes[] = {{1, 1}, {1, 2}, {1, 4}, {2, 4}, {4, 8}};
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

}  // namespace convkit
