#include "gpu/device/platform.h"
#include "gpu/engine.h"

namespace convkit::gpu {

DeviceLimits query_device(int index) {
  DeviceLimits limits = query_platform(index);
  limits.max_workgroup_size = smaller(limits.max_workgroup_size, kMaxWorkgroupSize);
  limits.shared_bytes = smaller(limits.shared_bytes, kSharedBytesCeiling);
  return limits;
}

bool is_capturing(const Queue& queue) {
#if defined(__CUDACC__)
  cudaStreamCaptureStatus status;
  check(cudaStreamIsCapturing(static_cast<cudaStream_t>(queue.stream), &status));
  return status != cudaStreamCaptureStatusNone;
#else
  hipStreamCaptureStatus status;
  check(hipStreamIsCapturing(static_cast<hipStream_t>(queue.stream), &status));
  return status != hipStreamCaptureStatusNone;
#endif
}

}  // namespace convkit::gpu
