// The CPU kernels.
#include "checks.h"
#include "cpu/engine.h"
#include "cpu_pool.h"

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

cpu::Pool pool_in(Order chosen) {
  order = chosen;
  return {kThreads, run_tasks};
}

const DeviceLimits& device_limits() {
  static const DeviceLimits limits = cpu::query_device(kThreads);
  return limits;
}

int64_t convolve(const Problem& problem, const Plan& plan, char* workspace,
                 const Schedule& schedule) {
  steps = 0;
  cpu::convolve(problem, plan, workspace, pool_in(schedule.order));
  return steps;
}

void add_channel_sum_cases(std::vector<Case>& /*cases*/) {}
void add_one_pass_cases(std::vector<Case>& /*cases*/) {}

void repack(const Repack& job, const Schedule& schedule) {
  cpu::repack(job, pool_in(schedule.order));
}

}  // namespace convkit::emulator
