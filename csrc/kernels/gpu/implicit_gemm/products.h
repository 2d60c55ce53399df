// The three primitives as matrix products: their sizes, for the planner and the launchers.
#pragma once

#include "core/phases.h"
#include "gpu/shared/gemm_shape.h"

namespace convkit::gpu {

// Of one axis; larger strides must be folded.
constexpr int kMostClasses = 8;

// How the targets of one axis are dealt to matrix products. Either each stride phase is a class
// with a product of its own, or the phases are folded into the columns of one product. Folded,
// target cell * stride + phase - padding takes taps phase, phase + stride, ... from sources cell,
// cell - 1, ...; taps past the kernel's end are zeros.
struct AxisClasses {
  struct Class {
    int first_tap;
    int taps;
    int first_source;
    int first_target;
  };

  Phases phases;
  int fold;  // phases in the columns
  int classes;
  int cells;
  int target_step;

  AxisClasses(const Axis& axis, bool transposed, bool folded)
      : phases(phases_of(axis, transposed)),
        fold(folded ? static_cast<int>(axis.stride) : 1),
        classes(folded ? 1 : static_cast<int>(phases.period)),
        cells(static_cast<int>(folded
                                   ? ceil_div(axis.input + axis.padding % axis.stride, axis.stride)
                                   : phases.cells)),
        target_step(transposed ? static_cast<int>(axis.stride) : 1) {}

  static bool can_fold(const Axis& axis, bool transposed) {
    return transposed && axis.stride > 1 && axis.stride <= axis.input && axis.dilation == 1;
  }

  bool has_zero_taps() const { return phases.axis.kernel % fold != 0; }

  Class at(int index) const {
    if (fold > 1) {
      const auto padding = static_cast<int>(phases.axis.padding);
      return {0, ceil_div(static_cast<int>(phases.axis.kernel), fold), padding / fold,
              -(padding % fold)};
    }
    const Phases::Phase phase = phases.at(index);
    return {static_cast<int>(phase.first_tap), static_cast<int>(phase.taps),
            static_cast<int>(phase.first_source), index};
  }
};

// An output or an input gradient as products of pixels x (channels, taps) by packed weights.
struct ImplicitProduct {
  AxisClasses y;
  AxisClasses x;
  int64_t pixels;
  int64_t columns;
  bool packets_along_x;  // for few channels, a packet holds neighbouring taps instead
  int64_t steps;         // of the deepest class
  // Whether the pixels lie in whole packets of a plane, which are aligned if its data are.
  bool has_pixel_packets;

  ImplicitProduct(const Problem& problem, bool fold_y, bool fold_x)
      : y(problem.geometry.y, problem.transposed(), fold_y),
        x(problem.geometry.x, problem.transposed(), fold_x),
        pixels(problem.geometry.batch * y.cells * x.cells),
        columns(problem.targets() * y.fold * x.fold) {
    const int64_t packet = packet_size(problem.dtype);
    const int64_t of_channels = ceil_div(problem.sources(), packet) * x.phases.most_taps();
    const int64_t of_taps = problem.sources() * ceil_div(x.phases.most_taps(), packet);
    // In channels_last those lie a pixel apart, which a few packets less do not pay for.
    constexpr int kLeastSavedPart = 16;
    const int64_t least_saving =
        problem.source().channels_last() ? of_channels / kLeastSavedPart : 0;
    packets_along_x = of_taps + least_saving < of_channels;
    steps =
        ceil_div((packets_along_x ? of_taps : of_channels) * y.phases.most_taps(), kPacketsPerStep);
    const Strided& source = problem.source();
    int64_t places = source.outer | source.channel | source.row | x.cells |
                     problem.source_size(problem.geometry.x);
    for (int i = 0; i < smaller(x.classes, kMostClasses); ++i) places |= x.at(i).first_source;
    has_pixel_packets = source.column == 1 && x.phases.most_taps() == 1 &&
                        x.phases.cell_step == 1 && !packets_along_x && places % packet == 0;
  }

  // The packets of a pixel that are neighbours in memory.
  int64_t packets_together(const Problem& problem) const {
    return problem.source().channels_last() && !packets_along_x
               ? ceil_div(problem.sources(), packet_size(problem.dtype))
               : 1;
  }

  bool has_zero_taps() const { return y.has_zero_taps() || x.has_zero_taps(); }
  int64_t classes() const { return int64_t{y.classes} * x.classes; }
  int64_t packed_bytes(int64_t groups) const {
    return groups * classes() * columns * steps * kStepBytes;
  }
};

// A weight gradient as a product of (channels, taps) x pixels by channels x pixels. A packet holds
// neighbouring pixels of one row.
struct WeightProduct {
  int64_t rows;
  int64_t steps;

  explicit WeightProduct(const Problem& problem) {
    const Geometry& geometry = problem.geometry;
    rows = geometry.inputs * geometry.y.kernel * geometry.x.kernel;
    steps = ceil_div(geometry.batch * geometry.y.output *
                         ceil_div(geometry.x.output, packet_size(problem.dtype)),
                     kPacketsPerStep);
  }
};

}  // namespace convkit::gpu
