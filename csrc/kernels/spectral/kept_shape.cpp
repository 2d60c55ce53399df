#include "spectral/kept_shape.h"

#include "spectral/stacks.h"

namespace convkit {

Problem KeptShape::as_layer() const {
  const auto axis = [&](const KeptAxis& of) {
    return Axis{of.samples, of.taps, of.results, 1, of.before, 1};
  };
  const Geometry geometry{images, 1, 1, 1, axis(axes[1]), axis(axes[2]), axis(axes[0])};
  const auto dense = [&](int64_t Axis::* size) {
    const int64_t slice = geometry.y.*size * geometry.x.*size;
    return Strided{nullptr, geometry.z.*size * slice, 0, geometry.x.*size,
                   1,       is_volume() ? slice : 0};
  };
  return {Role::kOutput,         real,    geometry, dense(&Axis::input), dense(&Axis::kernel),
          dense(&Axis::output),  nullptr,
          /*has_wide_weight=*/0,
          /*is_complex=*/0,      boundary};
}

KeptShape KeptShape::written_out() const {
  if (boundary == Boundary::kZeros) return *this;
  KeptShape whole = *this;
  whole.boundary = Boundary::kZeros;
  for (KeptAxis& axis : whole.axes) axis = {axis.extent(), axis.taps, axis.results, 0};
  return whole;
}

MarginCopy KeptShape::fold(void* extended, void* signal) const {
  const auto dense = [&](const KeptShape& shape, void* data) {
    const Strided real = shape.as_layer().input;
    return Strided{data,    parts() * real.outer, is_complex ? 1 : 0, parts() * real.row,
                   parts(), parts() * real.slice};
  };
  const auto bounded = [&](const KeptAxis& axis) {
    return BoundedAxis(boundary, axis.before, axis.samples, axis.extent());
  };
  return {dense(*this, signal),
          dense(written_out(), extended),
          real,
          /*folds=*/true,
          images,
          parts(),
          bounded(axes[0]),
          bounded(axes[1]),
          bounded(axes[2])};
}

MendedSums KeptShape::for_mending(const RealOperands& operands) const {
  Problem layer = as_layer();
  Geometry& geometry = layer.geometry;
  const int64_t taps = geometry.taps();
  layer.input.data = const_cast<void*>(operands.source);
  layer.weight.data = const_cast<void*>(operands.taps);
  layer.output.data = operands.target;
  if (is_complex) {
    geometry.inputs = geometry.outputs = 2;
    for (Strided* tensor : {&layer.input, &layer.output})
      *tensor = {tensor->data, 2 * tensor->outer, 1, 2 * tensor->row, 2};
    layer.weight.outer = 2 * taps;
    layer.weight.channel = taps;
  }
  if (operands.flips) {
    Strided& weight = layer.weight;
    weight = {advanced(weight.data, taps - 1, layer.dtype),
              weight.outer,
              weight.channel,
              -weight.row,
              -weight.column,
              -weight.slice};
  }
  const Tile whole{coverage(layer, geometry.y).whole, coverage(layer, geometry.x).whole};
  if (!is_volume()) return {correlation_of(layer, whole), {}};
  const Stacks stacks(layer, whole, 0);
  return {stacks.correlation, stacks.depth};
}

}  // namespace convkit
