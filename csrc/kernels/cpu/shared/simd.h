// Vectors for the instruction set that CONVKIT_ISA names.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "core/complex.h"
#include "core/half.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu::CONVKIT_ISA {

#if defined(__AVX512F__)
constexpr int kSimdBytes = kAvx512VectorBytes;
constexpr int kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kSimdBytes = kAvx2VectorBytes;
constexpr int kRegisters = 16;
#else
constexpr int kSimdBytes = kPortableVectorBytes;
constexpr int kRegisters = 16;
#endif

// Calls body(Constant<count>) for a count from 1 to kMost.
template <int kMost, class Body>
CONVKIT_INLINE void with_count(int64_t count, const Body& body) {
  if (count >= kMost) return body(Constant<kMost>{});
  if constexpr (kMost > 1) with_count<kMost - 1>(count, body);
}

template <class T, int kBytes = kSimdBytes>
struct SimdOf {
  typedef T Type __attribute__((vector_size(kBytes)));
};
template <class T>
using Simd = typename SimdOf<T>::Type;

template <class T>
constexpr int kLanes = kSimdBytes / sizeof(T);

template <class T>
CONVKIT_INLINE Simd<T> load(const void* from) {
  Simd<T> vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

// For a loaded vector that several products use. GCC would rather load it again for each.
template <class Vector>
CONVKIT_INLINE Vector in_register(Vector vector) {
#if defined(__AVX2__)
  asm("" : "+v"(vector));
#endif
  return vector;
}

template <class Vector>
CONVKIT_INLINE void store(void* to, const Vector& vector) {
  __builtin_memcpy(to, &vector, sizeof(vector));
}

// Lane i of the result is lane Pick::at(i) of a and b laid end to end.
template <class Pick, class Vector, int... kIndices>
CONVKIT_INLINE Vector shuffle(const Vector& a, const Vector& b,
                              std::integer_sequence<int, kIndices...> /*lanes*/) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick::at(kIndices)...);
#else
  using Index = std::conditional_t<sizeof(Lane<Vector>) == sizeof(int32_t), int32_t, int64_t>;
  return __builtin_shuffle(a, b, Simd<Index>{Pick::at(kIndices)...});
#endif
}

template <class Pick, class Vector>
CONVKIT_INLINE Vector shuffle(const Vector& a, const Vector& b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes<Lane<Vector>>>{});
}

// Half kHalf of the lanes of a and b, in turns.
template <int kCount, int kHalf>
struct Interleave {
  static constexpr int at(int i) { return (kHalf * kCount + i) / 2 + i % 2 * kCount; }
};

// The even (kParity 0) or odd lanes of a, then of b.
template <int kParity>
struct EveryOther {
  static constexpr int at(int i) { return 2 * i + kParity; }
};

// The even (kParity 0) or odd blocks of kBlock lanes of a and b, in turns.
template <int kCount, int kBlock, int kParity>
struct SwapBlocks {
  static constexpr int at(int i) {
    return ((i & kBlock) != 0 ? kCount + i - kBlock : i) + kParity * kBlock;
  }
};

template <class T, int kBlock = 1>
CONVKIT_INLINE void transpose(Simd<T> (&rows)[kLanes<T>]) {
  if constexpr (kBlock < kLanes<T>) {
    static_for<kLanes<T>>([&](auto row) CONVKIT_FLATTENED {
      if constexpr ((decltype(row)::value & kBlock) == 0) {
        const Simd<T> a = rows[row];
        const Simd<T> b = rows[row + kBlock];
        rows[row] = shuffle<SwapBlocks<kLanes<T>, kBlock, 0>>(a, b);
        rows[row + kBlock] = shuffle<SwapBlocks<kLanes<T>, kBlock, 1>>(a, b);
      }
    });
    transpose<T, 2 * kBlock>(rows);
  }
}

template <class T, int kBlock = kLanes<T> / 2>
CONVKIT_INLINE T sum_of_lanes(const Simd<T>& vector) {
  if constexpr (kBlock == 0) {
    return vector[0];
  } else {
    return sum_of_lanes<T, kBlock / 2>(vector +
                                       shuffle<SwapBlocks<kLanes<T>, kBlock, 1>>(vector, vector));
  }
}

}  // namespace convkit::cpu::CONVKIT_ISA
