#include "reference.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <stdexcept>

namespace convkit::emulator {
namespace {

double tolerance(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return 1.5e-3;
    case DType::kBFloat16:
      return 8e-3;
    case DType::kFloat32:
      return 5e-6;
    case DType::kFloat64:
      break;
  }
  return 1e-13;
}

bool is_non_finite(double value) { return !std::isfinite(value); }

// Squares of float64's largest and least numbers need the wider range.
long double finite_norm(const Dense& values) {
  long double sum = 0;
  for (const long double value : values) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum);
}

// An output position and a tap of one axis, with the input position that they meet.
struct Meeting {
  int64_t input;
  int64_t tap;
  int64_t output;
};

// Wraps or mirrors again and again, until it is inside.
int64_t brought_inside(int64_t index, int64_t samples, Boundary boundary) {
  if (boundary == Boundary::kZeros) return index;
  if (boundary == Boundary::kReplicate || samples == 1) return clamped(index, 0, samples - 1);
  const int64_t edge = boundary == Boundary::kSymmetric ? 1 : 0;
  while (index < 0 || index >= samples) {
    if (boundary == Boundary::kCircular) {
      index += index < 0 ? samples : -samples;
    } else {
      index = index < 0 ? -index - edge : 2 * (samples - 1) + edge - index;
    }
  }
  return index;
}

std::vector<Meeting> meetings(const Axis& axis, Boundary boundary) {
  std::vector<Meeting> all;
  for (int64_t output = 0; output < axis.output; ++output) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t input = brought_inside(
          output * axis.stride + tap * axis.dilation - axis.padding, axis.input, boundary);
      if (input >= 0 && input < axis.input) all.push_back({input, tap, output});
    }
  }
  return all;
}

// Calls visit(input, weight, output) with the three indices of every product.
template <class Visit>
void for_each_product(const Geometry& geometry, Boundary boundary, const Visit& visit) {
  const auto& [batch, groups, inputs, outputs, y, x, z] = geometry;
  // The rows of all slices, counted through.
  std::vector<Meeting> down;
  for (const Meeting& slice : meetings(z, boundary)) {
    for (const Meeting& row : meetings(y, boundary)) {
      down.push_back({slice.input * y.input + row.input, slice.tap * y.kernel + row.tap,
                      slice.output * y.output + row.output});
    }
  }
  const std::vector<Meeting> across = meetings(x, boundary);
  for (int64_t output_plane = 0; output_plane < batch * groups * outputs; ++output_plane) {
    for (int64_t channel = 0; channel < inputs; ++channel) {
      const int64_t input_plane = output_plane / outputs * inputs + channel;
      const int64_t filter = output_plane % (groups * outputs) * inputs + channel;
      for (const Meeting& row : down) {
        for (const Meeting& column : across) {
          visit((input_plane * z.input * y.input + row.input) * x.input + column.input,
                (filter * z.kernel * y.kernel + row.tap) * x.kernel + column.tap,
                (output_plane * z.output * y.output + row.output) * x.output + column.output);
        }
      }
    }
  }
}

// A non-finite operand need only show somewhere in each filter that it feeds.
void require_non_finite_filters(const Geometry& geometry, const Dense& result,
                                const Dense& reference) {
  const size_t taps = geometry.taps();
  for (size_t first = 0; first < result.size(); first += taps) {
    const auto shows = [&](const Dense& values) {
      return std::any_of(&values[first], &values[first] + taps, is_non_finite);
    };
    if (shows(reference) && !shows(result)) {
      throw std::runtime_error("filter " + std::to_string(first / taps) +
                               " hides a non-finite operand");
    }
  }
}

}  // namespace

Reference direct_convolution(const ConvolutionCase& test, ByRole<Dense> tensors,
                             const Dense& bias) {
  const Geometry& geometry = test.geometry;
  const Role result = test.result;
  Dense& sums = tensors[result];
  const auto size = result == Role::kInput ? &Axis::input : &Axis::output;
  const int64_t plane = geometry.z.*size * geometry.y.*size * geometry.x.*size;
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = bias.empty() ? 0 : bias[i / plane % bias.size()];
  }
  Dense& input = tensors[Role::kInput];
  Dense& weight = tensors[Role::kWeight];
  Dense& output = tensors[Role::kOutput];
  std::vector<bool> is_silent(sums.size(), result != Role::kWeight);
  int64_t products = 0;
  for_each_product(geometry, test.boundary, [&](int64_t in, int64_t tap, int64_t out) {
    ++products;
    if (result == Role::kOutput) output[out] += input[in] * weight[tap];
    if (result == Role::kInput) input[in] += output[out] * weight[tap];
    if (result == Role::kOutput && input[in] != 0) is_silent[out] = false;
    if (result == Role::kInput && output[out] != 0) is_silent[in] = false;
    if (result == Role::kWeight) weight[tap] += output[out] * input[in];
  });
  long double norm = std::sqrt(larger(products, 1));
  for (const Role role : kRoles) {
    if (role != result) norm *= finite_norm(tensors[role]) / std::sqrt(tensors[role].size());
  }
  return {std::move(sums), std::move(is_silent), norm};
}

void require_agreement(const ConvolutionCase& test, const Dense& result,
                       const Reference& reference) {
  const bool may_spread = test.result == Role::kWeight && test.values == Values::kNonFinite;
  if (may_spread) require_non_finite_filters(test.geometry, result, reference.values);
  std::ostringstream problem;
  Dense errors(result.size());
  for (size_t i = 0; i < result.size(); ++i) {
    errors[i] = result[i] - reference.values[i];
    const bool is_exact = reference.is_silent[i] && test.dtype == arithmetic_type(test.dtype);
    if ((is_exact && errors[i] != 0) ||
        (!may_spread && is_non_finite(result[i]) != is_non_finite(reference.values[i]))) {
      problem << "element " << i << " is " << result[i] << ", not " << reference.values[i];
      throw std::runtime_error(problem.str());
    }
  }
  const long double scale =
      larger(finite_norm(reference.values), reference.norm_without_cancellation);
  if (!(finite_norm(errors) <= tolerance(test.dtype_of(test.result)) * scale)) {
    problem << "error " << finite_norm(errors) / scale << " is over "
            << tolerance(test.dtype_of(test.result));
    throw std::runtime_error(problem.str());
  }
}

}  // namespace convkit::emulator
