#include "cpu/engine.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#include <sys/mman.h>

#include "cpu/boundaries/boundaries.h"
#include "cpu/planar_copies/planar_copies.h"
#include "cpu/registry.h"
#include "cpu/repack/repack.h"
#include "cpu/shared/box_copy.h"
#include "plan/wrappers.h"

namespace convkit::cpu {
namespace {

// In the order of Isa.
constexpr std::array kIsaNames{"portable", "avx2", "avx512"};
constexpr std::array kIsaVectorBytes{kPortableVectorBytes, kAvx2VectorBytes, kAvx512VectorBytes};

const char* name_of(Isa isa) { return kIsaNames[static_cast<size_t>(isa)]; }

struct InstructionSet {
  Isa isa;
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

template <Isa... kIsas>
constexpr std::array kSets{InstructionSet{kIsas, convolve_with<kIsas>, run_kept<kIsas>,
                                          run_repack<kIsas>, copy_margins<kIsas>}...};

Isa best_of_processor() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool has_avx512 =
        __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return has_avx512 ? Isa::avx512 : Isa::avx2;
  }
#endif
  return Isa::portable;
}

Isa best_allowed() {
  const char* cap = std::getenv("CONVKIT_CPU_ISA");
  if (cap == nullptr || *cap == 0) return Isa::avx512;
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (std::strcmp(cap, name_of(isa)) == 0) return isa;
  }
  throw std::runtime_error("CONVKIT_CPU_ISA must be portable, avx2 or avx512, but got '" +
                           std::string(cap) + "'");
}

const InstructionSet& chosen_set() {
  static const Isa supported = best_of_processor();
  const Isa best = std::min(supported, best_allowed());
  const auto& built = kSets<CONVKIT_BUILT_ISAS>;
  for (auto set = built.rbegin(); set != built.rend(); ++set) {
    if (set->isa <= best) return *set;
  }
  throw std::runtime_error(std::string("torch_convkit: this build has CPU kernels for ") +
                           name_of(built.front().isa) +
                           " alone, but the processor or CONVKIT_CPU_ISA allows only " +
                           name_of(best) + ". Build again without CONVKIT_CPU_NATIVE.");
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
  const Isa isa = chosen_set().isa;
  const int lanes = kIsaVectorBytes[static_cast<size_t>(isa)] / static_cast<int>(sizeof(float));
  return {"cpu", name_of(isa), false, threads, lanes};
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
