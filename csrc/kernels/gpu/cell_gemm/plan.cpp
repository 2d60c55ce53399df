#include <algorithm>

#include "gpu/cell_gemm/layout.h"
#include "gpu/shared/gemm_costs.h"

namespace convkit::gpu {
namespace {

// Instructions of a wavefront, or their time where another unit is the limit.
const Cost kStartInstructions{"gpu.cell_gemm.start_instructions", 480};
const Cost kCellInstructions{"gpu.cell_gemm.cell_instructions", 50};  // to list one
const Cost kChunkInstructions{"gpu.cell_gemm.chunk_instructions", 340};
// For one packet of each lane.
const Cost kPacketInstructions{"gpu.cell_gemm.packet_instructions", 39};
const Cost kTurnInstructions{"gpu.cell_gemm.turn_instructions", 33};
const Cost kWeightInstructions{"gpu.cell_gemm.weight_instructions", 8.2};
const Cost kPieceInstructions{"gpu.cell_gemm.piece_instructions", 5.7};
const Cost kScatterInstructions{"gpu.cell_gemm.scatter_instructions", 42};
const Cost kSectorInstructions{"gpu.cell_gemm.sector_instructions", 49};
// Where the lanes go along the runs.
const Cost kRunPieceInstructions{"gpu.cell_gemm.run_piece_instructions", 10};
const Cost kRunPacketInstructions{"gpu.cell_gemm.run_packet_instructions", 30};
const Cost kRunSectorInstructions{"gpu.cell_gemm.run_sector_instructions", 80};
// For each run that ends within a sector, which the cache must then read.
const Cost kRaggedInstructions{"gpu.cell_gemm.ragged_instructions", 200};
const Cost kSplitSectorInstructions{"gpu.cell_gemm.split_sector_instructions", 600};
const Cost kRowLoadInstructions{"gpu.cell_gemm.row_load_instructions", 20};  // for any run
const Cost kRowStoreInstructions{"gpu.cell_gemm.row_store_instructions", 40};
// Further ones for a run that is not loaded in whole words.
const Cost kHalfRunInstructions{"gpu.cell_gemm.half_run_instructions", 30};
// For one block.
const Cost kLoadInstructions{"gpu.cell_gemm.load_instructions", 16};
const Cost kProductInstructions{"gpu.cell_gemm.product_instructions", 1.4};
const Cost kResultInstructions{"gpu.cell_gemm.result_instructions", 15};
const Cost kTotalInstructions{"gpu.cell_gemm.total_instructions", 210};
// Of a workgroup that has a processor to itself.
const Cost kCyclesPerInstruction{"gpu.cell_gemm.cycles_per_instruction", 1.9};
const Cost kLoneShare{"gpu.cell_gemm.lone_share", 0.15};
const Cost kLoadCycles{"gpu.cell_gemm.load_cycles", 540};
// So many of its wavefronts take a processor's share of the memory's speed.
const Cost kStreamingWavefronts{"gpu.cell_gemm.streaming_wavefronts", 1.6};
const Cost kMemoryShare{"gpu.cell_gemm.memory_share", 1};
const Cost kRereadShare{"gpu.cell_gemm.reread_share", 0.14};  // of the time of bytes that are new
const Cost kRunBytes{"gpu.cell_gemm.run_bytes", 20};          // what a run costs beyond its own
const Cost kRaggedRunBytes{"gpu.cell_gemm.ragged_run_bytes", 60};  // a store's, beyond those
const Cost kPartCycles{"gpu.cell_gemm.part_cycles", 630};
const Cost kPackingSeconds{"gpu.cell_gemm.packing_seconds", 2.2e-6};
const Cost kPackingInstructions{"gpu.cell_gemm.packing_instructions", 320};  // for a word
// Of those, where a thread packs a whole packet.
const Cost kPacketPackingShare{"gpu.cell_gemm.packet_packing_share", 0.37};
// Further ones for a value whose lanes all need cache lines of their own.
const Cost kScatteredPackingInstructions{"gpu.cell_gemm.scattered_packing_instructions", 150};
const Cost kScatteredSumInstructions{"gpu.cell_gemm.scattered_sum_instructions", 60};
// For each partial sum that takes a sector of its own, as all processors share the cache.
const Cost kScatteredSumSeconds{"gpu.cell_gemm.scattered_sum_seconds", 5e-12};
// Of the loads of a step whose two packets are of different taps.
const Cost kLonePacketFactor{"gpu.cell_gemm.lone_packet_factor", 1.3};
const Cost kScrapFactor{"gpu.cell_gemm.scrap_factor", 0.7};
const Cost kPartialSumPasses{"gpu.cell_gemm.partial_sum_passes", 2.8};

// What a workgroup does.
struct Work {
  double instructions = 0;
  double alone = 0;  // cycles
  double bytes = 0;

