// The kernels under check. Each program links one back end: gpu_backend.cpp or cpu_backend.cpp.
#pragma once

#include "core/repack.h"
#include "plan/plan.h"
#include "workgroup.h"

namespace convkit::emulator {

const DeviceLimits& device_limits();

// Returns the count of launches; on a CPU, of parallel steps.
int64_t convolve(const Problem& problem, const Plan& plan, char* workspace,
                 const Schedule& schedule);

void repack(const Repack& job, const Schedule& schedule);

}  // namespace convkit::emulator
