// Process-wide settings and device facts. The Python module sees the library through this header,
// which keeps it free of LibTorch.
#pragma once

#include <functional>

#include "common/plan.h"

#define CONVKIT_EXPORT __attribute__((visibility("default")))

namespace convkit {

constexpr int kCpuIndex = -1;

// "cpu", "cuda" or "rocm": the GPU kernels that this library holds.
CONVKIT_EXPORT const char* built_backend();

// Of a GPU, or with kCpuIndex of the CPU as it is configured now.
CONVKIT_EXPORT const DeviceLimits& device_limits(int index);

// Options for all later plans; the precision switches are read at each call instead.
CONVKIT_EXPORT PlanOptions plan_options();
CONVKIT_EXPORT void set_plan_options(const PlanOptions& options);

// Runs `body`, during which this thread's convolutions are planned but not run.
CONVKIT_EXPORT std::optional<Plan> plan_only(const std::function<void()>& body);

// Where a convolution leaves its plan during plan_only(); else null.
std::optional<Plan>* plan_recorder();

// make_plan() under the current options, remembered for recent problems.
Plan cached_plan(const Problem& problem, int device_index);

}  // namespace convkit
