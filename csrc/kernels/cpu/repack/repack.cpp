// The half-complex layout changes.
#include "cpu/repack/repack.h"

#include "cpu/shared/simd.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// A word is half a quad, so two vectors of words hold this many quads.
constexpr int kQuads = kLanes<uint32_t>;

void move_quads(const Repack job, Range quads) {
  int64_t quad = quads.first;
  for (; quad + kQuads <= quads.stop; quad += kQuads) {
    WordPair<Simd<uint32_t>> halves{load<uint32_t>(job.source(quad, 0)), {}};
    if (job.kind == Repack::Kind::kPack) {
      halves.second = load<uint32_t>(job.source(quad, 1));
    } else {
      const Simd<uint32_t> next = load<uint32_t>(job.source(quad + kQuads / 2, 0));
      halves = {shuffle<EveryOther<0>>(halves.first, next),
                shuffle<EveryOther<1>>(halves.first, next)};
    }
    halves = swap_middle(halves.first, halves.second);
    if (job.kind == Repack::Kind::kUnpack) {
      store(job.target(quad, 0), halves.first);
      store(job.target(quad, 1), halves.second);
    } else {
      store(job.target(quad, 0), shuffle<Interleave<kQuads, 0>>(halves.first, halves.second));
      store(job.target(quad + kQuads / 2, 0),
            shuffle<Interleave<kQuads, 1>>(halves.first, halves.second));
    }
  }
  for (; quad < quads.stop; ++quad) job.move_quad(quad);
}

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void run_repack<Isa::CONVKIT_ISA>(const Repack& job, const Pool& pool) {
  using namespace CONVKIT_ISA;
  constexpr int64_t kFewestQuadsPerThread = 1 << 13;
  const int64_t tasks = clamped(job.quads / kFewestQuadsPerThread, 1, pool.threads);
  const int64_t vectors = ceil_div(job.quads, kQuads);
  pool.run(tasks, [&](int64_t task) {
    const Range own = Range::part(vectors, task, tasks);
    move_quads(job, {own.first * kQuads, smaller(own.stop * kQuads, job.quads)});
  });
}

}  // namespace convkit::cpu
