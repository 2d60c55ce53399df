// Stands in for HIP's header, so that the AMD branch of the kernels compiles as plain C++.
// The target is chosen as HIP's compiler announces it: -D__gfx942__ -D__GFX9__, and so on.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "wavefront.h"
#include "workgroup.h"

// The section lets the check list every kernel, and so find those that no case launches.
#define __global__ __attribute__((section("convkit_kernels")))
#define __device__
#define __launch_bounds__(...)

#define threadIdx (::convkit::emulator::position.thread)
#define blockIdx (::convkit::emulator::position.workgroup)
#define blockDim (::convkit::emulator::position.threads)
#define gridDim (::convkit::emulator::position.workgroups)

#define HIP_DYNAMIC_SHARED(Type, name) \
  Type* const name = static_cast<Type*>(::convkit::emulator::shared_memory());

// Device functions.

#define __syncthreads() ::convkit::emulator::workgroup_barrier(__FILE__, __LINE__)
#define __builtin_amdgcn_wave_barrier() ::convkit::emulator::wavefront_barrier()
#define __builtin_amdgcn_fence(order, scope) static_cast<void>(0)

inline unsigned long long __ballot(int condition) {
  return convkit::emulator::ballot(condition != 0);
}
inline int __any(int condition) { return __ballot(condition) != 0 ? 1 : 0; }

template <class T>
T __shfl(T value, int lane) {
  uint64_t bits = 0;
  static_assert(sizeof(T) <= sizeof(bits));
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = convkit::emulator::shuffle(bits, lane);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

template <class Word>
Word atomicOr(Word* address, std::common_type_t<Word> bits) {
  const Word old = *address;
  *address = old | bits;
  return old;
}

inline unsigned atomicMax(unsigned* address, unsigned value) {
  const unsigned old = *address;
  *address = old < value ? value : old;
  return old;
}

inline void sincospi(double x, double* sine, double* cosine) {
  // The exact reduction keeps the error of the product with pi at that of a small angle.
  sincos(M_PI * remainder(x, 2), sine, cosine);
}

inline void sincospif(float x, float* sine, float* cosine) {
  double wide_sine;
  double wide_cosine;
  sincospi(x, &wide_sine, &wide_cosine);
  *sine = static_cast<float>(wide_sine);
  *cosine = static_cast<float>(wide_cosine);
}

// Matrix instructions, each only on the targets that have it.

// CDNA 2 takes a subnormal 16-bit operand for zero, whatever the mode register says.
#if defined(__gfx90a__)
constexpr bool kFlushesSubnormals = true;
#else
constexpr bool kFlushesSubnormals = false;
#endif

#define CONVKIT_MATRIX_BUILTIN(name, shape, type, operand_bytes, result_bytes)                    \
  template <class Operand, class Sums, class... Modifiers>                                        \
  Sums name(Operand a, Operand b, Sums sums, Modifiers... modifiers) {                            \
    namespace emulator = convkit::emulator;                                                       \
    static_assert(sizeof(Operand) == (operand_bytes) && sizeof(Sums) == (result_bytes));          \
    if (((modifiers != 0) || ...)) emulator::fault("lane broadcasts are not modelled");           \
    emulator::multiply_matrices(emulator::MatrixShape::shape,                                     \
                                {emulator::MatrixType::type, kFlushesSubnormals, &a, &b, &sums}); \
    return sums;                                                                                  \
  }

#if defined(__gfx90a__) || defined(__gfx942__)
CONVKIT_MATRIX_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x4f32, kMfma16x16x4, kFloat32, 4, 16)
CONVKIT_MATRIX_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x16f16, kMfma16x16x16, kFloat16, 8, 16)
CONVKIT_MATRIX_BUILTIN(__builtin_amdgcn_mfma_f32_16x16x16bf16_1k, kMfma16x16x16, kBFloat16, 8, 16)
#elif defined(__gfx1100__)
CONVKIT_MATRIX_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32, kWmmaRdna3, kFloat16, 32, 32)
CONVKIT_MATRIX_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32, kWmmaRdna3, kBFloat16, 32, 32)
#elif defined(__gfx1201__)
CONVKIT_MATRIX_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12, kWmmaRdna4, kFloat16, 16,
                       32)
CONVKIT_MATRIX_BUILTIN(__builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12, kWmmaRdna4, kBFloat16, 16,
                       32)
#endif

// The runtime.

enum hipError_t { hipSuccess, hipErrorInvalidConfiguration };
using hipStream_t = struct Stream*;

struct dim3 {
  unsigned x;
  explicit dim3(unsigned size) : x(size) {}
};

struct hipDeviceProp_t {
  const char* name;
  const char* gcnArchName;
  int multiProcessorCount;
  int warpSize;
  int maxThreadsPerBlock;
  size_t sharedMemPerBlock;
};

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device);
hipError_t hipGetLastError();
const char* hipGetErrorString(hipError_t status);

enum hipStreamCaptureStatus { hipStreamCaptureStatusNone };
inline hipError_t hipStreamIsCapturing(hipStream_t /*stream*/, hipStreamCaptureStatus* status) {
  *status = hipStreamCaptureStatusNone;
  return hipSuccess;
}

namespace convkit::emulator {

// Runs body(context) on every thread, unless the launch is past the device's limits.
void launch(const void* kernel, dim3 workgroups, dim3 threads, int shared_bytes,
            void (*body)(const void* context), const void* context);

}  // namespace convkit::emulator

template <class... Parameters, class... Arguments>
void hipLaunchKernelGGL(void (*kernel)(Parameters...), dim3 workgroups, dim3 threads,
                        int shared_bytes, hipStream_t /*stream*/, const Arguments&... arguments) {
  const auto call = [&] { kernel(arguments...); };
  convkit::emulator::launch(
      reinterpret_cast<const void*>(kernel), workgroups, threads, shared_bytes,
      [](const void* context) { (*static_cast<decltype(&call)>(context))(); }, &call);
}
