// One axis of a layer, as the banded matrices of 16-bit products see it.
#pragma once

#include "core/problem.h"

namespace convkit::gpu {

constexpr int kPacketPixels = kVectorBytes / sizeof(uint16_t);

// Result i reads source s through tap t where i * result_step + t * tap_step is
// offset + s * source_step. The taps of a transposed layer count from the last.
struct BandAxis {
  int sources;
  int taps;
  int results;
  int source_step;
  int tap_step;
  int result_step;
  int offset;
  // The least shift that takes results, taps and sources to others, in each of the three.
  int result_period;
  int tap_period;
  int source_period;

  BandAxis(const Axis& axis, bool transposed)
      : sources(static_cast<int>(transposed ? axis.output : axis.input)),
        taps(static_cast<int>(axis.kernel)),
        results(static_cast<int>(transposed ? axis.input : axis.output)),
        source_step(static_cast<int>(transposed ? axis.stride : 1)),
        tap_step(static_cast<int>(taps == 1 ? 1 : axis.dilation)),
        result_step(static_cast<int>(transposed ? 1 : axis.stride)),
        offset(static_cast<int>(transposed ? axis.reach() - 1 - axis.padding : axis.padding)) {
    const int stride = source_step * result_step;
    const int shift = stride / common_divisor(stride, tap_step) * tap_step;
    result_period = shift / result_step;
    tap_period = shift / tap_step;
    source_period = shift / source_step;
  }

  CONVKIT_INLINE int extent() const { return (taps - 1) * tap_step + 1; }

  // From one term of a result's sum to the next.
  CONVKIT_INLINE int taps_apart() const { return source_step == 1 ? 1 : tap_period; }
  CONVKIT_INLINE int sources_apart() const { return source_step == 1 ? tap_step : source_period; }

  // Of the source that `result` reads through `tap`, times source_step.
  CONVKIT_INLINE int position(int result, int tap) const {
    return result * result_step + tap * tap_step - offset;
  }

  int most_read_by(int count) const {
    return smaller(ceil_div((count - 1) * result_step + extent(), source_step), sources);
  }
};

}  // namespace convkit::gpu
