#include "kept_sums.h"

#include <algorithm>
#include <stdexcept>

namespace convkit::emulator {
namespace {

// Negative for a zero.
int sample_at(int place, int count, Boundary boundary) {
  if (place >= 0 && place < count) return place;
  switch (boundary) {
    case Boundary::kCircular:
      return sample_at(place < 0 ? place + count : place - count, count, boundary);
    case Boundary::kReflect:
      return count == 1 ? 0
                        : sample_at(place < 0 ? -place : 2 * count - 2 - place, count, boundary);
    case Boundary::kSymmetric:
      return sample_at(place < 0 ? -1 - place : 2 * count - 1 - place, count, boundary);
    case Boundary::kReplicate:
      return place < 0 ? 0 : count - 1;
    default:
      return -1;
  }
}

}  // namespace

void draw_operands(const Tensor& source, const Tensor& taps, Values values, Random& random) {
  source.draw(random, -0.5);
  float& odd_one = source.data()[random.once_in(2) ? 1 : random.in({0, source.size() - 1})];
  if (values == Values::kNonFinite) odd_one = NAN;
  if (values == Values::kNoData) odd_one = -3e38F;
  if (values == Values::kSilent) std::fill_n(source.data(), source.size() * 3 / 4, 0);
  taps.draw(random, -0.5);
  if (values == Values::kNoData)
    std::for_each_n(taps.data(), taps.size(), [](float& tap) { tap /= 8; });
}

KeptAxis axis_in_any_mode(Random& random, int64_t samples, int64_t taps, bool keeps_size) {
  KeptAxis axis{static_cast<int>(samples), static_cast<int>(taps)};
  // "same", "full", "causal" or "valid".
  const int64_t mode = keeps_size ? 0 : random.in({0, taps <= samples ? 3 : 2});
  axis.before = mode == 0 ? axis.taps / 2 : mode == 3 ? 0 : axis.taps - 1;
  axis.results = axis.samples + (mode == 1 ? axis.taps - 1 : mode == 3 ? 1 - axis.taps : 0);
  return axis;
}

Numbers plain_sums(const KeptShape& shape, Numbers taps, TapReading kernel, bool is_adjoint,
                   const Numbers& source) {
  if (kernel.flips) std::reverse(taps.begin(), taps.end());
  const int64_t samples = shape.floats(&KeptAxis::samples) / shape.parts();
  const int64_t results = shape.floats(&KeptAxis::results) / shape.parts();
  const auto images = static_cast<int64_t>(source.size()) / (is_adjoint ? results : samples);
  Numbers target(images * (is_adjoint ? samples : results));
  for (int64_t result = 0; result < images * results; ++result) {
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      int64_t rest = result;
      auto tap_rest = static_cast<int64_t>(tap);
      int64_t sample = 0;
      int64_t pitch = 1;
      bool exists = true;
      for (auto axis = shape.axes.rbegin(); axis != shape.axes.rend(); pitch *= axis++->samples) {
        const int64_t place = take_digit(rest, int64_t{axis->results}) +
                              take_digit(tap_rest, int64_t{axis->taps}) - axis->before;
        const int own = sample_at(static_cast<int>(place), axis->samples, shape.boundary);
        exists &= own >= 0;
        sample += own * pitch;
      }
      if (!exists) continue;
      sample += rest * samples;
      const Number factor = kernel.conjugates != is_adjoint ? std::conj(taps[tap]) : taps[tap];
      target[is_adjoint ? sample : result] += factor * source[is_adjoint ? result : sample];
    }
  }
  return target;
}

void compare(const Numbers& found, const Numbers& expected, double tolerance) {
  const auto is_finite = [](const Number& value) { return std::isfinite(std::abs(value)); };
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    if (is_finite(found[i]) != is_finite(expected[i]))
      throw std::runtime_error("result " + std::to_string(i) + " differs in being finite");
    if (expected[i] == Number() && found[i] != Number())
      throw std::runtime_error("result " + std::to_string(i) + " is not silent");
    if (!is_finite(expected[i])) continue;
    error += std::norm(found[i] - expected[i]);
    norm += std::norm(expected[i]);
  }
  if (!(error <= tolerance * tolerance * norm))
    throw std::runtime_error("the error is " + std::to_string(std::sqrt(error / norm) / tolerance) +
                             " of what is allowed");
}

}  // namespace convkit::emulator
