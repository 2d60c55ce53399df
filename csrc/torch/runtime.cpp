#include "runtime.h"

#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string_view>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>

#include "cpu/engine.h"
#include "gpu_glue.h"
#include "plan/cache.h"
#include "signals/spectrum_cache.h"
#include "torch_compat.h"

namespace convkit {
namespace {

std::atomic<int64_t> workspace_limit{kDefaultWorkspaceLimit};

std::mutex forced_mutex;
std::map<Role, Forced> forced_by_role;
std::atomic<int64_t> forced_version{0};

thread_local std::optional<RecordedCall>* recorder = nullptr;

bool matrix_cores_allowed() {
  const char* setting = std::getenv("CONVKIT_MATRIX_CORES");
  return setting == nullptr || std::string_view(setting) != "0";
}

// All that a plan depends on beside its problem. The options are made from this alone.
struct Setting {
  int64_t workspace_limit;
  int64_t forced_version;
  size_t preference;
  int device_index;
  // A CPU's threads and instruction set may change.
  int processors;
  int wavefront_size;
  int16_t allow_tf32;
  int16_t allow_matrix_cores;

  PlanOptions options() const {
    return {workspace_limit, allow_tf32 != 0, allow_matrix_cores != 0};
  }
};

Setting setting_of(int device_index, const DeviceLimits& device) {
  return {
      workspace_limit,
      forced_version,
      /*preference=*/0,
      device_index,
      device.processors,
      device.wavefront_size,
      device.matrix_cores_tf32 && at::globalContext().allowTF32CuDNN(CONVKIT_CONVOLUTION_PRECISION),
      matrix_cores_allowed()};
}

}  // namespace

const char* built_backend() { return CONVKIT_BACKEND; }

const DeviceLimits& device_limits(int index) {
  if (index == kCpuIndex) {
    thread_local DeviceLimits limits;
    limits = cpu::query_device(at::get_num_threads());
    return limits;
  }
  static std::mutex mutex;
  static std::map<int, DeviceLimits> gpus;
  const std::lock_guard lock(mutex);
  const auto found = gpus.find(index);
  return found != gpus.end() ? found->second : gpus.emplace(index, query_gpu(index)).first->second;
}

void set_workspace_limit(int64_t bytes) { workspace_limit = bytes; }

void force_plans(const std::map<Role, Forced>& by_role) {
  const std::lock_guard lock(forced_mutex);
  forced_by_role = by_role;
  ++forced_version;
}

Forced forced_for(Role role) {
  const std::lock_guard lock(forced_mutex);
  return forced_by_role[role];
}

PlanOptions plan_options(int device_index) {
  return setting_of(device_index, device_limits(device_index)).options();
}

Preference::Preference(Forced choice)
    : plan(std::move(choice)), hash(std::hash<std::string>()(describe(plan))) {}

std::shared_ptr<const Plan> cached_plan(const Problem& problem, int device_index,
                                        const Preference* preference, bool allows_tf32) {
  const DeviceLimits& device = device_limits(device_index);
  Setting setting = setting_of(device_index, device);
  if (preference != nullptr) setting.preference = preference->hash;
  if (!allows_tf32) setting.allow_tf32 = 0;
  thread_local PlanCache<Setting> cache;
  std::shared_ptr<const Plan> plan = cache.get(problem, setting, [&](const Problem& bare) {
    PlanOptions options = setting.options();
    if (preference != nullptr) {
      options.forced = preference->plan;
      const std::vector<Plan> plans = best_plans(bare, device, options, 1);
      if (!plans.empty() && is_allowed(plans.front(), bare, options)) return plans.front();
    }
    options.forced = forced_for(bare.result);
    if (bare.has_wide_weight == 0) return make_plan(bare, device, options);
    const std::vector<Plan> plans = best_plans(bare, device, options, 1);
    return plans.empty() ? Plan{} : plans.front();
  });
  return plan->traits == nullptr ? nullptr : plan;
}

ComplexChoice cached_way(const Problem& complex, int device_index, bool allows_tf32) {
  const DeviceLimits& device = device_limits(device_index);
  Setting setting = setting_of(device_index, device);
  if (!allows_tf32) setting.allow_tf32 = 0;
  thread_local PlanCache<Setting, ComplexChoice> cache;
  return *cache.get(complex, setting, [&](const Problem& bare) {
    PlanOptions options = setting.options();
    options.forced = forced_for(bare.result);
    return fastest_way(bare, device, options);
  });
}

void drop_orphaned_spectra() { SpectrumCache::get().drop_orphans(); }

std::optional<RecordedCall> record_call(const std::function<void()>& body) {
  std::optional<RecordedCall> call;
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(recorder, &call)] { recorder = outer; });
  body();
  return call;
}

std::optional<RecordedCall>* call_recorder() { return recorder; }

}  // namespace convkit
