// One kernel behind the library's own launcher, for test_other_cards.py to build for many targets.
#include <cstdio>

#include "gpu/device/platform.h"

namespace convkit::gpu {
namespace {

struct Result {
  int* architecture;  // 860 for compute capability 8.6, and 1 on AMD
};

CONVKIT_KERNEL(kMaxWorkgroupSize, 1)
write_architecture(CONVKIT_PARAMETERS(Result) result, int64_t /*first_workgroup*/) {
#if defined(__CUDA_ARCH__)
  *result.architecture = __CUDA_ARCH__;
#else
  *result.architecture = 1;
#endif
}

}  // namespace

// Writes to `report` what the planner would be told, or else the error.
extern "C" __attribute__((visibility("default"))) bool probe(int index, int* architecture,
                                                             char* report, size_t report_bytes) {
  try {
    const DeviceLimits device = query_platform(index);
    launch(write_architecture, {1, 1}, {nullptr, device}, Result{architecture});
    std::snprintf(report, report_bytes, "%s%s%s", device.matrix_cores_16bit ? "matrix_cores " : "",
                  device.async_copies ? "async_copies " : "",
                  device.early_launches ? "early_launches" : "");
    return true;
  } catch (const std::exception& error) {
    std::snprintf(report, report_bytes, "%s", error.what());
    return false;
  }
}

}  // namespace convkit::gpu