  void add(double times, const Work& other) {
    instructions += times * other.instructions;
    alone += times * other.alone;
    bytes += times * other.bytes;
  }
};

class Estimate {
 public:
  Estimate(const Search& search, const Cells& cells, const CellLayout& layout)
      : search_(search),
        costs_(search.costs),
        cells_(cells),
        layout_(layout),
        config_(layout.config),
        lanes_(search.device.wavefront_size) {}

  int resident() const { return layout_.resident(search_.device); }

  double of_products() const {
    const double busy = ceil_div(layout_.result.cells, config_.height * kCellBlockSide);
    const double step = step_instructions(config_.chunk == 1 ? costs_[kLonePacketFactor] : 1);
    Work chunk = tasks(busy, layout_.steps * step + costs_[kChunkInstructions]);
    chunk.add(1, tasks(product(layout_.weight_bytes()) / (lanes_ * kVectorBytes),
                       costs_[kWeightInstructions]));
    chunk.bytes += layout_.weight_bytes();
    chunk.alone += costs_[kLoadCycles];
    Work start = tasks(config_.wavefronts, costs_[kStartInstructions]);
    start.add(1, listing());
    Work end = tasks(busy, blocks() * costs_[kResultInstructions]);
    end.add(1, moving(cells_.result, layout_.result, false));
    const double chunks = product(config_.turns, layout_.part_chunks());
    Work all = start;
    all.add(layout_.chunks == 1 ? 1 : chunks, moving(cells_.source, layout_.source, true));
    all.add(chunks, chunk);
    all.add(config_.turns, end);
    const Geometry& geometry = search_.problem.geometry;
    const double words = product(layout_.packed_bytes(geometry)) / sizeof(uint32_t) *
                         (cells_.packs_by_packets() ? costs_[kPacketPackingShare] : 1);
    const double workgroups = product(layout_.boxes, ceil_div(layout_.panels, config_.turns));
    const double scattered = scatter(search_.problem.weight_source_stride(), search_.problem.dtype);
    const double first =
        costs_[kPackingSeconds] +
        issue_seconds(search_, words * (costs_[kPackingInstructions] +
                                        scattered * costs_[kScatteredPackingInstructions])) +
        seconds(workgroups * config_.parts, all);
    if (config_.parts == 1) return first;
    end.add(1, start);
    end.alone += config_.parts * costs_[kPartCycles];
    return first +
           partial_sum_seconds(search_, layout_.parts_bytes(geometry) * config_.height *
                                            config_.width / kMostCellBlocks) +
           workgroup_seconds(search_, workgroups * product(geometry.groups), resident(),
                             end.instructions / kSchedulers, end.alone);
  }

