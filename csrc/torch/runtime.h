// Process-wide settings and device facts. The Python module sees the library through this header
// and the planner's, which keeps it free of LibTorch.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "plan/complex_ways.h"
#include "plan/planner.h"

namespace convkit {

constexpr int kCpuIndex = -1;

// "cpu", "cuda" or "rocm": the GPU kernels that this library holds.
CONVKIT_EXPORT const char* built_backend();

// Of a GPU, or with kCpuIndex of the CPU as it is configured now.
CONVKIT_EXPORT const DeviceLimits& device_limits(int index);

// These hold for all later plans, in all threads.
CONVKIT_EXPORT void set_workspace_limit(int64_t bytes);
CONVKIT_EXPORT void force_plans(const std::map<Role, Forced>& by_role);
Forced forced_for(Role role);

// Those that a call would get now, but for what is forced.
CONVKIT_EXPORT PlanOptions plan_options(int device_index);

// A plan that was timed, and beat the planner's. It gives way where it cannot run.
struct Preference {
  CONVKIT_EXPORT explicit Preference(Forced choice);

  Forced plan;
  size_t hash;
};

// make_plan() under the current options, remembered for recent problems. Null if the weight is wide
// and no algorithm takes it.
CONVKIT_EXPORT std::shared_ptr<const Plan> cached_plan(const Problem& problem, int device_index,
                                                       const Preference* preference = nullptr,
                                                       bool allows_tf32 = true);

// Likewise fastest_way().
ComplexChoice cached_way(const Problem& complex, int device_index, bool allows_tf32);

// Frees the kept spectra whose kernels have gone, as every signal call does.
CONVKIT_EXPORT void drop_orphaned_spectra();

// What a convolution would do.
struct RecordedCall {
  std::optional<Problem> problem;  // without its data; none if there is nothing to sum
  int device_index;
  int64_t runs;            // of the problem's plan
  int64_t other_launches;  // by PyTorch
  bool allows_tf32 = true;
};

// Runs `body`, during which this thread's convolutions are recorded but not run. Returns the last.
CONVKIT_EXPORT std::optional<RecordedCall> record_call(const std::function<void()>& body);

// Where a convolution leaves its record during record_call(); else null.
std::optional<RecordedCall>* call_recorder();

}  // namespace convkit
