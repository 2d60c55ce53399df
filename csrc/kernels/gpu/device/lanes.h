// What the lanes of a wavefront find out together, and a lane's quickest arithmetic.
#pragma once

#include "gpu/device/platform.h"

namespace convkit::gpu {

// Makes all lanes' values one by `combine`, and gives that to each.
template <class T, class Combine>
CONVKIT_DEVICE T of_all_lanes(T value, const Combine& combine) {
#pragma unroll
  for (int distance = 1; distance < kWavefrontSize; distance *= 2)
    value = combine(value, from_lane(value, lane_index() ^ distance));
  return value;
}

// Its index, in a way that tells the compiler that all lanes share it.
CONVKIT_DEVICE int own_wavefront() {
#if defined(__AMDGCN__)
  return __builtin_amdgcn_readfirstlane(wavefront_index());
#else
  return from_lane(wavefront_index(), 0);
#endif
}

CONVKIT_DEVICE uint32_t largest_of_lanes(uint32_t value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, value);
#else
  return of_all_lanes(value, [](uint32_t a, uint32_t b) CONVKIT_FLATTENED { return larger(a, b); });
#endif
}

CONVKIT_DEVICE int count_lanes(bool condition) {
  const uint64_t lanes = lanes_where(condition);
  return __popc(static_cast<uint32_t>(lanes)) + __popc(static_cast<uint32_t>(lanes >> 32));
}

// A barrier among the `members` threads of one of two teams, which on NVIDIA are whole wavefronts.
// Both meet it equally often, as on AMD it holds the whole workgroup.
CONVKIT_DEVICE void sync_team([[maybe_unused]] int team, [[maybe_unused]] int members) {
#if defined(__CUDA_ARCH__)
  // A barrier named by a register would take all sixteen, and so limit the resident workgroups.
  if (team == 0) {
    asm volatile("bar.sync 1, %0;" ::"r"(members) : "memory");
  } else {
    asm volatile("bar.sync 2, %0;" ::"r"(members) : "memory");
  }
#else
  __syncthreads();
#endif
}

// Lets so many of the processor's cycles pass, on Hopper, where the gain was measured.
CONVKIT_DEVICE void idle_for([[maybe_unused]] int cycles) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
  constexpr int kNapNanoseconds = 100;
  for (const auto start = clock64(); clock64() - start < cycles;) __nanosleep(kNapNanoseconds);
#endif
}

// To within two units in the last place, for a divisor far from the ends of the range.
CONVKIT_DEVICE float quotient(float dividend, float divisor) {
#if defined(__CUDA_ARCH__)
  return __fdividef(dividend, divisor);
#else
  return dividend / divisor;
#endif
}

// turn(), well enough for float16, for up to one turn.
CONVKIT_DEVICE Complex<float> rough_turn(float turns) {
#if defined(__CUDA_ARCH__) || defined(__AMDGCN__)
  constexpr float kRadiansPerTurn = 6.2831853F;
  return {__cosf(turns * kRadiansPerTurn), __sinf(turns * kRadiansPerTurn)};
#else
  return turn(turns);
#endif
}

}  // namespace convkit::gpu
