#include "parts/parts.h"

#include "core/flatten.h"

namespace convkit {
namespace {

struct OuterAxis {
  Axis Geometry::* axis;
  int64_t Strided::* stride;

  explicit OuterAxis(const Geometry& geometry) : axis(&Geometry::z), stride(&Strided::slice) {
    if (geometry.is_volume()) return;
    const bool is_line = geometry.y.is_absent();
    axis = is_line ? &Geometry::x : &Geometry::y;
    stride = is_line ? &Strided::column : &Strided::row;
  }
};

// A range of an axis, and where it starts in either image.
struct AxisPart {
  Axis axis;
  int64_t input;
  int64_t output;

  AxisPart(const Problem& problem, const Axis& whole, int64_t first, int64_t count) : axis(whole) {
    if (problem.boundary != Boundary::kZeros) {
      // A margin may repeat any sample, so the part keeps them all.
      input = 0;
      output = first;
      axis.output = count;
    } else if (problem.transposed()) {
      input = first;
      output =
          clamped((first + whole.padding - whole.reach() + 1) / whole.stride, 0, whole.output - 1);
      axis.input = count;
      axis.output =
          smaller((first + count - 1 + whole.padding) / whole.stride + 1, whole.output) - output;
    } else {
      output = first;
      input = larger(first * whole.stride - whole.padding, 0);
      axis.output = count;
      axis.input =
          smaller((first + count - 1) * whole.stride - whole.padding + whole.reach(), whole.input) -
          input;
    }
    axis.padding += input - output * whole.stride;
  }
};

}  // namespace

Problem view_of(Problem problem, SamplesAndGroups first, SamplesAndGroups count) {
  Geometry& geometry = problem.geometry;
  geometry.batch = smaller(count.samples, geometry.batch - first.samples);
  geometry.groups = smaller(count.groups, geometry.groups - first.groups);
  const auto skip = [&](Strided& image, int64_t group_channels) {
    image.data = advanced(
        image.data, first.samples * image.outer + first.groups * group_channels * image.channel,
        problem.dtype);
  };
  skip(problem.input, geometry.inputs);
  skip(problem.output, geometry.outputs);
  problem.weight.data =
      advanced(problem.weight.data, first.groups * problem.weight_group_stride(), problem.dtype);
  problem.bias = advanced(problem.bias, first.groups * problem.targets(), problem.dtype);
  return problem;
}

PartIndex Parts::whole(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  return {geometry.batch, geometry.groups, problem.target_size(geometry.*OuterAxis(geometry).axis)};
}

int64_t Parts::reach(const Problem& problem) {
  const Axis& axis = problem.geometry.*OuterAxis(problem.geometry).axis;
  return ceil_div(axis.reach(), problem.transposed() ? 1 : axis.stride);
}

bool Parts::can_cut_cells(const Problem& problem) {
  if (problem.boundary != Boundary::kZeros) return !problem.transposed();
  const Axis& axis = problem.geometry.*OuterAxis(problem.geometry).axis;
  return problem.transposed() || (axis.padding < axis.reach() &&
                                  (axis.output - 1) * axis.stride - axis.padding < axis.input);
}

Problem Parts::at(const PartIndex& first) const {
  Problem part = view_of(problem_, {first.samples, first.groups}, {size_.samples, size_.groups});
  Geometry& geometry = part.geometry;
  const auto narrow = [&](Strided& image, int64_t group_channels) {
    if (geometry.batch == 1) image.outer = 0;
    if (geometry.groups * group_channels == 1) image.channel = 0;
  };
  narrow(part.input, geometry.inputs);
  narrow(part.output, geometry.outputs);
  if (size_.cells < whole_.cells) {
    const OuterAxis outer(geometry);
    const AxisPart range(part, geometry.*outer.axis, first.cells,
                         smaller(size_.cells, whole_.cells - first.cells));
    geometry.*outer.axis = range.axis;
    const auto shorten = [&](Strided& image, int64_t start, int64_t cells) {
      image.data = advanced(image.data, start * image.*outer.stride, part.dtype);
      if (cells == 1 && outer.stride != &Strided::column) image.*outer.stride = 0;
    };
    shorten(part.input, range.input, range.axis.input);
    shorten(part.output, range.output, range.axis.output);
  }
  return flattened(part);
}

}  // namespace convkit
