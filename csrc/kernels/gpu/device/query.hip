#include "gpu/device/platform.h"
#include "gpu/engine.h"

namespace convkit::gpu {

DeviceLimits query_device(int index) {
  DeviceLimits limits = query_platform(index);
  limits.max_workgroup_size = smaller(limits.max_workgroup_size, kMaxWorkgroupSize);
  limits.shared_bytes = smaller(limits.shared_bytes, kSharedBytesCeiling);
  return limits;
}

}  // namespace convkit::gpu
