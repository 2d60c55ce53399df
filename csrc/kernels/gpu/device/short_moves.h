// Addresses, and moves of up to 16 bytes between device memory and shared memory.
#pragma once

#include "gpu/device/platform.h"

namespace convkit::gpu {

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
      steps == 0 ? bytes
                 : stepped(bytes, unhoisted(stride), steps * static_cast<int>(sizeof(uint16_t))));
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
constexpr bool kPrefetchesRuns = true;
#else
constexpr bool kPrefetchesRuns = false;
#endif

// The aligned packets within a run of bytes.
struct WholePackets {
  uintptr_t address;
  int bytes;

  CONVKIT_DEVICE static WholePackets within(const void* first, int bytes) {
    const auto address = reinterpret_cast<uintptr_t>(first);
    const int skipped = static_cast<int>(-address % kVectorBytes);
    return {address + skipped, (bytes - skipped) & -kVectorBytes};
  }
};

// Asks for a run of bytes to be brought into the cache. Only Hopper has one instruction for that.
CONVKIT_DEVICE void prefetch_run([[maybe_unused]] const void* first, [[maybe_unused]] int bytes) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  const WholePackets run = WholePackets::within(first, bytes);
  if (run.bytes > 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(run.address), "r"(run.bytes));
#endif
}

// As one access, also where the compiler has lost track of the address's space.
template <class T>
CONVKIT_DEVICE void store_to_global(T* to, const T& value) {
  if constexpr (sizeof(T) > sizeof(uint32_t)) {
#if defined(__CUDACC__)
    store_whole(*to, value);
#else
    // A copy of the whole would keep `value` in scratch memory.
    static_for<sizeof(T) / sizeof(value.at[0])>([&](int i)
                                                    CONVKIT_FLATTENED { to->at[i] = value.at[i]; });
#endif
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
               ".shared.global.L2::128B [%0], [%1], %2, absent;}" ::"r"(to),    \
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
