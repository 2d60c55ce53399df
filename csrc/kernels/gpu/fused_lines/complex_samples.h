// One thread's samples of a complex line, which has no gaps: those at member, member + members, and
// so on. An image's parts lie side by side, and a filter's in the first column of its matrices.
#pragma once

#include "gpu/device/short_moves.h"
#include "gpu/fused_lines/transform.h"
#include "gpu/shared/line_job.h"

namespace convkit::gpu {

class ComplexLineSamples {
 public:
  CONVKIT_DEVICE ComplexLineSamples(const LineSet& set, const LinePlace& place,
                                    const Divider& by_members, int member, bool is_filter)
      : set_(set),
        own_(place.first + int64_t{place.start + member} * set.stride * kPartBytes),
        step_(unhoisted(static_cast<int>(by_members.divisor)) * set.stride),
        present_(bits_below(by_members.multiples_below(
                     smaller(set.count - place.start, place.span) - member)) &
                 ~bits_below(by_members.multiples_below(-place.start - member))),
        is_filter_(is_filter) {}

  // Into zeros. The product of spectra conjugates its right operand, which this can undo.
  CONVKIT_DEVICE void load(bool conjugates, LineValues& z) const {
    if (is_filter_) {
      for_present([&](int i, const float* real) CONVKIT_FLATTENED {
        z[i] = {load_global(real), load_global(real + set_.first_stride)};
      });
    } else {
      for_present([&](int i, const float* real) CONVKIT_FLATTENED {
        const Words words = load_whole(reinterpret_cast<const Words*>(real));
        z[i] = {same_bits<float>(words.at[0]), same_bits<float>(words.at[1])};
      });
    }
    if (conjugates) static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED { z[i].im = -z[i].im; });
  }

  // Returns whether all that it has stored were finite before they were scaled.
  CONVKIT_DEVICE bool store(const LineValues& z, float scale, Complex<float> bias) const {
    float nothing = 0;
    if (is_filter_) {
      // Mending sums the four entries apart, so it must find all of them spoiled or none.
      for_present([&](int i, float* real) CONVKIT_FLATTENED {
        const float own = z[i].re * 0 + z[i].im * 0;
        nothing += own;
        store_global(real, z[i].re * scale + own);
        store_global(real + set_.first_stride, z[i].im * scale + own);
        store_global(real + set_.second_stride, own);
        store_global(real + set_.first_stride + set_.second_stride, own);
      });
    } else {
      for_present([&](int i, float* real) CONVKIT_FLATTENED {
        nothing = nothing + z[i].re * 0 + z[i].im * 0;
        store_to_global(reinterpret_cast<Values<float, 2>*>(real),
                        {z[i].re * scale + bias.re, z[i].im * scale + bias.im});
      });
    }
    return nothing == 0;
  }

  // Into the cache. Each of a few neighbouring threads asks for its share of their values.
  CONVKIT_DEVICE void prefetch_all() const {
    constexpr int kSharers = kFetchBytes / sizeof(Complex<float>);
#pragma unroll 1
    for (int i = thread_index() % kSharers; i < kLineRadix; i += kSharers) {
      if ((present_ >> i & 1U) != 0) prefetch(stepped(own_, step_, i * kPartBytes));
    }
  }

 private:
  using Words = Values<uint32_t, 2>;
  static constexpr int kPartBytes = sizeof(float);

  template <class Visit>
  CONVKIT_DEVICE void for_present(const Visit& visit) const {
    static_assert(kLineRadix == kWordBits);
    static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED {
      if ((present_ >> i & 1U) != 0)
        visit(i, reinterpret_cast<float*>(stepped(own_, step_, i * kPartBytes)));
    });
  }

  const LineSet& set_;
  char* own_;
  int step_;  // in parts
  uint32_t present_;
  bool is_filter_;
};

}  // namespace convkit::gpu
