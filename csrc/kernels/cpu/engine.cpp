#include "cpu/engine.h"

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <vector>

#include <sys/mman.h>

#include "cpu/boundaries/boundaries.h"
#include "cpu/planar_copies/planar_copies.h"
#include "cpu/registry.h"
#include "cpu/repack/repack.h"
#include "cpu/shared/box_copy.h"
#include "plan/wrappers.h"

namespace convkit::cpu {
namespace {

struct InstructionSet {
  const char* name;
  int vector_bytes;
  decltype(&cpu::convolve) convolve;
  decltype(&cpu::filter_by_kept) filter_by_kept;
  decltype(&cpu::repack) repack;
  decltype(&cpu::fold_margins) fold_margins;
};

template <Isa kIsa>
void convolve_with(const Problem& problem, const Plan& plan, char* workspace, const Pool& pool) {
  const auto wrapped = [&](const Problem& part, const Plan& inner, char* rest) {
    convolve(part, inner, rest, pool);
  };
  const Copies copies{[&](const BoxCopy& copy) { copy_box<kIsa>(copy, pool); },
                      [&](const PlanarCopy& copy) { copy_planes<kIsa>(copy, pool); },
                      [&](const MarginCopy& copy) { copy_margins<kIsa>(copy, pool); },
                      [&](const Frame& frame) { write_frame<kIsa>(frame, pool); }};
  if (run_if_wrapping(problem, plan, workspace, copies, wrapped)) return;
  const auto run = [&](auto algorithm, const auto& config) {
    decltype(algorithm)::template run<kIsa>(problem, config, workspace, pool);
  };
  if (!Algorithms::visit(plan, run))
    throw std::logic_error("torch_convkit: a CPU was given a plan for a GPU");
}

template <Isa kIsa>
InstructionSet set_of(const char* name, int bytes) {
  return {name, bytes, convolve_with<kIsa>, run_kept<kIsa>, run_repack<kIsa>, copy_margins<kIsa>};
}

// Those that this processor runs, the best last.
std::vector<InstructionSet> supported_sets() {
  std::vector<InstructionSet> sets{set_of<Isa::portable>("portable", kPortableVectorBytes)};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back(set_of<Isa::avx2>("avx2", kAvx2VectorBytes));
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(set_of<Isa::avx512>("avx512", kAvx512VectorBytes));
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
              geometry.filters() * geometry.taps() * element_bytes(problem.dtype));
}

}  // namespace

DeviceLimits query_device(int threads) {
  const InstructionSet& set = chosen_set();
  return {"cpu", set.name, false, threads, set.vector_bytes / static_cast<int>(sizeof(float))};
}

void convolve(const Problem& problem, const Plan& plan, char* workspace, const Pool& pool) {
  zero_dropped_taps(problem);
  chosen_set().convolve(problem, plan, workspace, pool);
}

void filter_by_kept(const KeptPlan& plan, const KeptJob& job, const Pool& pool) {
  chosen_set().filter_by_kept(plan, job, pool);
}

void fold_margins(const MarginCopy& step, const Pool& pool) {
  chosen_set().fold_margins(step, pool);
}

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr int64_t kHugePageBytes = 2 << 20;
  // The advice would outlast a smaller block.
  if (bytes < kFreshlyMappedBytes) return;
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory) % kHugePageBytes);
  madvise(static_cast<char*>(memory) + lead, (bytes - lead) / kHugePageBytes * kHugePageBytes,
          MADV_HUGEPAGE);
#endif
}

void repack(const Repack& job, const Pool& pool) { chosen_set().repack(job, pool); }

}  // namespace convkit::cpu
