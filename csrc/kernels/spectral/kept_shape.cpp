#include "spectral/kept_shape.h"

#include "spectral/stacks.h"

namespace convkit {

Problem KeptShape::as_layer() const {
  const auto axis = [&](const KeptAxis& of) {
    const bool is_padded = boundary == Boundary::kZeros;
    return Axis{
        is_padded ? of.samples : of.extent(), of.taps, of.results, 1, is_padded ? of.before : 0, 1};
  };
  const Geometry geometry{images, 1, 1, 1, axis(axes[1]), axis(axes[2]), axis(axes[0])};
  const auto dense = [&](int64_t Axis::* size) {
    const int64_t slice = geometry.y.*size * geometry.x.*size;
    return Strided{nullptr, geometry.z.*size * slice, 0, geometry.x.*size,
                   1,       is_volume() ? slice : 0};
  };
  return {Role::kOutput,        real,   geometry, dense(&Axis::input), dense(&Axis::kernel),
          dense(&Axis::output), nullptr};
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
  const Tile whole{coverage(geometry.y, layer.result).whole,
                   coverage(geometry.x, layer.result).whole};
  if (!is_volume()) return {correlation_of(layer, whole), {}};
  const Stacks stacks(layer, whole, 0);
  return {stacks.correlation, stacks.depth};
}

}  // namespace convkit
