// Moves a tensor's elements of any dtype to and from the lanes of vectors.
#pragma once

#include "cpu/shared/elements.h"

namespace convkit::cpu::CONVKIT_ISA {

template <class T, class Element>
CONVKIT_INLINE Stored<T, Element> load_whole(const Element* from) {
  Stored<T, Element> stored;
  __builtin_memcpy(&stored, from, sizeof(stored));
  return stored;
}

// Lanes [first, stop) lie at `at` and after; the others read as zero and are not written.
template <class T>
class LaneRange {
 public:
  LaneRange(int first, int stop) : first_(first), stop_(stop) {}

  template <class Element>
  CONVKIT_INLINE Simd<T> load(const Element* at) const {
    return widened<T, Element>(load_stored(at));
  }

  template <class Element>
  CONVKIT_INLINE void store(Element* at, const Simd<T>& vector) const {
    const Stored<T, Element> stored = narrowed<T, Element>(vector);
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<T, Element>) {
      _mm512_mask_storeu_epi32(at - first_, mask(), same_bits<__m512i>(stored));
    } else {
      _mm256_mask_storeu_epi16(at - first_, mask(), same_bits<__m256i>(stored));
    }
#else
    // AVX2's masked store is slower than this loop on many processors.
    if (is_whole()) return CONVKIT_ISA::store(at, stored);
    for (int lane = first_; lane < stop_; ++lane)
      at[lane - first_] = same_bits<Element>(stored[lane]);
#endif
  }

 private:
  static constexpr int kWords = sizeof(T) / sizeof(int32_t);

  CONVKIT_INLINE bool is_whole() const { return stop_ - first_ == kLanes<T>; }

  template <class Element>
  CONVKIT_INLINE Stored<T, Element> load_stored(const Element* at) const {
    using Elements = Stored<T, Element>;
#if defined(__AVX512F__)
    if constexpr (std::is_same_v<T, Element>) {
      return same_bits<Elements>(_mm512_maskz_loadu_epi32(mask(), at - first_));
    } else {
      return same_bits<Elements>(_mm256_maskz_loadu_epi16(mask(), at - first_));
    }
#else
#if defined(__AVX2__)
    if constexpr (std::is_same_v<T, Element>) {
      return same_bits<Elements>(
          _mm256_maskload_ps(reinterpret_cast<const float*>(at - first_), mask()));
    }
#endif
    if (is_whole()) return load_whole<T>(at);
    Elements stored{};
    static_for<kLanes<T> >([&](int lane) CONVKIT_FLATTENED {
      if (lane >= first_ && lane < stop_)
        stored[lane] = same_bits<StoredLane<T, Element> >(at[lane - first_]);
    });
    return stored;
#endif
  }

#if defined(__AVX512F__)
  CONVKIT_INLINE __mmask16 mask() const { return (1U << stop_ * kWords) - (1U << first_ * kWords); }
#elif defined(__AVX2__)
  CONVKIT_INLINE __m256i mask() const {
    const Simd<int32_t> words{0, 1, 2, 3, 4, 5, 6, 7};
    return same_bits<__m256i>((words >= first_ * kWords) & (words < stop_ * kWords));
  }
#endif

  int first_;
  int stop_;
};

// The first `count` lanes; the others read as zero.
template <class Real, class Element>
CONVKIT_INLINE Simd<Real> load_lanes(const Element* from, int count) {
  if (count < kLanes<Real>) return LaneRange<Real>(0, count).load(from);
  return widened<Real, Element>(load_whole<Real>(from));
}

template <class Real, class Element>
CONVKIT_INLINE void store_lanes(Element* to, int count, const Simd<Real>& vector) {
  if (count < kLanes<Real>) return LaneRange<Real>(0, count).store(to, vector);
  store(to, narrowed<Real, Element>(vector));
}

// Every `lane_step`th lane from `first_lane` on goes to one of `count` elements that lie `step`
// apart.
template <class Real, class Element>
CONVKIT_INLINE void scatter_lanes(Element* to, int64_t step, int count, const Simd<Real>& vector,
                                  int first_lane = 0, int lane_step = 1) {
  const Stored<Real, Element> stored = narrowed<Real, Element>(vector);
  for (int i = 0; i < count; ++i)
    to[i * step] = same_bits<Element>(stored[first_lane + i * lane_step]);
}

// Without masked stores, the end of a run is faster value by value.
constexpr bool kEndsRunsByMask = kSimdBytes == kAvx512VectorBytes;

// Of `count` elements that lie `step` apart. The compiler vectorizes a constant step of 2.
template <class Real, class Element, class Step>
CONVKIT_INLINE void read_run(const Element* __restrict from, Step step, int64_t count,
                             Real* __restrict to) {
  constexpr int kWidth = kLanes<Real>;
  int64_t i = 0;
  if (step == 1) {
    for (; i + kWidth <= count; i += kWidth) store(to + i, load_lanes<Real>(from + i, kWidth));
    if (kEndsRunsByMask && i < count) {
      const LaneRange<Real> rest(0, static_cast<int>(count - i));
      return rest.store(to + i, rest.load(from + i));
    }
  }
  for (; i < count; ++i) to[i] = widen(from[i * step]);
}

// `offset` is added. A negative zero changes no value, and costs nothing.
template <class Real, class Element, class Step>
CONVKIT_INLINE void write_run(const Real* __restrict from, Real offset, int64_t count,
                              Element* __restrict to, Step step) {
  constexpr int kWidth = kLanes<Real>;
  const auto write = [&](int64_t first, int lanes) CONVKIT_FLATTENED {
    const Simd<Real> values = load_lanes<Real>(from + first, lanes) + offset;
    if (step == 1) return store_lanes<Real>(to + first, lanes, values);
    scatter_lanes<Real>(to + first * step, step, lanes, values);
  };
  int64_t i = 0;
  if (step == 1 || !std::is_same_v<Real, Element>) {
    for (; i + kWidth <= count; i += kWidth) write(i, kWidth);
    if (kEndsRunsByMask && i < count) return write(i, static_cast<int>(count - i));
  }
  for (; i < count; ++i) narrow(from[i] + offset, to[i * step]);
}

}  // namespace convkit::cpu::CONVKIT_ISA
