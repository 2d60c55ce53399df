// Transforms of a line of complex vectors, in place: one independent transform in each lane.
#pragma once

#include <cmath>
#include <vector>

#include "cpu/shared/radices.h"
#include "cpu/shared/simd.h"

namespace convkit::cpu::CONVKIT_ISA {

// exp(2 pi i * turns).
inline Complex<double> turn(double turns) {
  return {std::cos(2 * kPi * turns), std::sin(2 * kPi * turns)};
}

template <class Real>
class LineFft {
 public:
  using Value = Complex<Simd<Real>>;

  enum class Kind { kComplex, kPackedReal };

  // Lines that lie side by side: the values of each are `pitch` apart.
  struct Lines {
    Value* first;
    int64_t pitch;
    int64_t count;
  };

  // Runs one pass over `blocks` blocks, each of `part` butterflies.
  using Butterflies = void(Lines lines, const Complex<Real>* twiddles, int blocks, int64_t part);

  LineFft(int length, Kind kind);

  // Value `index` of the result is the line's value at this many turns.
  double frequency(int index) const { return twists_[index]; }

  void forward(Value* line) const { run<true>(line, 0, 0, length_); }
  void forward(const Lines& lines) const { run_side_by_side<true>(lines); }

  // These undo forward(), but for a factor of the length.
  void inverse(Value* line) const { run<false>(line, 0, 0, length_); }
  void inverse(const Lines& lines) const { run_side_by_side<false>(lines); }

 private:
  // Three quarters of a small first-level cache.
  static constexpr int kCachedValues = (24 << 10) / sizeof(Value);

  struct Pass {
    int radix;
    int blocks;
    int part;
    Butterflies* split;
    Butterflies* merge;
    std::vector<Complex<Real>> twiddles;
  };

  // Depth first while blocks are long, which keeps them in the nearest cache.
  template <bool kForward>
  void run(Value* line, int index, int block, int length) const {
    if (index == count_) return;
    if (length <= kCachedValues) return run_cached<kForward>({line, 1, 1}, index, block);
    const Pass& pass = passes_[index];
    const Complex<Real>* const twiddles = &pass.twiddles[int64_t{pass.radix} * block];
    if (kForward) pass.split({line, 1, 1}, twiddles, 1, pass.part);
    for (int part = 0; part < pass.radix; ++part)
      run<kForward>(line + part * pass.part, index + 1, block * pass.radix + part, pass.part);
    if (!kForward) pass.merge({line, 1, 1}, twiddles, 1, pass.part);
  }

  // The passes from `first` on, over one block of that pass.
  template <bool kForward>
  void run_cached(const Lines& lines, int first, int block) const {
    for (int step = first; step < count_; ++step) {
      const Pass& pass = passes_[kForward ? step : count_ - 1 - step + first];
      const int blocks = first == 0 ? pass.blocks : pass.blocks / passes_[first].blocks;
      (kForward ? pass.split : pass.merge)(
          lines, &pass.twiddles[int64_t{pass.radix} * block * blocks], blocks, pass.part);
    }
  }

  template <bool kForward>
  void run_side_by_side(const Lines& lines) const {
    const int64_t at_once = larger(kCachedValues / length_, 1);
    for (int64_t first = 0; first < lines.count; first += at_once) {
      run_cached<kForward>(
          {lines.first + first, lines.pitch, smaller(at_once, lines.count - first)}, 0, 0);
    }
  }

  int length_;
  int count_;
  Pass passes_[kMostCpuPasses];
  std::vector<double> twists_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
