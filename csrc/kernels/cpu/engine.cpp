#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "cpu/kernels.h"

namespace convkit::cpu {
namespace {

struct InstructionSet {
  const char* name;
  int vector_bytes;
  decltype(&portable::run_direct) run_direct;
  decltype(&portable::run_tiles) run_tiles;
  decltype(&portable::run_repack) run_repack;
};

// Those that this processor runs, the best last.
std::vector<InstructionSet> supported_sets() {
  std::vector<InstructionSet> sets{{"portable", kPortableVectorBytes, portable::run_direct,
                                    portable::run_tiles, portable::run_repack}};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", kAvx2VectorBytes, avx2::run_direct, avx2::run_tiles, avx2::run_repack});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(
        {"avx512", kAvx512VectorBytes, avx512::run_direct, avx512::run_tiles, avx512::run_repack});
  }
#endif
  return sets;
}

const InstructionSet& chosen_set() {
  static const std::vector<InstructionSet> sets = supported_sets();
  const char* setting = std::getenv("CONVKIT_CPU_ISA");
  const std::string cap = setting == nullptr ? "" : setting;
  if (!cap.empty() && cap != "portable" && cap != "avx2" && cap != "avx512") {
    throw std::runtime_error("CONVKIT_CPU_ISA must be portable, avx2 or avx512, but got '" + cap +
                             "'");
  }
  for (const InstructionSet& set : sets) {
    if (cap == set.name) return set;
  }
  return sets.back();
}

// The engines leave out the taps that never meet the image. A result is dense in memory.
void zero_dropped_taps(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  if (!has_dropped_taps(problem)) return;
  std::memset(problem.weight.data, 0,
              geometry.groups * geometry.outputs * geometry.inputs * geometry.y.kernel *
                  geometry.x.kernel * element_bytes(problem.dtype));
}

}  // namespace

DeviceLimits query_device(int threads) {
  const InstructionSet& set = chosen_set();
  return {"cpu", set.name, false, threads, set.vector_bytes / static_cast<int>(sizeof(float))};
}

void convolve(const Problem& problem, const Plan& plan, char* workspace, const Pool& pool) {
  const InstructionSet& set = chosen_set();
  zero_dropped_taps(problem);
  (plan.algorithm == Algorithm::kDirect ? set.run_direct : set.run_tiles)(problem, plan, workspace,
                                                                          pool);
}

void repack(const Repack& job, const Pool& pool) { chosen_set().run_repack(job, pool); }

}  // namespace convkit::cpu
