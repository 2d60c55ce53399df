#include "plan/complex_ways.h"

#include "core/dense_strides.h"
#include "gpu/shared/costs.h"

namespace convkit {
namespace {

Strided of_one_part(const Strided& tensor) {
  return {tensor.data,
          kComplexParts * tensor.outer,
          kComplexParts * tensor.channel,
          kComplexParts * tensor.row,
          kComplexParts * tensor.column,
          kComplexParts * tensor.slice};
}

// The operands are read where they lie, and the result is a tensor of its own.
Problem one_of_four(Problem problem) {
  if (problem.result != Role::kInput) problem.input = of_one_part(problem.input);
  if (problem.result != Role::kWeight) problem.weight = of_one_part(problem.weight);
  if (problem.result != Role::kOutput) problem.output = of_one_part(problem.output);
  return problem;
}

Strided contiguous(const Geometry& geometry, int64_t channels, int64_t Axis::* size) {
  DenseStrides strides;
  Strided tensor{};
  tensor.column = strides.of_columns(geometry.x.*size);
  tensor.row = strides.of(geometry.y.*size);
  tensor.slice = strides.of(geometry.z.*size);
  tensor.channel = strides.of(channels);
  tensor.outer = strides.elements;
  return tensor;
}

// An image is a view if its parts lie as channels do, and else a copy.
Problem as_one_layer(Problem problem) {
  Geometry& geometry = problem.geometry;
  const auto image = [&](const Strided& tensor, int64_t channels, int64_t Axis::* size) {
    if (channels > 1 && tensor.channel != 1)
      return contiguous(geometry, kComplexParts * channels, size);
    Strided view = of_one_part(tensor);
    view.channel = 1;
    return view;
  };
  problem.input = image(problem.input, geometry.groups * geometry.inputs, &Axis::input);
  problem.output = image(problem.output, geometry.groups * geometry.outputs, &Axis::output);
  geometry.inputs *= kComplexParts;
  geometry.outputs *= kComplexParts;
  problem.weight = contiguous(geometry, geometry.inputs, &Axis::kernel);
  return problem;
}

Problem as_it_lies(const Problem& complex) {
  Problem problem = as_one_layer(complex);
  problem.input = of_one_part(complex.input);
  problem.output = of_one_part(complex.output);
  problem.is_complex = 1;
  return problem;
}

}  // namespace

ComplexChoice fastest_way(const Problem& complex, const DeviceLimits& device,
                          const PlanOptions& options) {
  // As in any search, short filters lean to direct sums.
  const auto score = [&](const Problem& problem, bool may_transform = true) {
    const std::vector<Plan> plans = best_plans(problem, device, options, 1);
    return plans.empty() || (!may_transform && plans.front().traits->sums == Sums::kByTransform)
               ? std::numeric_limits<double>::infinity()
               : score_of(plans.front(), problem, options);
  };
  const double one = score(as_one_layer(complex));
  // Their transforms would take each part twice.
  const double four =
      kComplexParts * kComplexParts * score(one_of_four(complex), /*may_transform=*/false);
  if (device.is_gpu && complex.geometry.outputs == 1) {
    const Problem problem = as_it_lies(complex);
    const Search search(problem, device, options, 1);
    // The one layer's copies and the sums of the four each read and write about all values.
    const double passes = gpu::memory_seconds(search, 2 * search.tensor_bytes());
    if (const double own = score(problem); own < smaller(one, four) + passes)
      return {ComplexWay::kAsItLies, own};
  }
  return {one <= four ? ComplexWay::kOneLayer : ComplexWay::kFourLayers, smaller(one, four)};
}

}  // namespace convkit
