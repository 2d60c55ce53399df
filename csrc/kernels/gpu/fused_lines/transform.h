// The transform of one line, as one thread of its team sees it.
#pragma once

#include "gpu/device/platform.h"
#include "gpu/fused_lines/layout.h"
#include "spectral/line_fft.h"

namespace convkit::gpu {

using LineValues = Complex<float>[kLineRadix];

// A thread's twiddles are the same in every line, so it keeps them. To fit its registers, the last
// pass's are kept as two factors.
class LineTransform {
 public:
  using Value = Complex<float>;

  CONVKIT_DEVICE LineTransform(const FusedLineShape& shape, int team, int member)
      : shape_(shape),
        own_(line(team) + member * kMemberPitch),
        block_(member / kLineRadix),
        part_(line(team) + member % kLineRadix) {
    constexpr auto kTwist = static_cast<float>(kRealTwist);
    const auto members = static_cast<float>(shape.members);
    middle_root_ = turn((static_cast<float>(member % kLineRadix) + kTwist) / members);
    const float turns = (static_cast<float>(member) + kTwist) / (members * kLineRadix);
    fill_powers(turn(turns), fine_);
    fill_powers(turn(turns * kFineSteps), coarse_);
  }

  // The places of its values before the first pass, and after the inverse one. No other thread
  // touches them then.
  CONVKIT_DEVICE Value& own(int index) const { return own_[index]; }

  // The same between the last pass and its inverse, in this line or in any.
  struct Bins {
    Value* first;

    CONVKIT_DEVICE Value& operator[](int index) const { return first[index * kMemberPitch]; }
  };
  CONVKIT_DEVICE Bins own_bins() const { return {part_ + block_ * kLineRadix * kMemberPitch}; }
  CONVKIT_DEVICE Bins bins_in(int index) const {
    return {line(index) + thread_index() % kLineRadix + block_ * kLineRadix * kMemberPitch};
  }

  // A barrier follows each pass.
  CONVKIT_DEVICE void split_first(LineValues& z) const {
    RealFft<kLineRadix>::forward(z);
    static_for<kLineRadix>([&](auto slot) CONVKIT_FLATTENED { own(part_of(slot)) = z[slot]; });
  }
  CONVKIT_DEVICE void merge_first(LineValues& z) const {
    static_for<kLineRadix>([&](auto slot) CONVKIT_FLATTENED { z[slot] = own(part_of(slot)); });
    RealFft<kLineRadix>::inverse(z);
  }

  template <bool kSplit>
  CONVKIT_DEVICE void middle_pass() const {
    with_constant(LineMiddleRadices{}, shape_.middle, [&](auto radix) CONVKIT_FLATTENED {
      constexpr int kRadix = decltype(radix)::value;
      if constexpr (kRadix > 1) {
        Value twiddles[kRadix];
        fill_powers(middle_root_, twiddles);
        constexpr int kAtOnce = kRadix == 2 || kRadix == 4 ? 16 / kRadix : 2;
#pragma unroll kAtOnce
        for (int turn = 0; turn < ceil_div(kLineRadix, kRadix); ++turn) {
          const int offset = block_ + turn * kRadix;
          if (kLineRadix % kRadix != 0 && offset >= kLineRadix) continue;
          const Bins parts{part_ + offset * kMemberPitch};
          const auto load = [&](int i) CONVKIT_FLATTENED { return parts[i * kLineRadix]; };
          const auto store = [&](int i, Value value)
                                 CONVKIT_FLATTENED { parts[i * kLineRadix] = value; };
          if constexpr (kSplit) {
            split_block<kRadix>(twiddles, load, store);
          } else {
            merge_block<kRadix>(twiddles, load, store);
          }
        }
      }
    });
  }

  CONVKIT_DEVICE void split_last(LineValues& z) const {
    static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED {
      z[i] = own_bins()[i];
      if (i % kFineSteps > 0) z[i] = z[i] * fine_[i % kFineSteps];
      if (i / kFineSteps > 0) z[i] = z[i] * coarse_[i / kFineSteps];
    });
    ComplexFft<kLineRadix>::forward(z);
  }
  CONVKIT_DEVICE void merge_last(LineValues& z) const {
    ComplexFft<kLineRadix>::inverse(z);
    static_for<kLineRadix>([&](int i) CONVKIT_FLATTENED {
      if (i % kFineSteps > 0) z[i] = times_conjugate(z[i], fine_[i % kFineSteps]);
      if (i / kFineSteps > 0) z[i] = times_conjugate(z[i], coarse_[i / kFineSteps]);
      own_bins()[i] = z[i];
    });
  }

 private:
  static constexpr int kFineSteps = 4;

  CONVKIT_DEVICE Value* line(int index) const {
    return reinterpret_cast<Value*>(shared_memory() + index * shape_.line_bytes);
  }

  // A real line's frequencies count quarters.
  template <int kSlot>
  CONVKIT_DEVICE static constexpr int part_of(Constant<kSlot> /*slot*/) {
    constexpr int kPart = RealFft<kLineRadix>::frequency<kSlot>() / 4;
    return kPart;
  }

  const FusedLineShape& shape_;
  Value* own_;
  int block_;
  Value* part_;
  Value middle_root_;
  Value fine_[kFineSteps];
  Value coarse_[kLineRadix / kFineSteps];
};

}  // namespace convkit::gpu
