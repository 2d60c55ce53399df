#include "race.h"

#include <algorithm>
#include <chrono>

#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

namespace convkit::routing {
namespace {

// After a turn that warms up. Noise only adds time, and a CPU has more of it.
constexpr int kGpuTurns = 3;
constexpr int kCpuTurns = 5;
// A runner that is this many times slower than the leader gets no further turn.
constexpr double kHopeless = 1.5;
// Zeroing this much evicts a GPU's cache. Doing so several times keeps the GPU busy while the host
// queues a runner's kernels, so that the span between two events holds no waiting for the host.
constexpr int64_t kFlushBytes = 64 << 20;
constexpr int kFlushes = 5;
constexpr double kFlushingSeconds = 100e-6;  // on an H100

double seconds_on_host(const std::function<void()>& runner) {
  const auto start = std::chrono::steady_clock::now();
  runner();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// A host that takes longer than the flushes, as when it allocates, makes the GPU wait in the span.
double without_waiting(c10::Device device, const Time& time) {
  return time.device - (device.is_cpu() ? 0 : std::max(time.host - kFlushingSeconds, 0.0));
}

class Stopwatch {
 public:
  explicit Stopwatch(c10::Device device) : device_(device) {
    if (!device.is_cpu()) flushed_ = at::empty({kFlushBytes}, at::device(device).dtype(at::kByte));
  }

  Time time(const std::function<void()>& runner) const {
    if (device_.is_cpu()) {
      const double seconds = seconds_on_host(runner);
      return {seconds, seconds};
    }
    constexpr double kSecondsPerMillisecond = 1e-3;
    const c10::Stream stream = c10::impl::VirtualGuardImpl(device_.type()).getStream(device_);
    c10::Event start(device_.type(), c10::EventFlag::BACKEND_DEFAULT);
    c10::Event end(device_.type(), c10::EventFlag::BACKEND_DEFAULT);
    for (int flush = 0; flush < kFlushes; ++flush) flushed_.zero_();
    start.record(stream);
    const double host = seconds_on_host(runner);
    end.record(stream);
    end.synchronize();
    return {start.elapsedTime(end) * kSecondsPerMillisecond, host};
  }

 private:
  c10::Device device_;
  at::Tensor flushed_;
};

}  // namespace

std::vector<Time> race(c10::Device device, const std::vector<std::function<void()>>& runners) {
  const Stopwatch stopwatch(device);
  std::vector<Time> times(runners.size());
  std::vector<bool> is_in(runners.size(), true);
  for (int turn = 0; turn <= (device.is_cpu() ? kCpuTurns : kGpuTurns); ++turn) {
    double leader = Time::kNever;
    for (size_t index = 0; index < runners.size(); ++index) {
      if (!is_in[index]) continue;
      Time& best = times[index];
      try {
        const Time now = stopwatch.time(runners[index]);
        best = {std::min(best.device, now.device), std::min(best.host, now.host)};
      } catch (const std::exception& error) {
        best = {};
        best.ran_out_of_memory = dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr;
        is_in[index] = false;
      }
      leader = std::min(leader, best.device);
    }
    if (turn == 0) continue;
    for (size_t index = 0; index < runners.size(); ++index)
      is_in[index] = is_in[index] && without_waiting(device, times[index]) < kHopeless * leader;
    if (std::count(is_in.begin(), is_in.end(), true) <= 1) break;
  }
  return times;
}

}  // namespace convkit::routing
