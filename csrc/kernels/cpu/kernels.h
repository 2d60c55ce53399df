// The kernels of one instruction set. Each set has its own namespace, or the linker could hand one
// set's copy of an inline function to another.
#pragma once

#include "common/cpu_layout.h"
#include "common/split.h"
#include "cpu/engine.h"

namespace convkit::cpu {
using Runner = void(const Problem& problem, const Plan& plan, char* workspace, const Pool& pool);
}

#define CONVKIT_DECLARE_CPU_KERNELS(isa)                \
  namespace convkit::cpu::isa {                         \
  Runner run_direct;                                    \
  Runner run_channel_direct;                            \
  Runner run_stencil;                                   \
  Runner run_upsampling;                                \
  Runner run_tiles;                                     \
  Runner run_channel_tiles;                             \
  void run_repack(const Repack& job, const Pool& pool); \
  }

CONVKIT_DECLARE_CPU_KERNELS(portable)
CONVKIT_DECLARE_CPU_KERNELS(avx2)
CONVKIT_DECLARE_CPU_KERNELS(avx512)

namespace convkit::cpu {

// Part `part` of `parts` nearly equal parts of [0, total).
struct Range {
  int64_t first;
  int64_t stop;

  static Range part(int64_t total, int64_t part, int64_t parts) {
    const auto edge = [&](int64_t i) { return total / parts * i + total % parts * i / parts; };
    return {edge(part), edge(part + 1)};
  }
};

// Calls body(thread, its part of [0, m), its part of [0, n)) in each thread. Columns run fastest.
template <class Body>
void run_split(const Pool& pool, Split split, int64_t m, int64_t n, const Body& body) {
  pool.run(split.rows * split.columns, [&](int64_t thread) {
    body(thread, Range::part(m, thread / split.columns, split.rows),
         Range::part(n, thread % split.columns, split.columns));
  });
}

// The threads of a plan in which plan.splits of them share each filter.
inline Split split_of(const Plan& plan) { return {plan.slots / plan.splits, plan.splits}; }

}  // namespace convkit::cpu
