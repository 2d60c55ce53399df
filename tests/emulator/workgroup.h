// Runs a kernel's workgroups on the CPU, one after another, with a fiber for each thread.
#pragma once

namespace convkit::emulator {

struct Index {
  unsigned x;
};

// Where the running thread is.
struct Position {
  Index thread;
  Index workgroup;
  Index threads;
  Index workgroups;
};
extern Position position;

// A thread runs until it must wait, and a wavefront until it meets a workgroup barrier. So the
// two orders put each of any two threads first once, between any two barriers.
enum class Order { kAscending, kDescending };

struct Schedule {
  Order order;
  unsigned char poison;  // fills a workgroup's shared memory before it starts
};
void set_schedule(const Schedule& schedule);

struct Grid {
  unsigned workgroups;
  unsigned threads;
  int wavefront_size;
  int shared_bytes;
};
void run_grid(const Grid& grid, void (*body)(const void* context), const void* context);

// The rest is for the threads of a running kernel.

void* shared_memory();

// All threads of the workgroup must arrive at the same line.
void workgroup_barrier(const char* file, int line);

// All lanes of the wavefront must arrive with the same instruction, which then runs once.
using Instruction = void (*)(void* const* operands_of_lanes, int lanes);
void execute_together(Instruction instruction, void* operands);

// Ends the program over something that has no defined result on a GPU.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char* format, ...);

}  // namespace convkit::emulator
