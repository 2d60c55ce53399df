// Sizes and layout, for the planner and the kernels.
//
// A box of cells lies in shared memory cell by cell, with a chunk of the source's features or a
// panel of the result's. A step of the product takes two packets of the source, of any taps.
#pragma once

#include "gpu/cell_gemm/cells.h"
#include "gpu/shared/costs.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {

constexpr int kCellThreads = 256;
constexpr int kCellWorkgroups = 2;  // that a processor's registers hold
constexpr int kCellBlockSide = 16;
constexpr int kCellBlockBytes = 2 * kCellBlockSide * kVectorBytes;  // of one step
constexpr int kMostCellBlocks = 8;                                  // of a wavefront
constexpr int kLeastCellHeight = 2;
constexpr int kMostCellHeight = 4;
constexpr int kMostCellWidth = kMostCellBlocks / kLeastCellHeight;
// The packets that a thread moves at once: through its registers, and in whole words.
constexpr int kHeldPackets = 2;
constexpr int kStreamedPackets = 4;
constexpr int kSpotBytes = 8;

// One tensor's box. Places count bytes.
struct StagedBox {
  CellBox box;
  int cells;  // with those that fill up the last block
  int packets;
  int pitch;  // of a cell; odd in packets, which spreads the cells over the banks
  int cell_table = 0;
  int feature_table = 0;
  int values = 0;

  StagedBox(const CellBox& sides, int multiple, int cell_packets)
      : box(sides),
        cells(round_up(sides.cells(), multiple)),
        packets(cell_packets),
        pitch((packets | 1) * kVectorBytes) {}

  int bytes() const { return cells * pitch; }
};

// How the threads move a box (boxes.h).
struct CellMoves {
  static constexpr int kBankPackets = 8;     // which also fill a cache line
  static constexpr int kFewestThreads = 32;  // of a workgroup

  bool turns;
  int piece;
  bool is_streamed;
  // Pieces of a packet would each be a write of their own, unless their lanes are neighbours.
  bool stores_along_runs;
  // Whole packets of a long run take the fewest instructions that way too, in both directions.
  bool packets_along_runs;
  int together;  // neighbouring lanes take so many packets of one cell, and then other cells
  int places;    // cells, or sets of turned cells
  int items;     // the turns of all threads

  CellMoves(const CellTensor& tensor, const StagedBox& staged)
      : turns(tensor.can_turn()),
        piece(tensor.piece()),
        is_streamed(!turns && piece * tensor.element_bytes >= static_cast<int>(sizeof(uint32_t))),
        stores_along_runs(!turns && piece < tensor.packet_features() && tensor.run() >= 2 * piece &&
                          tensor.run() * tensor.element_bytes > kVectorBytes / 2),
        packets_along_runs(!turns && piece == tensor.packet_features() &&
                           tensor.run() >= smaller(staged.packets, kBankPackets) * piece &&
                           staged.packets <= kFewestThreads) {
    // More would meet fewer of the same banks, but leave cache lines half used.
    constexpr int kTurnedPackets = 2;
    const int run = larger(tensor.run() / tensor.packet_features(), 1);
    together = static_cast<int>(
        even_piece(staged.packets, turns ? kTurnedPackets : smaller(run, kBankPackets)));
    places = staged.cells / (turns ? kTurnedCells : 1);
    items = together * places *
            ceil_div(staged.packets, together * (is_streamed ? kStreamedPackets : kHeldPackets));
  }
};

// It does not depend on where the tensors lie.
struct CellLayout {
  CellGemm::Config config;
  StagedBox source;
  StagedBox result;
  int lead;
  int chunks;
  int panels;
  int64_t boxes;
  int depth;  // the packets of all taps of a chunk
  // Of a product.
  int steps;
  int biases = 0;
  int weights = 0;
  // Of a weight gradient. The rows of its sums are those packets, in stripes of `stacked`
  // wavefronts. `shares` of such sets take a box's cells in turn.
  int stacked = 1;
  int stripes = 1;
  int shares = 1;
  int totals_pitch = 0;

