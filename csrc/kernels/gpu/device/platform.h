// All that differs between AMD's and NVIDIA's device code, but for the matrix cores.
#pragma once

#include "core/complex.h"
#include "gpu/device/runtime.h"

#define CONVKIT_DEVICE __device__ CONVKIT_FLATTENED inline

// Declares a kernel whose registers should leave room for `resident` workgroups on a processor.
// AMD's bound counts something else, and its larger register files need none.
// A kernel's parameters may be indexed and passed by reference without being copied.
// A cold function is a rare path, kept from costing its caller registers. On AMD a call would
// copy the parameters to scratch memory, so it is inlined there.
#if defined(__CUDACC__)
#define CONVKIT_KERNEL(max_threads, resident) \
  __global__ void __launch_bounds__(max_threads, resident)
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define CONVKIT_PARAMETERS(Type) const Type
#else
#define CONVKIT_PARAMETERS(Type) const __grid_constant__ Type
#endif
#define CONVKIT_COLD_DEVICE __device__ __noinline__ inline
#else
#define CONVKIT_KERNEL(max_threads, resident) __global__ void __launch_bounds__(max_threads)
#define CONVKIT_PARAMETERS(Type) const Type
#define CONVKIT_COLD_DEVICE CONVKIT_DEVICE
#endif

namespace convkit::gpu {

// For device code only; the host asks the device.
#if defined(__GFX9__)
constexpr int kWavefrontSize = 64;
#else
constexpr int kWavefrontSize = 32;
#endif

// A bit for each lane, as a type that atomicOr() takes.
using LaneBits = std::conditional_t<kWavefrontSize == 64, unsigned long long, unsigned>;

// No workgroup gets more shared memory, so kernels that would need more are not compiled.
#if defined(__CUDACC__)
constexpr int kSharedBytesCeiling = 227 << 10;
#else
constexpr int kSharedBytesCeiling = 64 << 10;
#endif

// 16 bytes that move as one.
struct alignas(kVectorBytes) Packet {
  uint32_t words[kVectorBytes / sizeof(uint32_t)];
};

// Neighbouring elements that move as one.
template <class Element, int kCount>
struct alignas(sizeof(Element) * kCount) Values {
  Element at[kCount];
};

CONVKIT_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
CONVKIT_DEVICE int workgroup_size() { return static_cast<int>(blockDim.x); }
CONVKIT_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWavefrontSize); }
CONVKIT_DEVICE int wavefront_index() { return static_cast<int>(threadIdx.x / kWavefrontSize); }
CONVKIT_DEVICE int64_t workgroup_index(int64_t first_workgroup) {
  return first_workgroup + blockIdx.x;
}

// Unlike &&, this never becomes a branch.
CONVKIT_DEVICE bool both(bool a, bool b) {
  return (static_cast<int>(a) & static_cast<int>(b)) != 0;
}

CONVKIT_DEVICE int exponent_of(int power_of_two) { return __popc(power_of_two - 1); }

CONVKIT_DEVICE float widen(float value) { return value; }
CONVKIT_DEVICE double widen(double value) { return value; }
CONVKIT_DEVICE float widen(BFloat16 value) { return same_bits<float>(uint32_t{value.bits} << 16); }
CONVKIT_DEVICE void narrow(float value, float& to) { to = value; }
CONVKIT_DEVICE void narrow(double value, double& to) { to = value; }

// exp(2 pi i * turns).
CONVKIT_DEVICE Complex<float> turn(float turns) {
  Complex<float> root;
  sincospif(2 * turns, &root.im, &root.re);
  return root;
}
CONVKIT_DEVICE Complex<double> turn(double turns) {
  Complex<double> root;
  sincospi(2 * turns, &root.im, &root.re);
  return root;
}

#if defined(__CUDACC__)

// Matrix instructions address swizzled tiles by the low bits of their addresses.
CONVKIT_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

constexpr unsigned kAllLanes = ~0U;
template <class T>
CONVKIT_DEVICE T from_lane(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}
CONVKIT_DEVICE bool any_lane(bool condition) { return __any_sync(kAllLanes, condition) != 0; }
CONVKIT_DEVICE LaneBits lanes_where(bool condition) { return __ballot_sync(kAllLanes, condition); }
CONVKIT_DEVICE void sync_wavefront() { __syncwarp(); }

CONVKIT_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Spelled like this it becomes one instruction; mad.wide and plain C++ become three or more.
CONVKIT_DEVICE char* stepped(char* address, int steps, int step_bytes) {
  asm volatile(
      "{.reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.s32 low, %1, %2, low; "
      "madc.hi.s32 high, %1, %2, high; mov.b64 %0, {low, high};}"
      : "+l"(address)
      : "r"(steps), "r"(step_bytes));
  return address;
}

// A zero whose value the compiler forgets. A known one is written again at every branch that might
// have replaced it.
CONVKIT_DEVICE float opaque_zero() {
  float zero = 0;
  asm volatile("" : "+f"(zero));
  return zero;
}

// The same value, which the compiler may not take for a loop's constant. Only AMD's would keep all
// that derives from it in registers, until they spill.
CONVKIT_DEVICE int unhoisted(int value) { return value; }

