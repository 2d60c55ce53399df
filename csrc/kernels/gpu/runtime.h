// The vendors' runtimes: device facts and kernel launches.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#if defined(__CUDACC__)
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#else
#include <hip/hip_runtime.h>
#endif

#include "gpu/engine.h"

namespace convkit::gpu {

#if defined(__CUDACC__)

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("torch_convkit: CUDA: ") + cudaGetErrorString(status));
  }
}

inline DeviceLimits query_platform(int index) {
  constexpr int kAmpere = 8;
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, index));
  DeviceLimits limits{"cuda",
                      properties.name,
                      true,
                      properties.multiProcessorCount,
                      properties.warpSize,
                      properties.maxThreadsPerBlock,
                      static_cast<int>(properties.sharedMemPerBlockOptin),
                      static_cast<int>(properties.sharedMemPerMultiprocessor)};
  limits.matrix_cores_16bit = limits.matrix_cores_tf32 = limits.async_copies =
      properties.major >= kAmpere;
  return limits;
}

template <class Parameters>
void start_kernel(void (*kernel)(Parameters, int64_t), unsigned workgroups, unsigned threads,
                  int shared_bytes, const Queue& queue, const Parameters& parameters,
                  int64_t first_workgroup) {
  constexpr int kSharedBytesWithoutAsking = 48 << 10;
  if (shared_bytes > kSharedBytesWithoutAsking) {
    // Always the most, so that threads which launch the same kernel cannot undercut each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               queue.device.shared_bytes));
  }
  void* arguments[] = {const_cast<Parameters*>(&parameters), &first_workgroup};
  check(cudaLaunchKernel(kernel, workgroups, threads, arguments, shared_bytes,
                         static_cast<cudaStream_t>(queue.stream)));
}

#else

inline void check(hipError_t status) {
  if (status != hipSuccess) {
    throw std::runtime_error(std::string("torch_convkit: HIP: ") + hipGetErrorString(status));
  }
}

inline DeviceLimits query_platform(int index) {
  hipDeviceProp_t properties;
  check(hipGetDeviceProperties(&properties, index));
  const std::string_view features = properties.gcnArchName;  // such as "gfx942:sramecc+:xnack-"
  const std::string target(features.substr(0, features.find(':')));
  const auto among = [&](std::string_view targets) {
    return targets.find(target + ' ') != std::string_view::npos;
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
  limits.matrix_cores_float32 = among("gfx90a gfx942 gfx950 ");
  limits.matrix_cores_16bit =
      limits.matrix_cores_float32 ||
      among("gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1200 gfx1201 ");
  return limits;
}

template <class Parameters>
void start_kernel(void (*kernel)(Parameters, int64_t), unsigned workgroups, unsigned threads,
                  int shared_bytes, const Queue& queue, const Parameters& parameters,
                  int64_t first_workgroup) {
  hipLaunchKernelGGL(kernel, dim3(workgroups), dim3(threads), shared_bytes,
                     static_cast<hipStream_t>(queue.stream), parameters, first_workgroup);
  check(hipGetLastError());
}

#endif

struct LaunchShape {
  int64_t workgroups;
  int threads;  // rounded up to whole wavefronts at the launch
  int shared_bytes = 0;
};

template <class Parameters>
void launch(void (*kernel)(Parameters, int64_t), const LaunchShape& shape, const Queue& queue,
            const Parameters& parameters) {
  // HIP counts the threads of one launch in 32 bits.
  const int threads = round_up(shape.threads, queue.device.wavefront_size);
  const int64_t most = int64_t{UINT32_MAX} / threads;
  for (int64_t first = 0; first < shape.workgroups; first += most) {
    start_kernel(kernel, static_cast<unsigned>(smaller(most, shape.workgroups - first)), threads,
                 shape.shared_bytes, queue, parameters, first);
  }
}

}  // namespace convkit::gpu