  double of_gradient() const {
    const double busy = product(layout_.stacked, config_.teams, layout_.shares);
    const double steps = product(layout_.result.cells, cells_.source.element_bytes) /
                         (2 * kVectorBytes * layout_.shares);
    Work box = tasks(busy, steps * step_instructions() + costs_[kChunkInstructions]);
    box.add(1, listing());
    box.add(1, moving(cells_.source, layout_.source, true));
    box.add(1, moving(cells_.result, layout_.result, true));
    box.alone += costs_[kLoadCycles];
    Work all = tasks(config_.wavefronts, costs_[kStartInstructions]);
    all.add(config_.turns, box);
    all.add(layout_.shares, tasks(busy / layout_.shares, blocks() * costs_[kTotalInstructions]));
    const Geometry& geometry = search_.problem.geometry;
    all.add(1,
            tasks(product(layout_.stripe_rows(), layout_.panel_features()) / lanes_,
                  scatter(geometry.taps(), DType::kFloat32) * costs_[kScatteredSumInstructions]));
    const double partial = product(layout_.splits(), geometry.filters(), geometry.taps(),
                                   sizeof(float), costs_[kPartialSumPasses]);
    return seconds(product(layout_.splits(), layout_.panels, layout_.chunks, layout_.stripes),
                   all) +
           partial_sum_seconds(search_, static_cast<int64_t>(partial)) +
           interleaved_tap_seconds(search_) +
           product(layout_.splits(), geometry.filters(), geometry.taps(),
                   scatter(geometry.taps(), DType::kFloat32), costs_[kScatteredSumSeconds]);
  }

 private:
  double blocks() const { return product(config_.height, config_.width); }
  double step_instructions(double source_factor = 1) const {
    return (config_.height * source_factor + config_.width) * costs_[kLoadInstructions] +
           blocks() * costs_[kProductInstructions];
  }

  // `count` turns of wavefronts.
  Work tasks(double count, double instructions) const {
    return {count * instructions,
            std::ceil(count / config_.wavefronts) * instructions * costs_[kCyclesPerInstruction]};
  }

  Work listing() const {
    const int places = CellMoves(cells_.source, layout_.source).places +
                       CellMoves(cells_.result, layout_.result).places;
    return tasks(ceil_div(places, lanes_), costs_[kCellInstructions]);
  }

  Work moving(const CellTensor& tensor, const StagedBox& staged, bool loads) const {
    const CellMoves moves(tensor, staged);
    const double turns = ceil_div(moves.items, lanes_);
    const double packets = product(staged.cells, staged.packets) / lanes_;
    const int features = smaller(staged.packets * tensor.packet_features(), tensor.features);
    // Those that lie side by side in memory, in a row of the box.
    const int own = smaller(tensor.run(), features);
    const bool are_adjacent = own == tensor.axes[0].stride * tensor.axes[0].phases;
    const double run = product(own, are_adjacent ? staged.box.sides[0] : 1, tensor.element_bytes);
    const double pieces = product(tensor.packet_features()) / moves.piece;
    const int64_t cell_stride = int64_t{tensor.axes[0].stride} * tensor.axes[0].phases;
    const double lines = scatter(cell_stride, search_.problem.dtype) / moves.together;
    // No cache merges the pieces of a sector that are written one after the other.
    const double sectors = smaller(product(cell_stride, tensor.element_bytes) / kSectorBytes,
                                   moves.together > 1 ? 0.5 : 1.0);
    const double piece = costs_[kPieceInstructions] + lines * costs_[kScatterInstructions] +
                         (loads ? 0 : sectors * costs_[kSectorInstructions]);
    const double runs = product(kVectorBytes) / smaller(run, product(kSectorBytes));
    const double each =
        moves.turns                ? costs_[kTurnInstructions]
        : moves.packets_along_runs ? costs_[kRunPacketInstructions]
        : !loads && moves.stores_along_runs
            ? pieces * costs_[kRunPieceInstructions] + runs * costs_[kRunSectorInstructions]
            : costs_[kPacketInstructions] + pieces * piece;
    const CellAxis& x = tensor.axes[0];
    const bool starts_askew =
        !tensor.is_interleaved &&
        (tensor.axes[1].stride | x.skipped) % (kSectorBytes / tensor.element_bytes) != 0;
    const bool is_ragged = !loads && (starts_askew || std::fmod(run, kSectorBytes) != 0);
    // The panels of a cell's run then share sectors.
    const bool splits_sectors =
        !loads && tensor.is_interleaved && own < tensor.run() &&
        (cell_stride | int64_t{x.skipped} * x.stride | tensor.axes[1].stride) *
                tensor.element_bytes % kSectorBytes !=
            0;
    const double rows =
        product(kVectorBytes) / run *
        (costs_[loads ? kRowLoadInstructions : kRowStoreInstructions] +
         (loads && !moves.turns && !moves.is_streamed ? costs_[kHalfRunInstructions] : 0));
    const double ragged = is_ragged ? kVectorBytes / run * costs_[kRaggedInstructions] : 0;
    Work work = tasks(
        turns, packets / turns *
                   (each + ragged + rows +
                    (splits_sectors ? kVectorBytes / run * costs_[kSplitSectorInstructions] : 0)));
    work.bytes =
        product(staged.cells, features, tensor.element_bytes) / run *
        (larger(run, kSectorBytes) + costs_[kRunBytes] + (is_ragged ? costs_[kRaggedRunBytes] : 0));
    const bool waits = !moves.is_streamed || !search_.device.async_copies;
    if (loads && waits) work.alone += std::ceil(turns / config_.wavefronts) * costs_[kLoadCycles];
    return work;
  }

