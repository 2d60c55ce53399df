// The half-complex layout changes.
#include "gpu/device/platform.h"
#include "gpu/engine.h"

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
  const auto load = [&](int64_t quad, int half) CONVKIT_FLATTENED {
    return *reinterpret_cast<const Packet*>(repack.source(quad, half));
  };
  const auto store = [&](int64_t quad, int half, const Packet& packet) CONVKIT_FLATTENED {
    *reinterpret_cast<Packet*>(repack.target(quad, half)) = packet;
  };
  // A packet holds either two whole quads, or one half of each of four. Neighbouring threads always
  // store neighbouring packets, as stores with gaps are far slower than loads with gaps.
  if (repack.kind == Repack::Kind::kUnpack) {
    const int64_t quad = first + thread_index() * kQuads;
    const Packet in[2] = {load(quad, 0), load(quad + 2, 0)};
    Packet out[2];
    static_for<kQuads>([&](int i) CONVKIT_FLATTENED {
      const auto halves = swap_middle(in[i / 2].words[i % 2 * 2], in[i / 2].words[i % 2 * 2 + 1]);
      out[0].words[i] = halves.first;
      out[1].words[i] = halves.second;
    });
    store(quad, 0, out[0]);
    store(quad, 1, out[1]);
    return;
  }
  const auto quad_of = [&](int i) CONVKIT_FLATTENED {
    return first + (thread_index() + i * kThreads) * 2;
  };
  Packet in[2];
  static_for<2>([&](int i) CONVKIT_FLATTENED {
    if (repack.kind == Repack::Kind::kRepack) {
      in[i] = load(quad_of(i), 0);
      return;
    }
    // Two threads load the same packets, and each keeps its two quads.
    const bool is_second = thread_index() % 2 != 0;
    static_for<2>([&](int half) CONVKIT_FLATTENED {
      const Packet halves = load(quad_of(i) / kQuads * kQuads, half);
      in[i].words[half] = is_second ? halves.words[2] : halves.words[0];
      in[i].words[2 + half] = is_second ? halves.words[3] : halves.words[1];
    });
  });
  static_for<2>([&](int i) CONVKIT_FLATTENED {
    const auto low = swap_middle(in[i].words[0], in[i].words[1]);
    const auto high = swap_middle(in[i].words[2], in[i].words[3]);
    store(quad_of(i), 0, {{low.first, low.second, high.first, high.second}});
  });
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
