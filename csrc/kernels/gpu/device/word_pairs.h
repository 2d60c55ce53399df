// Two 16-bit values in a word, and short moves to and from shared memory.
#pragma once

#include "gpu/device/platform.h"

namespace convkit::gpu {

constexpr int kHalfBits = 16;

template <class Element>
CONVKIT_DEVICE uint32_t pair_of(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t word;
  if constexpr (std::is_same_v<Element, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return narrowed<Element>(low).bits | uint32_t{narrowed<Element>(high).bits} << kHalfBits;
#endif
}

// The halves `first` (0 or 1) of `a` and `second` of `b`.
CONVKIT_DEVICE uint32_t joined(uint32_t a, int first, uint32_t b, int second) {
#if defined(__CUDACC__)
  constexpr int kLowOfBoth = 0x5410;
  constexpr int kFirstHigh = 0x0022;
  constexpr int kSecondHigh = 0x2200;
  return __byte_perm(a, b, kLowOfBoth + first * kFirstHigh + second * kSecondHigh);
#else
  return static_cast<uint16_t>(a >> first * kHalfBits) | b >> second * kHalfBits << kHalfBits;
#endif
}

template <class Element>
CONVKIT_DEVICE float half_of(uint32_t word, int half) {
  constexpr uint32_t kHighHalf = 0xffff0000;
  if constexpr (std::is_same_v<Element, BFloat16>) {
    return same_bits<float>(half == 0 ? word << kHalfBits : word & kHighHalf);
  } else {
    return widen(Element{static_cast<uint16_t>(word >> half * kHalfBits)});
  }
}

// Makes all lanes' values one by `combine`, and gives that to each.
template <class T, class Combine>
CONVKIT_DEVICE T of_all_lanes(T value, const Combine& combine) {
#pragma unroll
  for (int distance = 1; distance < kWavefrontSize; distance *= 2)
    value = combine(value, from_lane(value, lane_index() ^ distance));
  return value;
}

// To within two units in the last place, for a divisor far from the ends of the range.
CONVKIT_DEVICE float quotient(float dividend, float divisor) {
#if defined(__CUDA_ARCH__)
  return __fdividef(dividend, divisor);
#else
  return dividend / divisor;
#endif
}

// These take both halves for float16. Of two magnitudes, larger_magnitudes() gives the larger; if
// either is a NaN, some NaN.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

CONVKIT_DEVICE uint32_t times_plus(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}
CONVKIT_DEVICE uint32_t negated(uint32_t word) {
  asm("neg.f16x2 %0, %0;" : "+r"(word));
  return word;
}
CONVKIT_DEVICE uint32_t larger_magnitudes(uint32_t a, uint32_t b) {
  asm("{.reg .b32 size; abs.f16x2 size, %1; max.NaN.f16x2 %0, %0, size;}" : "+r"(a) : "r"(b));
  return a;
}
CONVKIT_DEVICE uint32_t largest_of_lanes(uint32_t value) {
  return __reduce_max_sync(kAllLanes, value);
}

#else

constexpr uint32_t kBothSigns = 0x80008000;

CONVKIT_DEVICE uint32_t times_plus(uint32_t a, uint32_t b, uint32_t c) {
  const auto part = [&](int half) CONVKIT_FLATTENED {
    return half_of<Float16>(a, half) * half_of<Float16>(b, half) + half_of<Float16>(c, half);
  };
  return pair_of<Float16>(part(0), part(1));
}
CONVKIT_DEVICE uint32_t negated(uint32_t word) { return word ^ kBothSigns; }
CONVKIT_DEVICE uint32_t larger_magnitudes(uint32_t a, uint32_t b) {
  b &= ~kBothSigns;
  return joined(larger(a << kHalfBits, b << kHalfBits), 1, larger(a, b), 1);
}
CONVKIT_DEVICE uint32_t largest_of_lanes(uint32_t value) {
  return of_all_lanes(value, [](uint32_t a, uint32_t b) CONVKIT_FLATTENED { return larger(a, b); });
}

#endif

CONVKIT_DEVICE int count_lanes(bool condition) {
  const uint64_t lanes = lanes_where(condition);
  return __popc(static_cast<uint32_t>(lanes)) + __popc(static_cast<uint32_t>(lanes >> 32));
}

CONVKIT_DEVICE bool is_within(int index, int count) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(count);
}

// In bytes. One register, where a pointer takes two.
using SharedAddress = uint32_t;

#if defined(__CUDACC__)

CONVKIT_DEVICE SharedAddress shared_start() {
  return static_cast<SharedAddress>(__cvta_generic_to_shared(shared_memory()));
}
template <class T>
CONVKIT_DEVICE T& shared_at(SharedAddress address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

#else

CONVKIT_DEVICE SharedAddress shared_start() { return 0; }
template <class T>
CONVKIT_DEVICE T& shared_at(SharedAddress address) {
  return *reinterpret_cast<T*>(shared_memory() + address);
}

#endif

// As one access, from memory that the kernel does not write.
template <int kWords>
CONVKIT_DEVICE Values<uint32_t, kWords> load_whole(const Values<uint32_t, kWords>* from) {
#if defined(__CUDACC__)
  using Whole =
      std::conditional_t<kWords == 4, uint4, std::conditional_t<kWords == 2, uint2, uint32_t>>;
  return same_bits<Values<uint32_t, kWords>>(__ldg(reinterpret_cast<const Whole*>(from)));
#else
  Values<uint32_t, kWords> words;
  static_for<kWords>([&](int i) CONVKIT_FLATTENED { words.at[i] = from->at[i]; });
  return words;
#endif
}

// The address steps * stride values further on, in one instruction for a constant `steps`.
template <class T>
CONVKIT_DEVICE T* strided(const uint16_t* first, int steps, int stride) {
  char* const bytes = const_cast<char*>(reinterpret_cast<const char*>(first));
  return reinterpret_cast<T*>(
      steps == 0 ? bytes : stepped(bytes, stride, steps * static_cast<int>(sizeof(uint16_t))));
}

// Asks for a run of bytes to be brought into the cache. Only Hopper has one instruction for that.
CONVKIT_DEVICE void prefetch_run([[maybe_unused]] const void* first, [[maybe_unused]] int bytes) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  const auto address = reinterpret_cast<uintptr_t>(first);
  const int skipped = static_cast<int>(-address % kVectorBytes);
  const int whole = (bytes - skipped) & -kVectorBytes;
  if (whole > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address + skipped), "r"(whole));
#endif
}

