// Reads and writes the rows of a strip: a vector of neighbours in a signal with its boundary.
#pragma once

#include "cpu/kept_spectra/plan.h"
#include "cpu/shared/element_lanes.h"
#include "cpu/shared/screening.h"

namespace convkit::cpu::CONVKIT_ISA {

// One axis of a tensor, as far as one likes on both sides.
struct EndlessAxis {
  int count;
  Boundary boundary;
  bool is_flipped = false;

  // Negative for a zero.
  CONVKIT_INLINE int sample_at(int place) const {
    if (place >= 0 && place < count) return is_flipped ? count - 1 - place : place;
    if (boundary == Boundary::kZeros) return -1;
    if (boundary == Boundary::kReplicate || count == 1) return clamped(place, 0, count - 1);
    const int period = boundary == Boundary::kCircular  ? count
                       : boundary == Boundary::kReflect ? 2 * count - 2
                                                        : 2 * count;
    int phase = place < 0 ? place + period : place;
    if (phase < 0 || phase >= period) phase = (phase % period + period) % period;
    return phase < count ? phase : period - phase - (boundary == Boundary::kSymmetric ? 1 : 0);
  }
};

// One vector of real samples, or the real and the imaginary parts of one of complex samples.
template <class Real, int kParts>
struct Parts {
  Simd<Real> part[kParts];
};

// Where the places from `first` on lie in a row.
template <class Real, int kParts>
class RowLanes {
 public:
  using Loaded = Parts<Real, kParts>;

  CONVKIT_INLINE RowLanes(const EndlessAxis& axis, int first) {
    if (axis.boundary == Boundary::kZeros) {
      begin_ = clamped(-first, 0, kWidth);
      end_ = clamped(axis.count - first, begin_, kWidth);
    }
    if (begin_ == end_) return;
    const int lowest = samples_[begin_] = axis.sample_at(first + begin_);
    is_run_ = axis.sample_at(first + end_ - 1) - lowest == end_ - 1 - begin_;
    for (int lane = begin_; !is_run_ && lane < end_; ++lane)
      samples_[lane] = axis.sample_at(first + lane);
  }

  bool is_empty() const { return begin_ == end_; }

  // Sets the lanes of `zeros` in which a sample is zero.
  CONVKIT_INLINE Loaded load(const Real* row, LaneMask<Real>& zeros) const {
    const Loaded loaded = is_run_ ? load_run(row + kParts * samples_[begin_]) : gather(row);
    const Simd<Real> ones = LaneRange<Real>(begin_, end_).load(kOnes.data());
    zeros |= (loaded.part[0] == 0) & (loaded.part[kParts - 1] == 0) & (ones != 0);
    return loaded;
  }

  // Writes the first `count` lanes.
  CONVKIT_INLINE static void store(Real* at, int count, const Loaded& values) {
    fetch_next_strip(at);
    if constexpr (kParts == 1) {
      LaneRange<Real>(0, count).store(at, values.part[0]);
    } else {
      const auto& [re, im] = values.part;
      LaneRange<Real>(0, smaller(2 * count, kWidth))
          .store(at, shuffle<Interleave<kWidth, 0>>(re, im));
      if (2 * count <= kWidth) return;
      LaneRange<Real>(0, 2 * count - kWidth)
          .store(at + kWidth, shuffle<Interleave<kWidth, 1>>(re, im));
    }
  }

 private:
  static constexpr int kWidth = kLanes<Real>;
  static constexpr std::array<Real, kWidth> kOnes = [] {
    std::array<Real, kWidth> ones{};
    for (Real& one : ones) one = 1;
    return ones;
  }();

  // A strip goes down the rows, which the processor does not foresee.
  CONVKIT_INLINE static void fetch_next_strip(const Real* at) {
    static_for<kParts>([&](int i) CONVKIT_FLATTENED {
      __builtin_prefetch(at + (kParts + i + 1) * kWidth - 1, 0, 2);
    });
  }

  CONVKIT_INLINE Loaded load_run(const Real* at) const {
    fetch_next_strip(at);
    if constexpr (kParts == 1) {
      return {LaneRange<Real>(begin_, end_).load(at)};
    } else {
      const auto half = [&](int skipped) CONVKIT_FLATTENED {
        const int begin = clamped(2 * begin_ - skipped, 0, kWidth);
        const int end = clamped(2 * end_ - skipped, 0, kWidth);
        if (begin == end) return Simd<Real>{};
        return LaneRange<Real>(begin, end).load(at + (skipped + begin - 2 * begin_));
      };
      const Simd<Real> low = half(0);
      const Simd<Real> high = half(kWidth);
      return {shuffle<EveryOther<0>>(low, high), shuffle<EveryOther<1>>(low, high)};
    }
  }

  Loaded gather(const Real* row) const {
    Real values[kParts][kWidth] = {};
    for (int lane = begin_; lane < end_; ++lane) {
      for (int i = 0; i < kParts; ++i) values[i][lane] = row[kParts * samples_[lane] + i];
    }
    Loaded loaded;
    for (int i = 0; i < kParts; ++i) loaded.part[i] = CONVKIT_ISA::load<Real>(values[i]);
    return loaded;
  }

  int begin_ = 0;
  int end_ = kWidth;
  bool is_run_ = false;
  int samples_[kWidth];  // of a run, only the first
};

}  // namespace convkit::cpu::CONVKIT_ISA
