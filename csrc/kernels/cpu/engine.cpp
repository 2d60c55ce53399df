#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <vector>

#include <sys/mman.h>

#include "cpu/kernels.h"

namespace convkit::cpu {
namespace {

struct InstructionSet {
  const char* name;
  int vector_bytes;
  Runner* direct;
  Runner* channel_direct;
  Runner* stencil;
  Runner* upsampling;
  Runner* tiles;
  Runner* channel_tiles;
  decltype(&portable::run_repack) run_repack;
};

#define CONVKIT_INSTRUCTION_SET(isa, vector_bytes)                                   \
  InstructionSet {                                                                   \
    #isa, vector_bytes, isa::run_direct, isa::run_channel_direct, isa::run_stencil,  \
        isa::run_upsampling, isa::run_tiles, isa::run_channel_tiles, isa::run_repack \
  }

// Those that this processor runs, the best last.
std::vector<InstructionSet> supported_sets() {
  std::vector<InstructionSet> sets{CONVKIT_INSTRUCTION_SET(portable, kPortableVectorBytes)};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back(CONVKIT_INSTRUCTION_SET(avx2, kAvx2VectorBytes));
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(CONVKIT_INSTRUCTION_SET(avx512, kAvx512VectorBytes));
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
  std::memset(
      problem.weight.data, 0,
      geometry.filters() * geometry.y.kernel * geometry.x.kernel * element_bytes(problem.dtype));
}

}  // namespace

DeviceLimits query_device(int threads) {
  const InstructionSet& set = chosen_set();
  return {"cpu", set.name, false, threads, set.vector_bytes / static_cast<int>(sizeof(float))};
}

void convolve(const Problem& problem, const Plan& plan, char* workspace, const Pool& pool) {
  const InstructionSet& set = chosen_set();
  zero_dropped_taps(problem);
  const bool is_direct = plan.algorithm == Algorithm::kDirect;
  Runner* const run = plan.variant == Variant::kStencil      ? set.stencil
                      : plan.variant == Variant::kUpsampling ? set.upsampling
                      : plan.variant == Variant::kChannelLanes
                          ? (is_direct ? set.channel_direct : set.channel_tiles)
                          : (is_direct ? set.direct : set.tiles);
  run(problem, plan, workspace, pool);
}

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] int64_t bytes) {
#if defined(MADV_HUGEPAGE)
  // From this size on the C library maps each block afresh, so the advice ends with the block.
  constexpr int64_t kFreshlyMappedBytes = 32 << 20;
  constexpr int64_t kHugePageBytes = 2 << 20;
  if (bytes < kFreshlyMappedBytes) return;
  const auto lead = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(memory) % kHugePageBytes);
  madvise(static_cast<char*>(memory) + lead, (bytes - lead) / kHugePageBytes * kHugePageBytes,
          MADV_HUGEPAGE);
#endif
}

void repack(const Repack& job, const Pool& pool) { chosen_set().run_repack(job, pool); }

}  // namespace convkit::cpu