// As one access, also where the compiler has lost track of the address's space.
template <class T>
CONVKIT_DEVICE void store_to_global(T* to, const T& value) {
  if constexpr (sizeof(T) > sizeof(uint32_t)) {
    store_whole(*to, value);
  } else {
    store_global(to, value);
  }
}

// As copy_packet(), for 1, 2 or 4 words. If they are not present, `from` may be any address.
template <int kWords>
CONVKIT_DEVICE void copy_words(SharedAddress to, const void* from, bool present) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  constexpr int kBytes = kWords * sizeof(uint32_t);
#define CONVKIT_COPY_WORDS(cache)                                               \
  asm volatile("{.reg .pred absent; setp.eq.u32 absent, %3, 0; cp.async." cache \
               ".shared.global [%0], [%1], %2, absent;}" ::"r"(to),             \
               "l"(from), "n"(kBytes), "r"(static_cast<uint32_t>(present))      \
               : "memory")
  if constexpr (kBytes == kVectorBytes) {
    CONVKIT_COPY_WORDS("cg");
  } else {
    CONVKIT_COPY_WORDS("ca");
  }
#undef CONVKIT_COPY_WORDS
#else
  using Words = Values<uint32_t, kWords>;
  shared_at<Words>(to) = present ? load_whole(static_cast<const Words*>(from)) : Words{};
#endif
}

}  // namespace convkit::gpu
