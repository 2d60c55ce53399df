// Accesses to data that is used once, and so should give way to all else in the cache. Only
// NVIDIA's cards, from Ampere on, take the hint.
#pragma once

#include "gpu/device/short_moves.h"

namespace convkit::gpu {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

CONVKIT_DEVICE uint64_t passing_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}

template <int kCount>
CONVKIT_DEVICE Values<float, kCount> load_passing(const Values<float, kCount>* from) {
  Values<float, kCount> to;
  if constexpr (kCount == 1) {
    asm volatile("ld.global.L2::cache_hint.f32 %0, [%1], %2;"
                 : "=f"(to.at[0])
                 : "l"(from), "l"(passing_policy()));
  } else if constexpr (kCount == 2) {
    asm volatile("ld.global.L2::cache_hint.v2.f32 {%0, %1}, [%2], %3;"
                 : "=f"(to.at[0]), "=f"(to.at[1])
                 : "l"(from), "l"(passing_policy()));
  } else {
    static_assert(kCount == 4);
    asm volatile("ld.global.L2::cache_hint.v4.f32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=f"(to.at[0]), "=f"(to.at[1]), "=f"(to.at[2]), "=f"(to.at[3])
                 : "l"(from), "l"(passing_policy()));
  }
  return to;
}

template <int kCount>
CONVKIT_DEVICE void store_passing(Values<float, kCount>* to, const Values<float, kCount>& from) {
  if constexpr (kCount == 1) {
    asm volatile("st.global.L2::cache_hint.f32 [%0], %1, %2;" ::"l"(to), "f"(from.at[0]),
                 "l"(passing_policy()));
  } else {
    static_assert(kCount == 2);
    asm volatile("st.global.L2::cache_hint.v2.f32 [%0], {%1, %2}, %3;" ::"l"(to), "f"(from.at[0]),
                 "f"(from.at[1]), "l"(passing_policy()));
  }
}

#else

template <int kCount>
CONVKIT_DEVICE Values<float, kCount> load_passing(const Values<float, kCount>* from) {
  Values<float, kCount> to;
  static_for<kCount>([&](int i) CONVKIT_FLATTENED { to.at[i] = from->at[i]; });
  return to;
}

template <int kCount>
CONVKIT_DEVICE void store_passing(Values<float, kCount>* to, const Values<float, kCount>& from) {
  static_for<kCount>([&](int i) CONVKIT_FLATTENED { to->at[i] = from.at[i]; });
}

#endif

// As prefetch_run().
CONVKIT_DEVICE void prefetch_passing([[maybe_unused]] const void* first,
                                     [[maybe_unused]] int bytes) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  const WholePackets run = WholePackets::within(first, bytes);
  if (run.bytes <= 0) return;
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(run.address),
               "r"(run.bytes), "l"(passing_policy()));
#endif
}

}  // namespace convkit::gpu