  double seconds(double group_workgroups, const Work& each) const {
    const double workgroups = group_workgroups * product(search_.problem.geometry.groups);
    const double tensors = search_.tensor_bytes();
    const double bytes = tensors * costs_[kMemoryShare] +
                         larger(workgroups * each.bytes - tensors, 0.0) * costs_[kRereadShare];
    const double streaming = bytes / workgroups / costs_[kMemoryBytesPerCycle] *
                             costs_[kStreamingWavefronts] / config_.wavefronts;
    const double busy =
        each.instructions / kSchedulers * barrier_factor(costs_[kLoneShare], resident());
    return costs_[kLaunchSeconds] +
           overlapped(
               workgroup_seconds(search_, workgroups, resident(), busy, each.alone + streaming),
               memory_seconds(search_, bytes) + costs_[kScrapFactor] * scrap_seconds(search_));
  }

  const Search& search_;
  const CostTable& costs_;
  const Cells& cells_;
  const CellLayout& layout_;
  const CellGemm::Config& config_;
  int lanes_;
};

// The few boxes of up to `capacity` cells that stage the least in all.
std::vector<CellBox> best_boxes(const Cells& cells, int capacity) {
  constexpr size_t kKept = 5;
  constexpr int kNarrowest = 8;
  const auto along = [&](int axis) { return cells.result.axes[axis].cells; };
  const auto piece = [](int total, int most) { return static_cast<int>(even_piece(total, most)); };
  const auto staged = [&](const CellBox& box) {
    return product(cells.boxes(box), cells.sources_of(box).cells() + capacity);
  };
  const auto is_better = [&](const CellBox& a, const CellBox& b) { return staged(a) < staged(b); };
  std::vector<CellBox> boxes;
  for (int parts = ceil_div(along(0), capacity);; parts += larger(parts / 2, 1)) {
    const int columns = round_up(ceil_div(along(0), parts), cells.column_multiple());
    if (!boxes.empty() && columns < kNarrowest) break;
    if (!boxes.empty() && columns == boxes.back().sides[0]) continue;
    const int lines = capacity / columns;
    CellBox best{};
    for (int most = 1; most <= smaller(lines, 2 * along(2)); most += larger(most / 2, 1)) {
      const int slices = piece(along(2), most);
      const int rows = piece(along(1), lines / slices);
      const CellBox box{{columns, rows, slices}, piece(cells.batch, lines / (slices * rows))};
      if (most == 1 || is_better(box, best)) best = box;
    }
    boxes.push_back(best);
    // Parts of several samples would only have more halo than more of one.
    if (best.sides[1] == along(1) && best.sides[2] == along(2)) break;
  }
  std::sort(boxes.begin(), boxes.end(), is_better);
  boxes.resize(smaller(boxes.size(), kKept));
  return boxes;
}

template <class Algorithm>
class Offers {
 public:
  explicit Offers(Search& search)
      : search_(search),
        device_(search.device),
        cells_(search.problem.without_data()),
        is_weight_(search.problem.result == Role::kWeight),
        blocks_(ceil_div(cells_.result.features, kCellBlockSide)) {}

