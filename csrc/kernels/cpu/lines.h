// Transforms of a line of complex vectors, in place: one independent transform in each lane.
#pragma once

#include <cmath>
#include <vector>

#include "common/cpu_layout.h"
#include "cpu/simd.h"

namespace convkit::cpu::CONVKIT_ISA {

template <class Real>
class LineFft {
 public:
  using Value = Complex<Simd<Real>>;

  // Modulo Y^length - exp(2 pi i * twist).
  LineFft(int length, double twist)
      : length_(length),
        radices_(factorize(CpuRadices{}, length, Radices::kMost - 1)),
        twists_{twist} {
    for (int pass = 0; pass < radices_.count; ++pass) {
      const int radix = radices_.radix[pass];
      std::vector<double> factors;
      for (const double block : twists_) {
        const Complex<double> root = turn(block / radix);
        Complex<double> power{1, 0};
        for (int part = 0; part < radix; ++part, power = power * root) {
          twiddles_[pass].push_back({static_cast<Real>(power.re), static_cast<Real>(power.im)});
          factors.push_back((block + part) / radix);
        }
      }
      twists_ = std::move(factors);
    }
  }

  static Complex<double> turn(double turns) {
    return {std::cos(2 * kPi * turns), std::sin(2 * kPi * turns)};
  }

  // Value `index` of the result is the line's value at this many turns.
  double frequency(int index) const { return twists_[index]; }

  void forward(Value* line) const { run<true>(line, 0, 0, length_); }

  // Undoes forward(), but for a factor of the length.
  void inverse(Value* line) const { run<false>(line, 0, 0, length_); }

 private:
  // Depth first while blocks are long, which keeps them in the nearest cache.
  template <bool kForward>
  void run(Value* line, int pass, int block, int length) const {
    constexpr int kCachedBytes = 24 << 10;
    if (pass == radices_.count) return;
    if (length * sizeof(Value) <= kCachedBytes)
      return run_cached<kForward>(line, pass, block, 1, length);
    const int radix = radices_.radix[pass];
    if (kForward) run_pass<true>(line, pass, block, 1, length);
    for (int part = 0; part < radix; ++part)
      run<kForward>(line + part * (length / radix), pass + 1, block * radix + part, length / radix);
    if (!kForward) run_pass<false>(line, pass, block, 1, length);
  }

  template <bool kForward>
  void run_cached(Value* line, int pass, int first_block, int blocks, int length) const {
    if (pass == radices_.count) return;
    const int radix = radices_.radix[pass];
    if (kForward) run_pass<true>(line, pass, first_block, blocks, length);
    run_cached<kForward>(line, pass + 1, first_block * radix, blocks * radix, length / radix);
    if (!kForward) run_pass<false>(line, pass, first_block, blocks, length);
  }

  template <bool kForward>
  void run_pass(Value* line, int pass, int first_block, int blocks, int length) const {
    with_constant(CpuRadices{}, radices_.radix[pass], [&](auto radix) {
      constexpr int kRadix = decltype(radix)::value;
      butterflies<kForward, kRadix>(line, &twiddles_[pass][size_t{kRadix} * first_block], blocks,
                                    length / kRadix);
    });
  }

  template <bool kForward, int kRadix>
  __attribute__((noinline)) static void butterflies(Value* line, const Complex<Real>* twiddles,
                                                    int blocks, int64_t part) {
    for (int block = 0; block < blocks; ++block, line += kRadix * part, twiddles += kRadix) {
      for (Value* first = line; first < line + part; ++first) {
        const auto load = [&](int i) CONVKIT_FLATTENED { return first[i * part]; };
        const auto store = [&](int i, const Value& value)
                               CONVKIT_FLATTENED { first[i * part] = value; };
        if constexpr (kForward) {
          split_block<kRadix>(twiddles, load, store);
        } else {
          merge_block<kRadix>(twiddles, load, store);
        }
      }
    }
  }

  int length_;
  Radices radices_;
  std::vector<Complex<Real>> twiddles_[Radices::kMost];
  std::vector<double> twists_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
