#include "launch_recorder.h"

#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace convkit::emulator {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kMostSharedBytes = 64 << 10;

struct Recorder {
  RecordedDevice device;
  std::map<const void*, std::string> names;
  std::map<std::string, Requests> requests;
  long launches = 0;
  hipError_t last_error = hipSuccess;

  // Between the two halves of a <<<...>>> launch.
  dim3 workgroups;
  dim3 threads;
  size_t shared_bytes = 0;
};

// Kernels register themselves before main() starts.
Recorder& recorder() {
  static Recorder instance;
  return instance;
}

}  // namespace

void set_device(const RecordedDevice& device) { recorder().device = device; }
const std::map<std::string, Requests>& requests() { return recorder().requests; }
long total_launches() { return recorder().launches; }

extern "C" {

void** __hipRegisterFatBinary(const void* /*code*/) { return nullptr; }
void __hipUnregisterFatBinary(void** /*modules*/) {}

void __hipRegisterFunction(void** /*modules*/, const void* kernel, const char* name, ...) {
  recorder().names[kernel] = name;
}

hipError_t __hipPushCallConfiguration(dim3 workgroups, dim3 threads, size_t shared_bytes,
                                      hipStream_t /*stream*/) {
  recorder().workgroups = workgroups;
  recorder().threads = threads;
  recorder().shared_bytes = shared_bytes;
  return hipSuccess;
}

hipError_t __hipPopCallConfiguration(dim3* workgroups, dim3* threads, size_t* shared_bytes,
                                     hipStream_t* stream) {
  *workgroups = recorder().workgroups;
  *threads = recorder().threads;
  *shared_bytes = recorder().shared_bytes;
  *stream = nullptr;
  return hipSuccess;
}

hipError_t hipLaunchKernel(const void* kernel, dim3 workgroups, dim3 threads, void** arguments,
                           size_t shared_bytes, hipStream_t /*stream*/) {
  const uint64_t all_threads = uint64_t{workgroups.x} * threads.x;
  if (all_threads == 0 || all_threads > UINT32_MAX) {
    return recorder().last_error = hipErrorInvalidConfiguration;
  }
  Requests& most = recorder().requests[recorder().names.at(kernel)];
  ++most.launches;
  most.most_threads = std::max(most.most_threads, threads.x);
  most.most_shared_bytes = std::max(most.most_shared_bytes, shared_bytes);
  // The second argument is the first workgroup, which is zero unless the launch continues a grid.
  if (*static_cast<const int64_t*>(arguments[1]) == 0) ++recorder().launches;
  return hipSuccess;
}

hipError_t hipGetLastError() { return std::exchange(recorder().last_error, hipSuccess); }

const char* hipGetErrorString(hipError_t /*status*/) { return "a grid is empty or too large"; }

hipError_t hipStreamIsCapturing(hipStream_t /*stream*/, hipStreamCaptureStatus* status) {
  *status = hipStreamCaptureStatusNone;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int /*device*/) {
  const RecordedDevice& device = recorder().device;
  *properties = {};
  device.target.copy(properties->gcnArchName, sizeof(properties->gcnArchName) - 1);
  properties->multiProcessorCount = device.compute_units;
  properties->warpSize = device.target.rfind("gfx9", 0) == 0 ? 64 : 32;
  properties->maxThreadsPerBlock = kMostThreads;
  properties->sharedMemPerBlock = kMostSharedBytes;
  return hipSuccess;
}

}  // extern "C"

}  // namespace convkit::emulator