  void make() {
    const double least = memory_seconds(search_, search_.tensor_bytes());
    if (search_.bar() < search_.costs[kLaunchSeconds] + least) return;
    const int most = kCellThreads / device_.wavefront_size;
    for (const int wavefronts : {most, most / 2}) {
      for (const int height : {kLeastCellHeight, kMostCellHeight}) {
        const auto width = static_cast<int>(
            even_piece(blocks_, is_weight_ ? kMostCellWidth : kMostCellBlocks / height));
        // A weight gradient's wavefronts are never taller; only its boxes are larger.
        for (const CellBox& box : best_boxes(cells_, wavefronts * height * kCellBlockSide))
          offer_teams({box, wavefronts, is_weight_ ? kLeastCellHeight : height, width, 1, 1, 1, 1});
      }
    }
  }

 private:
  void offer_teams(CellGemm::Config config) {
    const int most = is_weight_ ? smaller(ceil_div(blocks_, config.width), config.wavefronts) : 1;
    for (config.teams = 1; config.teams <= most; config.teams *= 2) offer_chunks(config);
  }

  // The few largest that fit.
  void offer_chunks(CellGemm::Config config) {
    constexpr int kMostPackets = 64;
    int left = 4;
    const int packets = cells_.source.packets();
    const double cells = cells_.sources_of(config.box).cells();
    const auto forced = search_.forced("packets");
    int last = 0;
    for (int most = kMostPackets; most > 0 && left > 0; most /= 2) {
      config.chunk = static_cast<int>(even_piece(packets, most));
      if (config.chunk == std::exchange(last, config.chunk) ||
          (forced && *forced != config.chunk) ||
          cells * config.chunk * kVectorBytes > device_.shared_bytes)
        continue;
      config.turns = 1;
      const CellLayout layout(cells_, is_weight_, config);
      // No launch has more workgroups.
      const double tasks = product(search_.problem.geometry.groups, layout.boxes, layout.panels,
                                   layout.chunks, layout.stripes);
      if (layout.bytes > device_.shared_bytes || tasks > kMaxExtent) continue;
      --left;
      is_weight_ ? offer_gradient(layout) : offer_products(layout);
    }
  }

  void offer_products(const CellLayout& single) {
    if (single.packed_bytes(search_.problem.geometry) > kMaxExtent) return;
    if (single.chunks > 1) return offer_parts(single);
    CellGemm::Config config = single.config;
    for (int most = 1;; most *= 2) {
      config.turns = static_cast<int>(even_piece(single.panels, most));
      const CellLayout layout(cells_, false, config);
      if (layout.bytes > device_.shared_bytes) return;
      search_.offer<Algorithm>(config, Estimate(search_, cells_, layout).of_products());
      if (most >= single.panels) return;
    }
  }

  // As many as keep the sums short; or as fill the device, half or whole.
  void offer_parts(CellLayout layout) {
    const int64_t workgroups = search_.problem.geometry.groups * layout.boxes * layout.panels;
    const int64_t longest = kLongestCoreSum / (layout.depth * cells_.source.packet_features());
    int last = 0;
    for (const int64_t wanted : {int64_t{0}, room(layout) / 2, room(layout)}) {
      const int64_t chunks =
          smaller(ceil_div(layout.chunks, larger(wanted / workgroups, 1)), larger(longest, 1));
      layout.config.parts = static_cast<int>(ceil_div(layout.chunks, chunks));
      if (layout.config.parts == std::exchange(last, layout.config.parts)) continue;
      search_.offer<Algorithm>(layout.config, Estimate(search_, cells_, layout).of_products());
    }
  }

