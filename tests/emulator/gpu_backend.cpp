// The GPU kernels on an emulated AMD device, and the HIP runtime that they call.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <set>
#include <utility>

#include "backend.h"
#include "gpu/engine.h"

namespace {

#if defined(__GFX9__)
constexpr int kLanes = 64;
#else
constexpr int kLanes = 32;
#endif
constexpr int kMostThreads = 1024;
constexpr int kMostSharedBytes = 64 << 10;
// Few, so that small problems already get the plans of a full device.
constexpr int kComputeUnits = 2;

hipError_t last_error = hipSuccess;
int64_t launches = 0;

}  // namespace

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int /*device*/) {
  *properties = {"emulator", CONVKIT_TARGET, kComputeUnits, kLanes, kMostThreads, kMostSharedBytes};
  return hipSuccess;
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }

const char* hipGetErrorString(hipError_t /*status*/) {
  return "a launch is empty or past the device's limits";
}

namespace convkit::emulator {

void launch(const void* kernel, dim3 workgroups, dim3 threads, int shared_bytes,
            void (*body)(const void*), const void* context) {
  if (workgroups.x == 0 || threads.x == 0 || threads.x > kMostThreads || shared_bytes < 0 ||
      shared_bytes > kMostSharedBytes || uint64_t{workgroups.x} * threads.x > UINT32_MAX) {
    last_error = hipErrorInvalidConfiguration;
    return;
  }
  static std::set<const void*> launched;
  if (launched.insert(kernel).second) std::printf("kernel %p\n", kernel);
  ++launches;
  run_grid({workgroups.x, threads.x, kLanes, shared_bytes}, body, context);
}

const DeviceLimits& device_limits() {
  static const DeviceLimits limits = gpu::query_device(0);
  return limits;
}

int64_t convolve(const Problem& problem, const Plan& plan, char* workspace,
                 const Schedule& schedule) {
  set_schedule(schedule);
  launches = 0;
  gpu::convolve(problem, plan, workspace, {nullptr, device_limits()});
  return launches;
}

void repack(const Repack& job, const Schedule& schedule) {
  set_schedule(schedule);
  gpu::repack(job, {nullptr, device_limits()});
}

}  // namespace convkit::emulator
