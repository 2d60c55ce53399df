// The vendors' runtimes: device facts and kernel launches.
#pragma once

#include <stdexcept>
#include <string>

#if defined(__CUDACC__)
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#else
#include <hip/hip_runtime.h>
#endif

#include "core/half.h"
#include "gpu/device/built_targets.h"
#include "gpu/device/queue.h"

namespace convkit::gpu {

// An early launch may start once all workgroups of the one before have called allow_early_launch().
// It must call await_previous_launch() before it touches what that one does, and at least once.
enum class Start { kInTurn, kEarly };

struct LaunchShape {
  int64_t workgroups;
  int threads;  // rounded up to whole wavefronts at the launch
  int shared_bytes = 0;
  Start start = Start::kInTurn;
};

#if defined(__CUDACC__)

inline std::runtime_error wrong_card_error(const cudaDeviceProp& card) {
  return wrong_card_error(card.name, std::to_string(card.major) + '.' + std::to_string(card.minor),
                          "TORCH_CUDA_ARCH_LIST");
}

// PTX that fits the card still fails if the driver is older than nvcc, or may not compile.
inline bool means_no_code(cudaError_t status) {
  return status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction ||
         status == cudaErrorUnsupportedPtxVersion || status == cudaErrorJitCompilerNotFound ||
         status == cudaErrorJitCompilationDisabled;
}

[[noreturn]] inline void fail(cudaError_t status) {
  int index = 0;
  cudaDeviceProp card;
  const bool is_wrong_card = means_no_code(status) && cudaGetDevice(&index) == cudaSuccess &&
                             cudaGetDeviceProperties(&card, index) == cudaSuccess;
  // Or PyTorch would report the error again, after its own next launch.
  static_cast<void>(cudaGetLastError());
  if (is_wrong_card) throw wrong_card_error(card);
  throw std::runtime_error(std::string("torch_convkit: CUDA: ") + cudaGetErrorString(status));
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) fail(status);
}

constexpr int kAmpere = 8;
constexpr int kHopper = 9;

inline DeviceLimits query_platform(int index) {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, index));
  const int generation = generation_of_code(built_targets(), properties.major, properties.minor);
  if (generation == kNoCode) throw wrong_card_error(properties);
  DeviceLimits limits{"cuda",
                      properties.name,
                      true,
                      properties.multiProcessorCount,
                      properties.warpSize,
                      properties.maxThreadsPerBlock,
                      static_cast<int>(properties.sharedMemPerBlockOptin),
                      static_cast<int>(properties.sharedMemPerMultiprocessor)};
  // Older PTX has the card's processors and shared memory, but only its own instructions.
  limits.matrix_cores_16bit = limits.matrix_cores_tf32 = limits.async_copies =
      generation >= kAmpere;
  limits.matrix_cores_depth_rows = generation == kHopper;
  limits.early_launches = generation >= kHopper;
  return limits;
}

// Code for an older target runs on a newer device too, but cannot wait for another launch.
template <class Kernel>
bool can_start_early(Kernel* kernel) {
  constexpr int kVersionsPerGeneration = 10;
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel));
  return attributes.ptxVersion >= kHopper * kVersionsPerGeneration;
}

template <class Parameters>
void start_kernel(void (*kernel)(Parameters, int64_t), const LaunchShape& shape, const Queue& queue,
                  const Parameters& parameters, int64_t first_workgroup) {
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  if (shape.shared_bytes > kSharedBytesWithoutAsking) {
    // Always the most, so that threads which launch the same kernel cannot undercut each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               queue.device.shared_bytes));
  }
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      static_cast<unsigned>(shape.workgroups),
      static_cast<unsigned>(shape.threads),
      static_cast<size_t>(shape.shared_bytes),
      static_cast<cudaStream_t>(queue.stream),
      &early,
      shape.start == Start::kEarly && can_start_early(kernel) ? 1U : 0U};
  void* arguments[] = {const_cast<Parameters*>(&parameters), &first_workgroup};
  check(cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(kernel), arguments));
}

#else

inline void check(hipError_t status) {
  if (status != hipSuccess) {
    // Or PyTorch would report the error again, after its own next launch.
    static_cast<void>(hipGetLastError());
    throw std::runtime_error(std::string("torch_convkit: HIP: ") + hipGetErrorString(status));
  }
}

inline DeviceLimits query_platform(int index) {
  hipDeviceProp_t properties;
  check(hipGetDeviceProperties(&properties, index));
  const std::string features = properties.gcnArchName;  // such as "gfx942:sramecc+:xnack-"
  const std::string target = features.substr(0, features.find(':'));
  const AmdCode code = amd_code_for(built_targets(), features);
  if (code == AmdCode::kNone) throw wrong_card_error(properties.name, target, "PYTORCH_ROCM_ARCH");
  const auto among = [&](const std::string& targets) {
    return code == AmdCode::kExact && has_name(split_at(' ', targets), target);
  };
  const auto shared_bytes = static_cast<int>(properties.sharedMemPerBlock);
  DeviceLimits limits{"rocm",
                      std::string(properties.name) + " (" + target + ")",
                      true,
                      properties.multiProcessorCount,
                      properties.warpSize,
                      properties.maxThreadsPerBlock,
                      shared_bytes,
                      shared_bytes};
  // The targets for which matrix_amd.h has a fragment.
  limits.matrix_cores_float32 = among("gfx90a gfx942 gfx950");
  limits.matrix_cores_16bit =
      limits.matrix_cores_float32 ||
      among("gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153 gfx1200 gfx1201");
  return limits;
}

template <class Parameters>
void start_kernel(void (*kernel)(Parameters, int64_t), const LaunchShape& shape, const Queue& queue,
                  const Parameters& parameters, int64_t first_workgroup) {
  hipLaunchKernelGGL(kernel, dim3(static_cast<unsigned>(shape.workgroups)),
                     dim3(static_cast<unsigned>(shape.threads)), shape.shared_bytes,
                     static_cast<hipStream_t>(queue.stream), parameters, first_workgroup);
  check(hipGetLastError());
}

#endif

template <class Parameters>
void launch(void (*kernel)(Parameters, int64_t), const LaunchShape& shape, const Queue& queue,
            const Parameters& parameters) {
  // HIP counts the threads of one launch in 32 bits.
  const int threads = round_up(shape.threads, queue.device.wavefront_size);
  const int64_t most = int64_t{UINT32_MAX} / threads;
  for (int64_t first = 0; first < shape.workgroups; first += most) {
    start_kernel(
        kernel, {smaller(most, shape.workgroups - first), threads, shape.shared_bytes, shape.start},
        queue, parameters, first);
  }
}

}  // namespace convkit::gpu
