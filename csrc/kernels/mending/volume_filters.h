// Mends a volume's weight gradient, whose only trouble is an overflow.
#pragma once

#include "core/half.h"
#include "core/running_sum.h"
#include "spectral/echoes.h"

namespace convkit {

// The weight gradient of one pair of channels, and the two planes of each sample that it sums.
class VolumeFilter {
 public:
  // Filters are counted as they lie in a contiguous weight.
  CONVKIT_INLINE VolumeFilter(const Problem& problem, int64_t filter) : problem_(problem) {
    const Geometry& geometry = problem.geometry;
    const int64_t input = take_digit(filter, geometry.inputs);
    weight_ = filter * problem.weight.outer + input * problem.weight.channel;
    input_ = (filter / geometry.outputs * geometry.inputs + input) * problem.input.channel;
    output_ = filter * problem.output.channel;
  }

  // In the weight. Taps are counted likewise.
  CONVKIT_INLINE int64_t offset_of(int64_t tap) const {
    return weight_ + offset_in(problem_.weight, &Axis::kernel, tap);
  }

  // Those of both operands.
  CONVKIT_INLINE int64_t values() const { return count_of(&Axis::input) + count_of(&Axis::output); }

  CONVKIT_INLINE bool is_non_finite(int64_t value) const {
    const TopBits bits(problem_.dtype);
    const int64_t inputs = count_of(&Axis::input);
    if (value < inputs) {
      return bits.is_non_finite(problem_.input.data,
                                input_ + offset_in(problem_.input, &Axis::input, value));
    }
    return bits.is_non_finite(problem_.output.data,
                              output_ + offset_in(problem_.output, &Axis::output, value - inputs));
  }

  // read(data, offset) is an element's value.
  template <class Read>
  CONVKIT_INLINE double direct_sum(int64_t tap, const Read& read) const {
    const Geometry& geometry = problem_.geometry;
    const Strided& input = problem_.input;
    const int64_t tap_x = take_digit(tap, geometry.x.kernel);
    const int64_t tap_y = take_digit(tap, geometry.y.kernel);
    double total = 0;
    double recent = 0;
    for (int64_t value = 0; value < count_of(&Axis::output); ++value) {
      int64_t sample = value;
      bool exists = true;
      const auto along = [&](const Axis& axis, int64_t own_tap) CONVKIT_FLATTENED {
        const int64_t at =
            take_digit(sample, axis.output) * axis.stride + own_tap * axis.dilation - axis.padding;
        if (at >= 0 && at < axis.input) return at;
        exists = exists && problem_.boundary != Boundary::kZeros;
        return int64_t{Echoes::of(problem_.boundary, static_cast<int>(axis.input), 0, 0)
                           .sample_at(static_cast<int>(at))};
      };
      int64_t offset = input_ + along(geometry.x, tap_x) * input.column;
      offset += along(geometry.y, tap_y) * input.row;
      offset += along(geometry.z, tap) * input.slice;
      if (!exists) continue;
      recent +=
          static_cast<double>(read(input.data, offset + sample * input.outer)) *
          read(problem_.output.data, output_ + offset_in(problem_.output, &Axis::output, value));
      fold(total, recent);
    }
    return total;
  }

 private:
  CONVKIT_INLINE int64_t count_of(int64_t Axis::* size) const {
    const Geometry& geometry = problem_.geometry;
    return geometry.batch * geometry.z.*size * geometry.y.*size * geometry.x.*size;
  }

  CONVKIT_INLINE int64_t offset_in(const Strided& tensor, int64_t Axis::* size,
                                   int64_t index) const {
    const Geometry& geometry = problem_.geometry;
    int64_t offset = take_digit(index, geometry.x.*size) * tensor.column;
    offset += take_digit(index, geometry.y.*size) * tensor.row;
    offset += take_digit(index, geometry.z.*size) * tensor.slice;
    return offset + index * tensor.outer;
  }

  const Problem& problem_;
  int64_t weight_;
  int64_t input_;
  int64_t output_;
};

}  // namespace convkit