// For addresses that came through shared memory, where the compiler loses track of their space.
template <class T>
CONVKIT_DEVICE T load_global(const T* address) {
  return __ldg(address);
}
// Into a whole register, so that no instruction waits for the load to widen it.
CONVKIT_DEVICE uint32_t load_word(const uint16_t* address) {
  uint32_t word;
  asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(word) : "l"(address));
  return word;
}
CONVKIT_DEVICE uint32_t load_word(const uint32_t* address) { return __ldg(address); }
template <class T>
CONVKIT_DEVICE void store_global(T* address, T value) {
  __builtin_assume(__isGlobal(address));
  *address = value;
}

// As one access; nvcc stores a structure that was built from its parts part by part.
template <class T>
CONVKIT_DEVICE void store_whole(T& to, const T& from) {
  using Whole = std::conditional_t<sizeof(T) == sizeof(uint4), uint4,
                                   std::conditional_t<sizeof(T) == sizeof(uint2), uint2, void>>;
  if constexpr (std::is_void_v<Whole>) {
    to = from;
  } else {
    __stwb(reinterpret_cast<Whole*>(&to), same_bits<Whole>(from));
  }
}

CONVKIT_DEVICE float widen(Float16 value) { return __half2float(__ushort_as_half(value.bits)); }
CONVKIT_DEVICE void narrow(float value, Float16& to) {
  to.bits = __half_as_ushort(__float2half_rn(value));
}

#else

CONVKIT_DEVICE char* shared_memory() {
  HIP_DYNAMIC_SHARED(Packet, packets)
  return reinterpret_cast<char*>(packets);
}

template <class T>
CONVKIT_DEVICE T from_lane(T value, int lane) {
  return __shfl(value, lane);
}
CONVKIT_DEVICE bool any_lane(bool condition) { return __any(condition) != 0; }
CONVKIT_DEVICE LaneBits lanes_where(bool condition) {
  return static_cast<LaneBits>(__ballot(condition));
}
CONVKIT_DEVICE void sync_wavefront() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

CONVKIT_DEVICE void prefetch(const void* /*address*/) {}

CONVKIT_DEVICE char* stepped(char* address, int steps, int step_bytes) {
  return address + int64_t{steps} * step_bytes;
}

CONVKIT_DEVICE float opaque_zero() { return 0; }

CONVKIT_DEVICE int unhoisted(int value) {
#if defined(__AMDGCN__)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

template <class T>
CONVKIT_DEVICE T load_global(const T* address) {
  return *address;
}
template <class Bits>
CONVKIT_DEVICE uint32_t load_word(const Bits* address) {
  return *address;
}
template <class T>
CONVKIT_DEVICE void store_global(T* address, T value) {
  *address = value;
}

template <class T>
CONVKIT_DEVICE void store_whole(T& to, const T& from) {
  to = from;
}

CONVKIT_DEVICE float widen(Float16 value) { return static_cast<float>(same_bits<_Float16>(value)); }
CONVKIT_DEVICE void narrow(float value, Float16& to) {
  to = same_bits<Float16>(static_cast<_Float16>(value));
}

#endif

// copy_packet() copies to shared memory, or writes zeros if `present` is false. The copies since
// the last close_copies() form a batch, and await_copies<n>() leaves at most n batches under way.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

CONVKIT_DEVICE void copy_packet(void* to, const void* from, bool present) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile(
      "{.reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.cg.shared.global.L2::128B [%0], "
      "[%1], 16, "
      "absent;}" ::"r"(address),
      "l"(from), "r"(static_cast<uint32_t>(present))
      : "memory");
}
CONVKIT_DEVICE void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kUnderWay>
CONVKIT_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kUnderWay) : "memory");
}

CONVKIT_DEVICE void narrow(float value, BFloat16& to) {
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(value));
}

#else

CONVKIT_DEVICE void copy_packet(void* to, const void* from, bool present) {
  Packet packet{};
  // Word by word, or AMD's compiler keeps the packet in scratch memory.
  if (present) {
    const Packet& source = *static_cast<const Packet*>(from);
    static_for<sizeof(Packet) / sizeof(uint32_t)>(
        [&](int i) CONVKIT_FLATTENED { packet.words[i] = source.words[i]; });
  }
  *static_cast<Packet*>(to) = packet;
}
CONVKIT_DEVICE void close_copies() {}
template <int kUnderWay>
CONVKIT_DEVICE void await_copies() {}

CONVKIT_DEVICE void narrow(float value, BFloat16& to) { to = round_to_bfloat16(value); }

#endif

constexpr int kFetchBytes = 64;  // that one prefetch brings

// See Start.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
CONVKIT_DEVICE void allow_early_launch() { asm volatile("griddepcontrol.launch_dependents;"); }
CONVKIT_DEVICE void await_previous_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else
CONVKIT_DEVICE void allow_early_launch() {}
CONVKIT_DEVICE void await_previous_launch() {}
#endif

// For an early launch whose successor may take all launches before this one for finished.
CONVKIT_DEVICE void await_turn() {
  await_previous_launch();
  allow_early_launch();
}

// The same value, of which no compiler knows anything.
CONVKIT_DEVICE int opaque(int value) {
#if defined(__CUDACC__)
  asm volatile("" : "+r"(value));
#endif
  return unhoisted(value);
}

template <class Element>
CONVKIT_DEVICE Element narrowed(Arithmetic<Element> value) {
  Element element;
  narrow(value, element);
  return element;
}

}  // namespace convkit::gpu
