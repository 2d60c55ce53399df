// The CPU kernels, on a pool that runs its tasks one after another in a chosen order.
#include "checks.h"
#include "cpu/engine.h"

namespace convkit::emulator {
namespace {

// Divides few sizes evenly.
constexpr int kThreads = 3;

Order order;
int64_t steps = 0;

void run_tasks(int64_t tasks, const cpu::Task& task) {
  ++steps;
  for (int64_t step = 0; step < tasks; ++step) {
    task(order == Order::kAscending ? step : tasks - 1 - step);
  }
}

}  // namespace

const DeviceLimits& device_limits() {
  static const DeviceLimits limits = cpu::query_device(kThreads);
  return limits;
}

int64_t convolve(const Problem& problem, const Plan& plan, char* workspace,
                 const Schedule& schedule) {
  order = schedule.order;
  steps = 0;
  cpu::convolve(problem, plan, workspace, {kThreads, run_tasks});
  return steps;
}

void add_kept_spectra_cases(std::vector<Case>& /*cases*/) {}

void repack(const Repack& job, const Schedule& schedule) {
  order = schedule.order;
  cpu::repack(job, {kThreads, run_tasks});
}

}  // namespace convkit::emulator
