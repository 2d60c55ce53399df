// A line holds its samples from place zero on. The margin after them follows, and the one before
// them wraps around to the line's end.
#pragma once

#include "gpu/kept_spectra/lines.h"

namespace convkit::gpu {

struct LineMargins : Echoes {
  // Without margins.
  explicit LineMargins(int count) : Echoes{count} {}

  LineMargins(const KeptAxis& axis, Boundary boundary)
      : Echoes(Echoes::of(boundary, axis.samples, axis.before, axis.after())) {}

  // It starts with a barrier, if there are margins.
  CONVKIT_DEVICE void fill(const SweepLines& lines) const {
    if (!exist()) return;
    __syncthreads();
    for_places(lines, before + after, [&](int line, int index) CONVKIT_FLATTENED {
      const int place = index < before ? -1 - index : samples + index - before;
      at(lines, line, place) = lines.at(line, sample_at(place));
    });
  }

  // The adjoint of that. Its barriers come last.
  CONVKIT_DEVICE void fold(const SweepLines& lines) const {
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const int first = margin(side != 0).first;
      const int count = margin(side != 0).count;
      if (count == 0) continue;
      const int each = slope == 0 ? count : 1;
      for_places(lines, slope == 0 ? 1 : count, [&](int line, int index) CONVKIT_FLATTENED {
        Complex<float> sum{};
#pragma unroll 1
        for (int i = 0; i < each; ++i) sum = sum + at(lines, line, first + index + i);
        Complex<float>& sample = lines.at(line, sample_at(first + index));
        sample = sample + sum;
      });
      __syncthreads();
    }
  }

 private:
  CONVKIT_DEVICE static Complex<float>& at(const SweepLines& lines, int line, int place) {
    return lines.at(line, place < 0 ? place + lines.length : place);
  }

  // Calls visit(line, index) for `count` indices in each line.
  template <class Visit>
  CONVKIT_DEVICE static void for_places(const SweepLines& lines, int count, const Visit& visit) {
#pragma unroll 1
    for (int index = thread_index(); index < lines.count * count; index += workgroup_size())
      visit(index & (lines.count - 1), index >> exponent_of(lines.count));
  }
};

}  // namespace convkit::gpu
