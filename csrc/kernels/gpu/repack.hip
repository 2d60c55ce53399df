// The half-complex layout changes.
#include "gpu/platform.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

// A thread takes two packets, which are four quads.
constexpr int kQuads = 4;

struct RepackJob {
  Repack repack;
  bool aligned;
};

CONVKIT_KERNEL(kThreads, 1)
repack_quads(CONVKIT_PARAMETERS(RepackJob) job, int64_t first_workgroup) {
  const Repack& repack = job.repack;
  const int64_t first = workgroup_index(first_workgroup) * kThreads * kQuads;
  if (!job.aligned || first + kThreads * kQuads > repack.quads) {
    for (int64_t quad = first + thread_index();
         quad < smaller(first + kThreads * kQuads, repack.quads); quad += kThreads) {
      repack.move_quad(quad);
    }
    return;
  }
  // A packet holds either two whole quads, or one half of each of four. Where both sides hold
  // whole quads, a thread's packets lie a workgroup apart, so that each access is contiguous.
  const bool whole_quads = repack.kind == Repack::Kind::kRepack;
  const int64_t quad = first + thread_index() * (whole_quads ? 2 : kQuads);
  const int64_t next_quad = quad + (whole_quads ? 2 * kThreads : 2);
  const bool halves_in = repack.kind == Repack::Kind::kPack;
  const bool halves_out = repack.kind == Repack::Kind::kUnpack;
  const Packet in[2] = {*reinterpret_cast<const Packet*>(repack.source(quad, 0)),
                        *reinterpret_cast<const Packet*>(halves_in ? repack.source(quad, 1)
                                                                   : repack.source(next_quad, 0))};
  WordPair<uint32_t> quads[kQuads];
  static_for<kQuads>([&](int i) CONVKIT_FLATTENED {
    quads[i] = halves_in ? swap_middle(in[0].words[i], in[1].words[i])
                         : swap_middle(in[i / 2].words[i % 2 * 2], in[i / 2].words[i % 2 * 2 + 1]);
  });
  const auto store = [](uint16_t* to, const Packet& packet)
                         CONVKIT_FLATTENED { *reinterpret_cast<Packet*>(to) = packet; };
  if (halves_out) {
    store(repack.target(quad, 0),
          {{quads[0].first, quads[1].first, quads[2].first, quads[3].first}});
    store(repack.target(quad, 1),
          {{quads[0].second, quads[1].second, quads[2].second, quads[3].second}});
  } else {
    store(repack.target(quad, 0),
          {{quads[0].first, quads[0].second, quads[1].first, quads[1].second}});
    store(repack.target(next_quad, 0),
          {{quads[2].first, quads[2].second, quads[3].first, quads[3].second}});
  }
}

}  // namespace

void repack(const Repack& job, const Queue& queue) {
  uintptr_t addresses = 0;
  for (int half = 0; half < 2; ++half) {
    addresses |= reinterpret_cast<uintptr_t>(job.sources[half]) |
                 reinterpret_cast<uintptr_t>(job.targets[half]);
  }
  launch(repack_quads, {ceil_div(job.quads, kThreads * kQuads), kThreads}, queue,
         RepackJob{job, addresses % kVectorBytes == 0});
}

}  // namespace convkit::gpu
