// Lays the weights out in the blocks that the products read, panel by panel and chunk by chunk.
#include "gpu/cell_gemm/job.h"
#include "gpu/shared/gathered_packet.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

struct PackingJob : CellJob {
  void* packed;
  bool packs_by_packets;
  int packed_units;   // packets, or else words
  int packet_stride;  // between the weights of a packet
  Divider by_width;
  Divider by_step;
  Divider by_panel;

  PackingJob(const Problem& problem, const Cells& cells, const CellJob& products, void* workspace)
      : CellJob(products),
        packed(workspace),
        packs_by_packets(cells.packs_by_packets()),
        packed_units(static_cast<int>(layout.packed_bytes(problem.geometry) /
                                      (packs_by_packets ? kVectorBytes : sizeof(uint32_t)))),
        packet_stride(static_cast<int>(cells.has_channel_packets() ? problem.weight_source_stride()
                                                                   : problem.weight.column)),
        by_width(layout.config.width),
        by_step(layout.steps),
        by_panel(layout.panels) {}
};

// A thread writes one packet, or one word. A block has one packet of each of its lines, and then
// the other.
template <class Bits>
CONVKIT_KERNEL(kThreads, 1)
pack_cells(CONVKIT_PARAMETERS(PackingJob) job, int64_t first_workgroup) {
  constexpr int kInWord = sizeof(uint32_t) / sizeof(Bits);
  constexpr int kPacketWords = kVectorBytes / sizeof(uint32_t);
  allow_early_launch();
  const CellLayout& layout = job.layout;
  const int index = static_cast<int>(workgroup_index(first_workgroup)) * kThreads + thread_index();
  if (index >= job.packed_units) return;
  int group = index;
  const int word = job.packs_by_packets ? 0 : take_digit(group, kPacketWords);
  const int line = take_digit(group, kBlockSide);
  const int half = take_digit(group, 2);
  const int block = job.by_width.take_digit(group);
  const int depth = 2 * job.by_step.take_digit(group) + half;
  int tap = depth;
  const int packet =
      job.by_chunk.take_digit(group) * layout.config.chunk + job.by_packet.take_small_digit(tap);
  const int panel = job.by_panel.take_digit(group);
  const Feature to =
      job.result.feature_at(panel * layout.panel_features() + block * kBlockSide + line);
  if (job.packs_by_packets) {
    const int feature = packet * kPacketWords * kInWord;
    const Bits* const first =
        job.weight_between<Bits>(group, job.source.feature_at(feature), to, job.tap_at(tap));
    const bool exists = first != nullptr && depth < layout.depth;
    const int count = exists ? job.source.tensor.features - feature : 0;
    const bool is_whole = job.packet_stride == 1 && count >= kPacketWords * kInWord &&
                          reinterpret_cast<uintptr_t>(first) % kVectorBytes == 0;
    static_cast<Packet*>(job.packed)[index] =
        is_whole ? *reinterpret_cast<const Packet*>(first)
                 : gathered_packet(first, job.packet_stride, count);
    return;
  }
  uint32_t bits = 0;
  static_for<kInWord>([&](int i) CONVKIT_FLATTENED {
    const Feature from = job.source.feature_at((packet * kPacketWords + word) * kInWord + i);
    const Bits* const weight = job.weight_between<Bits>(group, from, to, job.tap_at(tap));
    if (weight != nullptr && depth < layout.depth) bits |= uint32_t{*weight} << i * kHalfBits;
  });
  static_cast<uint32_t*>(job.packed)[index] = bits;
}

}  // namespace

void pack_cell_weights(const Problem& problem, const Cells& cells, const CellJob& products,
                       void* workspace, const Queue& queue) {
  const PackingJob job(problem, cells, products, workspace);
  with_cell_element(problem.dtype, [&](auto element) {
    using Bits = std::conditional_t<sizeof(element) == sizeof(uint32_t), uint32_t, uint16_t>;
    launch(pack_cells<Bits>, {ceil_div(job.packed_units, kThreads), kThreads}, queue, job);
  });
}

}  // namespace convkit::gpu
