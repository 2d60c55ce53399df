#include "workgroup.h"

#include <sanitizer/common_interface_defs.h>

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "guarded_buffer.h"

namespace convkit::emulator {

Position position;

namespace {

namespace context = boost::context;

// Unoptimised frames with red zones are large; pages that stay untouched cost nothing.
constexpr size_t kStackBytes = 512 << 10;

// What a thread waits for. With neither an instruction nor a file, it has left the kernel.
struct Wait {
  Instruction instruction = nullptr;
  const char* file = nullptr;
  int line = 0;

  bool operator==(const Wait& other) const {
    return instruction == other.instruction && file == other.file && line == other.line;
  }
  std::string text() const {
    if (instruction != nullptr) return "a wavefront instruction";
    if (file == nullptr) return "the end of the kernel";
    return "the barrier at " + std::string(file) + ":" + std::to_string(line);
  }
};

struct Kernel {
  void (*body)(const void*);
  const void* context;
};

Kernel kernel;
Schedule schedule;
void* shared_bytes;

// Runs one thread of workgroup after workgroup, and tells ASan of each change of stack.
class Thread {
 public:
  Wait wait;
  void* operands = nullptr;

  Thread() {
    context::protected_fixedsize_stack stacks(kStackBytes);
    const context::stack_context stack = stacks.allocate();
    stack_ = {static_cast<char*>(stack.sp) - stack.size, stack.size};
    other_side_ =
        context::fiber(std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                       stacks, [this](context::fiber&& scheduler) -> context::fiber {
                         other_side_ = std::move(scheduler);
                         arrive_in_thread();
                         while (true) {
                           kernel.body(kernel.context);
                           suspend({});
                         }
                       });
  }

  void resume() {
    __sanitizer_start_switch_fiber(&scheduler_frames_, stack_.bottom, stack_.size);
    other_side_ = std::move(other_side_).resume();
    __sanitizer_finish_switch_fiber(scheduler_frames_, nullptr, nullptr);
  }

  void suspend(const Wait& reason) {
    wait = reason;
    __sanitizer_start_switch_fiber(&frames_, scheduler_stack_.bottom, scheduler_stack_.size);
    other_side_ = std::move(other_side_).resume();
    arrive_in_thread();
  }

 private:
  struct Stack {
    const void* bottom;
    size_t size;
  };

  void arrive_in_thread() {
    __sanitizer_finish_switch_fiber(frames_, &scheduler_stack_.bottom, &scheduler_stack_.size);
  }

  context::fiber other_side_;
  Stack stack_{};
  Stack scheduler_stack_{};
  void* frames_ = nullptr;
  void* scheduler_frames_ = nullptr;
};

// Never destroyed, since that would unwind each fiber with an exception.
std::deque<Thread>& threads = *new std::deque<Thread>;

unsigned in_order(unsigned step, unsigned count) {
  return schedule.order == Order::kAscending ? step : count - 1 - step;
}

const Wait& common_wait(unsigned first, unsigned count) {
  const Wait& wait = threads[first].wait;
  for (unsigned other = first + 1; other < first + count; ++other) {
    if (threads[other].wait == wait) continue;
    fault("divergence in workgroup %u: thread %u is at %s, thread %u at %s", position.workgroup.x,
          first, wait.text().c_str(), other, threads[other].wait.text().c_str());
  }
  return wait;
}

// Up to the next workgroup barrier, or the end.
void run_wavefront(unsigned first, unsigned lanes) {
  static std::vector<void*> operands;
  operands.resize(lanes);
  while (true) {
    for (unsigned step = 0; step < lanes; ++step) {
      const unsigned lane = in_order(step, lanes);
      position.thread.x = first + lane;
      Thread& thread = threads[first + lane];
      thread.resume();
      operands[lane] = thread.operands;
    }
    const Instruction instruction = common_wait(first, lanes).instruction;
    if (instruction == nullptr) return;
    instruction(operands.data(), static_cast<int>(lanes));
  }
}

void run_workgroup(const Grid& grid) {
  const unsigned lanes = grid.wavefront_size;
  const unsigned wavefronts = grid.threads / lanes;
  do {
    for (unsigned step = 0; step < wavefronts; ++step) {
      run_wavefront(in_order(step, wavefronts) * lanes, lanes);
    }
  } while (common_wait(0, grid.threads).file != nullptr);
}

}  // namespace

void set_schedule(const Schedule& chosen) { schedule = chosen; }

void run_grid(const Grid& grid, void (*body)(const void*), const void* context) {
  if (grid.threads % grid.wavefront_size != 0) {
    fault("%u threads are not whole wavefronts of %d", grid.threads, grid.wavefront_size);
  }
  while (threads.size() < grid.threads) threads.emplace_back();
  const GuardedBuffer shared(grid.shared_bytes);
  shared_bytes = shared.data();
  kernel = {body, context};
  position.threads.x = grid.threads;
  position.workgroups.x = grid.workgroups;
  for (unsigned step = 0; step < grid.workgroups; ++step) {
    position.workgroup.x = in_order(step, grid.workgroups);
    shared.fill(schedule.poison);
    run_workgroup(grid);
  }
}

void* shared_memory() { return shared_bytes; }

void workgroup_barrier(const char* file, int line) {
  threads[position.thread.x].suspend({nullptr, file, line});
}

void execute_together(Instruction instruction, void* operands) {
  Thread& thread = threads[position.thread.x];
  thread.operands = operands;
  thread.suspend({instruction});
}

void fault(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::fputs("SUMMARY: emulator: ", stderr);
  std::vfprintf(stderr, format, arguments);
  std::fputc('\n', stderr);
  va_end(arguments);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace convkit::emulator