  int shifts = 0;  // a table of where each packet of the depth lies; or each cell's first source
  int bytes = 0;

  CellLayout(const Cells& cells, bool is_weight, const CellGemm::Config& chosen)
      : config(chosen),
        source(cells.sources_of(config.box), 1, config.chunk),
        result(config.box, kCellBlockSide, panel_features() / cells.result.packet_features()),
        lead(cells.lead()),
        chunks(ceil_div(cells.source.packets(), config.chunk)),
        panels(ceil_div(cells.result.features, panel_features())),
        boxes(cells.boxes(config.box)),
        depth(cells.all_taps * config.chunk),
        steps(ceil_div(depth, 2)) {
    for (StagedBox* staged : {&source, &result}) {
      staged->cell_table = take(staged->cells * kSpotBytes);
      staged->feature_table = take(staged->packets * cells.source.packet_features() * kSpotBytes);
    }
    is_weight ? lay_out_gradient(cells) : lay_out_product();
  }

  CONVKIT_INLINE int panel_features() const { return config.teams * config.width * kCellBlockSide; }
  CONVKIT_INLINE int weight_bytes() const { return steps * config.width * kCellBlockBytes; }
  CONVKIT_INLINE int stripe_rows() const { return stacked * config.height * kCellBlockSide; }
  int64_t splits() const { return ceil_div(boxes, config.turns); }

  // The workgroups that a processor holds.
  int resident(const DeviceLimits& device) const {
    return resident_workgroups(device, config.wavefronts * device.wavefront_size,
                               kCellThreads * kCellWorkgroups, bytes);
  }

  // For each group, panel, chunk and step: the blocks of a wavefront.
  int64_t packed_bytes(const Geometry& geometry) const {
    return geometry.groups * panels * chunks * weight_bytes();
  }

  // After those: for each workgroup of the last launch and each part, its threads' sums.
  CONVKIT_INLINE int part_bytes() const {
    return config.wavefronts * kMostCellBlocks * kCellBlockSide * kCellBlockSide *
           static_cast<int>(sizeof(float));
  }
  int64_t parts_bytes(const Geometry& geometry) const {
    return config.parts == 1 ? 0 : geometry.groups * boxes * panels * config.parts * part_bytes();
  }
  CONVKIT_INLINE int part_chunks() const { return ceil_div(chunks, config.parts); }

  PartialSums partial_sums(const Problem& problem, char* workspace) const {
    return PartialSums::of_all_taps(workspace, with_stacked_slices(problem).geometry, splits());
  }

 private:
  int take(int count) { return std::exchange(bytes, bytes + round_up(count, kVectorBytes)); }

  void lay_out_product() {
    shifts = take(2 * (steps + 1) * static_cast<int>(sizeof(int)));
    biases = take(panel_features() * static_cast<int>(sizeof(float)));
    // Whole cache lines then arrive in one turn of the banks.
    bytes = round_up(bytes, kWorkspaceAlignment);
    weights = take(weight_bytes());
    // The results take the sources' place, unless those serve further panels.
    const bool keeps_source = chunks == 1 && config.turns > 1;
    source.values = take(keeps_source ? source.bytes() : 0);
    result.values = take(larger(result.bytes(), keeps_source ? 0 : source.bytes()));
  }

  void lay_out_gradient(const Cells& cells) {
    constexpr int kSpread = 4;  // over the banks
    const int rows = depth * cells.source.packet_features();
    const int all = ceil_div(rows, config.height * kCellBlockSide);
    stacked = static_cast<int>(even_piece(all, config.wavefronts / config.teams));
    stripes = ceil_div(all, stacked);
    shares = config.wavefronts / (config.teams * stacked);
    totals_pitch = stripe_rows() + kSpread;
    shifts = take(result.cells * static_cast<int>(sizeof(int)));
    source.values = take(source.bytes());
    result.values = take(result.bytes());
    // In the end, the totals take the boxes' place.
    bytes = larger(
        bytes, source.values + totals_pitch * panel_features() * static_cast<int>(sizeof(float)));
  }
};

}  // namespace convkit::gpu
