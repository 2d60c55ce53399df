#include "runtime.h"

#include <array>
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
#include "torch_compat.h"

namespace convkit {
namespace {

std::mutex options_mutex;
PlanOptions shared_options;
std::atomic<int64_t> options_version{0};

thread_local std::optional<Plan>* recorder = nullptr;

bool matrix_cores_allowed() {
  const char* setting = std::getenv("CONVKIT_MATRIX_CORES");
  return setting == nullptr || std::string_view(setting) != "0";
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

PlanOptions plan_options() {
  const std::lock_guard lock(options_mutex);
  return shared_options;
}

void set_plan_options(const PlanOptions& options) {
  const std::lock_guard lock(options_mutex);
  shared_options = options;
  ++options_version;
}

std::optional<Plan> plan_only(const std::function<void()>& body) {
  std::optional<Plan> plan;
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(recorder, &plan)] { recorder = outer; });
  body();
  return plan;
}

std::optional<Plan>* plan_recorder() { return recorder; }

Plan cached_plan(const Problem& problem, int device_index) {
  const DeviceLimits& device = device_limits(device_index);
  const bool allow_tf32 =
      device.matrix_cores_tf32 && at::globalContext().allowTF32CuDNN(CONVKIT_CONVOLUTION_PRECISION);
  const bool allow_matrix_cores = matrix_cores_allowed();

  const Geometry& g = problem.geometry;
  const Strided& in = problem.input;
  const Strided& out = problem.output;
  const auto number = [](auto value) { return static_cast<int64_t>(value); };
  const std::array key{g.batch,
                       g.groups,
                       g.inputs,
                       g.outputs,
                       g.y.input,
                       g.y.kernel,
                       g.y.output,
                       g.y.stride,
                       g.y.padding,
                       g.y.dilation,
                       g.x.input,
                       g.x.kernel,
                       g.x.output,
                       g.x.stride,
                       g.x.padding,
                       g.x.dilation,
                       in.outer,
                       out.outer,
                       in.channel,
                       in.row,
                       in.column,
                       out.channel,
                       out.row,
                       out.column,
                       problem.weight.outer,
                       problem.weight.channel,
                       problem.weight.row,
                       problem.weight.column,
                       number(problem.result),
                       number(problem.dtype),
                       number(device_index),
                       number(device.processors),
                       number(device.wavefront_size),
                       number(allow_tf32),
                       number(allow_matrix_cores),
                       options_version.load()};

  // Forgetting everything now and then bounds the memory, and a plan is quickly made again.
  constexpr size_t kMostPlans = 512;
  thread_local std::map<std::decay_t<decltype(key)>, Plan> plans;
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (plans.size() >= kMostPlans) plans.clear();
  PlanOptions options = plan_options();
  options.allow_tf32 = allow_tf32;
  options.allow_matrix_cores = allow_matrix_cores;
  return plans.emplace(key, make_plan(problem, device, options)).first->second;
}

}  // namespace convkit