  // The workgroups that run at once.
  int64_t room(const CellLayout& layout) const {
    return int64_t{device_.processors} * Estimate(search_, cells_, layout).resident();
  }

  void offer_gradient(CellLayout layout) {
    const int64_t parts =
        search_.problem.geometry.groups * layout.panels * layout.chunks * layout.stripes;
    const int64_t most_turns = kLongestGradientSum * layout.shares / layout.result.cells;
    const int64_t most_splits =
        search_.options.workspace_limit /
        PartialSums::of_all_taps(nullptr, with_stacked_slices(search_.problem).geometry, 1)
            .bytes(search_.problem.dtype);
    int last = 0;
    for (const int64_t workgroups : {room(layout) / 2, room(layout), 2 * room(layout)}) {
      layout.config.turns = static_cast<int>(smaller(
          ceil_div(layout.boxes, larger(smaller(workgroups / parts, most_splits), 1)), most_turns));
      if (layout.config.turns == std::exchange(last, layout.config.turns)) continue;
      search_.offer<Algorithm>(layout.config, Estimate(search_, cells_, layout).of_gradient());
    }
  }

  Search& search_;
  const DeviceLimits& device_;
  Cells cells_;
  bool is_weight_;
  int blocks_;  // of the result's features
};

// They count elements.
bool offsets_fit(const Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto fits = [&](const Strided& tensor, int64_t outers, int64_t channels,
                        int64_t Axis::* size) {
    return product(outers - 1, tensor.outer) + product(channels - 1, tensor.channel) +
               product(geometry.z.*size - 1, tensor.slice) +
               product(geometry.y.*size - 1, tensor.row) +
               product(geometry.x.*size - 1, tensor.column) <
           kMaxExtent;
  };
  const int64_t outputs = geometry.groups * geometry.outputs;
  return search.fits_32_bits() &&
         fits(problem.input, geometry.batch, geometry.groups * geometry.inputs, &Axis::input) &&
         fits(problem.output, geometry.batch, outputs, &Axis::output) &&
         fits(problem.weight, outputs, geometry.inputs, &Axis::kernel);
}

}  // namespace

bool CellGemm::supports(const Search& search) {
  // Beyond these, no box fits.
  constexpr double kMostTaps = 1 << 10;
  constexpr double kMostReach = 1 << 13;
  constexpr double kMostFeatures = 1 << 20;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  double taps = 1;
  double reach = 1;
  double phases = 1;
  for (const Axis& axis : {geometry.z, geometry.y, geometry.x}) {
    if (axis.padding < 0 || (axis.stride > 1 && axis.dilation > 1)) return false;
    taps *= product(ceil_div(axis.kernel, axis.stride));
    reach *= product(ceil_div(axis.reach(), axis.stride));
    phases *= product(axis.stride);
  }
  const double features = larger(product(geometry.inputs, phases), product(geometry.outputs));
  const bool has_cores = uses_matrix_cores(search, problem.dtype) &&
                         (problem.dtype != DType::kFloat32 || !search.device.matrix_cores_float32);
  return problem.dtype != DType::kFloat64 && has_cores && search.has_coverage && features > 1 &&
         features <= kMostFeatures && taps <= kMostTaps && reach <= kMostReach &&
         offsets_fit(search) && search.tensor_bytes() / element_bytes(problem.dtype) < kMaxExtent;
}

void CellGemm::offer(Search& search) { Offers<CellGemm>(search).make(); }

void VolumeCellGemm::offer(Search& search) { Offers<VolumeCellGemm>(search).make(); }

Needs CellGemm::needs(const Problem& problem, const DeviceLimits& /*device*/,
                      const Config& config) {
  const bool is_weight = problem.result == Role::kWeight;
  const CellLayout layout(Cells(problem.without_data()), is_weight, config);
  if (is_weight) return {2, layout.partial_sums(problem, nullptr).bytes(problem.dtype)};
  return {config.parts > 1 ? 3 : 2,
          layout.packed_bytes(problem.geometry) + layout.parts_bytes(problem.geometry)};
}

}  // namespace convkit::gpu
