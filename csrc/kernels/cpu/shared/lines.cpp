// The passes of LineFft, for every radix.
#include "cpu/shared/lines.h"

#include <algorithm>

namespace convkit::cpu::CONVKIT_ISA {
namespace {

template <class Real>
using Lines = typename LineFft<Real>::Lines;

// A line's first pass has one block, whose twiddles are the constants of `Fft`. A packed real
// line's frequencies count quarters.
template <class Real, class Fft, int kRadix, int kStepsPerPart, bool kForward>
void first_pass(Lines<Real> lines, const Complex<Real>* /*twiddles*/, int /*blocks*/,
                int64_t part) {
  using Value = Complex<Simd<Real>>;
  const int64_t step = part * lines.pitch;
  for (int64_t offset = 0; offset < part; ++offset) {
    Value* first = lines.first + offset * lines.pitch;
    for (const Value* const stop = first + lines.count; first < stop; ++first) {
      Value z[kRadix];
      const auto place = [&](auto slot, bool is_transformed) CONVKIT_FLATTENED -> Value& {
        constexpr int kSlot = decltype(slot)::value;
        constexpr int kPart = Fft::template frequency<kSlot>() / kStepsPerPart;
        return first[(is_transformed ? kPart : kSlot) * step];
      };
      static_for<kRadix>([&](auto slot) CONVKIT_FLATTENED { z[slot] = place(slot, !kForward); });
      if constexpr (kForward) {
        Fft::forward(z);
      } else {
        Fft::inverse(z);
      }
      static_for<kRadix>([&](auto slot) CONVKIT_FLATTENED { place(slot, kForward) = z[slot]; });
    }
  }
}

template <class Real, int kRadix, bool kForward>
void later_pass(Lines<Real> lines, const Complex<Real>* twiddles, int blocks, int64_t part) {
  using Value = Complex<Simd<Real>>;
  const int64_t step = part * lines.pitch;
  for (int block = 0; block < blocks; ++block, lines.first += kRadix * step, twiddles += kRadix) {
    for (int64_t offset = 0; offset < part; ++offset) {
      Value* first = lines.first + offset * lines.pitch;
      for (const Value* const stop = first + lines.count; first < stop; ++first) {
        const auto load = [&](int i) CONVKIT_FLATTENED { return first[i * step]; };
        const auto store = [&](int i, const Value& value)
                               CONVKIT_FLATTENED { first[i * step] = value; };
        if constexpr (kForward) {
          split_block<kRadix>(twiddles, load, store);
        } else {
          merge_block<kRadix>(twiddles, load, store);
        }
      }
    }
  }
}

template <class Real, bool kForward>
typename LineFft<Real>::Butterflies* butterflies_for(int radix, bool is_first, bool is_real) {
  typename LineFft<Real>::Butterflies* chosen = nullptr;
  with_constant(CpuRadices{}, radix, [&](auto constant) {
    constexpr int kRadix = decltype(constant)::value;
    chosen = !is_first ? later_pass<Real, kRadix, kForward>
             : is_real ? first_pass<Real, RealFft<kRadix>, kRadix, 4, kForward>
                       : first_pass<Real, ComplexFft<kRadix>, kRadix, 1, kForward>;
  });
  return chosen;
}

}  // namespace

template <class Real>
LineFft<Real>::LineFft(int length, Kind kind)
    : length_(length), twists_{kind == Kind::kPackedReal ? kRealTwist : 0} {
  Radices radices = factorize(CpuRadices{}, length, kMostCpuPasses);
  count_ = radices.count;
  // The first pass loads no twiddles, so it has registers for the largest radix.
  std::iter_swap(radices.radix, std::max_element(radices.radix, radices.radix + kMostCpuPasses));
  for (int index = 0; index < count_; ++index) {
    const int radix = radices.radix[index];
    const auto blocks = static_cast<int>(twists_.size());
    const bool is_real = kind == Kind::kPackedReal;
    Pass& pass = passes_[index];
    pass = {radix, blocks, length / blocks / radix,
            butterflies_for<Real, true>(radix, index == 0, is_real),
            butterflies_for<Real, false>(radix, index == 0, is_real)};
    std::vector<double> factors;
    for (const double block : twists_) {
      const Complex<double> root = turn(block / radix);
      Complex<double> power{1, 0};
      for (int part = 0; part < radix; ++part, power = power * root) {
        pass.twiddles.push_back({static_cast<Real>(power.re), static_cast<Real>(power.im)});
        factors.push_back((block + part) / radix);
      }
    }
    twists_ = std::move(factors);
  }
}

template class LineFft<float>;
template class LineFft<double>;

}  // namespace convkit::cpu::CONVKIT_ISA
