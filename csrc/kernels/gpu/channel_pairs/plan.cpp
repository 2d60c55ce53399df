#include "gpu/channel_pairs/layout.h"
#include "gpu/shared/gemm_costs.h"

namespace convkit::gpu {
namespace {

// Instructions of a wavefront, or their time where products or shared memory take longer.
const Cost kStartInstructions{"gpu.pairs.start_instructions", 150};
const Cost kFilterInstructions{"gpu.pairs.filter_instructions", 80};
const Cost kBoxInstructions{"gpu.pairs.box_instructions", 400};
const Cost kColumnInstructions{"gpu.pairs.column_instructions", 50};
const Cost kMoveInstructions{"gpu.pairs.move_instructions", 20};
const Cost kNarrowMoveFactor{"gpu.pairs.narrow_move_factor", 1.4};  // of less than a packet
const Cost kStepInstructions{"gpu.pairs.step_instructions", 45};
const Cost kTermInstructions{"gpu.pairs.term_instructions", 50};
const Cost kGradientBoxInstructions{"gpu.pairs.gradient_box_instructions", 300};
const Cost kSquareInstructions{"gpu.pairs.square_instructions", 70};
const Cost kPatchInstructions{"gpu.pairs.patch_instructions", 85};
const Cost kTapInstructions{"gpu.pairs.tap_instructions", 70};
const Cost kCyclesPerInstruction{"gpu.pairs.cycles_per_instruction", 2.5};
const Cost kLoneShare{"gpu.pairs.lone_share", 0.15};
const Cost kUnhiddenLoadCycles{"gpu.pairs.unhidden_load_cycles", 2500};  // with one slot
const Cost kLoadCycles{"gpu.pairs.load_cycles", 1800};
// Of the second-level cache, in a processor's cycles.
const Cost kSectorCycles{"gpu.pairs.sector_cycles", 0.8};
const Cost kRunCycles{"gpu.pairs.run_cycles", 1};
const Cost kPartSectorCycles{"gpu.pairs.part_sector_cycles", 2};
// Of that time, in which a workgroup waits to hand its requests in.
const Cost kRequestWaitShare{"gpu.pairs.request_wait_share", 0.6};
const Cost kHaloShare{"gpu.pairs.halo_share", 0.2};  // of the time of bytes that are read once
// Likewise, for each further phase of a dilation that shares their sectors.
const Cost kLatticeShare{"gpu.pairs.lattice_share", 0.8};
const Cost kMemoryShare{"gpu.pairs.memory_share", 0.9};
const Cost kStartSeconds{"gpu.pairs.start_seconds", 3e-6};

int most_threads(const Problem& problem) {
  return problem.result == Role::kWeight ? kPairGradientThreads : kPairsThreads;
}

// What one workgroup does at its start and end, or for one box.
struct Work {
  double instructions = 0;
  double longest = 0;  // of one wavefront

  void add(const PairsLayout& layout, double turns, double each) {
    instructions += turns * each;
    longest += std::ceil(turns / layout.wavefronts()) * each;
  }
};

class Candidate {
 public:
  Candidate(const Search& search, const PairsLayout& layout)
      : search_(search), costs_(search.costs), lanes_(search.device.wavefront_size) {
    const Geometry& geometry = search.problem.geometry;
    const ChannelPairs::Config& box = layout.box;
    const int all = layout.wavefronts();
    once_.add(layout, all, costs_[kStartInstructions]);
    add_moves(layout, search.problem.source(), layout.source, false);
    add_moves(layout, search.problem.target(), layout.result,
              search.problem.result != Role::kWeight);
    if (search.problem.result == Role::kWeight) {
      const int patches = ceil_div(
          static_cast<int>(geometry.z.kernel) * layout.down * layout.across, layout.shares);
      once_.add(layout, product(box.octets, kOctet, geometry.taps()) / lanes_,
                costs_[kTapInstructions]);
      each_.add(layout, all,
                costs_[kGradientBoxInstructions] +
                    product(layout.strips(), kStripColumns) / kSquareSide *
                        (costs_[kSquareInstructions] + patches * costs_[kPatchInstructions]));
      return;
    }
    const int steps = layout.down + layout.down / layout.pass_terms * (kStripCells - 1);
    once_.add(layout, product(box.octets, layout.filter_pitch) / kVectorBytes / lanes_,
              costs_[kFilterInstructions]);
    each_.add(layout, all,
              costs_[kBoxInstructions] + product(geometry.z.kernel, layout.across,
                                                 steps * costs_[kStepInstructions] +
                                                     layout.down * costs_[kTermInstructions]));
  }

  double seconds(const PairsLayout& layout) const {
    const Problem& problem = search_.problem;
    const ChannelPairs::Config& box = layout.box;
    const double blocks = product(layout.channel_blocks(problem.geometry));
    const double tensors = search_.tensor_bytes();
    const int64_t partial = problem.result == Role::kWeight
                                ? layout.partial_sums(problem, nullptr).bytes(problem.dtype)
                                : 0;
    const double moved = product(blocks, layout.boxes, pixels_, box.octets, kVectorBytes);
    // Memory is read in pairs of sectors.
    const int64_t pixel_bytes = problem.input.column * element_bytes(problem.dtype);
    const int64_t phases = clamped(2 * kSectorBytes / larger(pixel_bytes, 1), 1,
                                   PairsLayout::lattice_step(problem.geometry.x));
    const double bytes =
        tensors * (costs_[kMemoryShare] + product(phases - 1, costs_[kLatticeShare])) +
        larger(moved - tensors, 0.0) * costs_[kHaloShare] + product(partial);
    const double requests = product(blocks, layout.boxes, request_cycles_, costs_[kCycleSeconds]) /
                            search_.device.processors;
    const int resident = resident_workgroups(search_.device, layout.wavefronts() * lanes_,
                                             most_threads(problem), layout.bytes);
    const double products =
        each_.longest * costs_[kCyclesPerInstruction] + request_cycles_ * costs_[kRequestWaitShare];
    const double loading = costs_[kLoadCycles];
    const double alone = once_.longest * costs_[kCyclesPerInstruction] + loading + products +
                         (box.turns - 1) * (box.slots > 1 ? overlapped(products, loading)
                                                          : products + costs_[kUnhiddenLoadCycles]);
    const double busy = (once_.instructions + box.turns * each_.instructions) / kSchedulers *
                        barrier_factor(costs_[kLoneShare], resident);
    return costs_[kStartSeconds] +
           overlapped(
               workgroup_seconds(search_, product(blocks, layout.splits()), resident, busy, alone),
               overlapped(memory_seconds(search_, bytes), requests)) +
           (partial > 0 ? partial_sum_seconds(search_, partial) : 0);
  }

 private:
  void add_moves(const PairsLayout& layout, const Strided& tensor, const OctetPlanes& planes,
                 bool stores) {
    Strided aligned = tensor;
    aligned.data = nullptr;
    const int width = pair_move_width(aligned, search_.problem.geometry.groups);
    const double columns = product(layout.box.samples, planes.slices, planes.columns);
    each_.add(layout, std::ceil(columns * layout.box.octets * kOctet / width / lanes_),
              costs_[kColumnInstructions] + planes.rows * costs_[kMoveInstructions] *
                                                (width < kOctet ? costs_[kNarrowMoveFactor] : 1));
    pixels_ += columns * planes.rows;

    // A pixel's channels are a run of their own, unless they are all there is up to the next.
    const int64_t step = tensor.column * PairsLayout::lattice_step(search_.problem.geometry.x);
    const int64_t run = smaller(tensor.column, layout.box.octets * kOctet);
    constexpr int64_t kSector = kSectorBytes / sizeof(uint16_t);
    const int64_t alignment = common_divisor(common_divisor(tensor.column, run), kSector);
    const double sectors = product(run + (run == step ? 0 : kSector - alignment)) / kSector;
    const bool is_ragged = run < step && alignment < kSector;
    request_cycles_ += columns * planes.rows *
                       (sectors * costs_[kSectorCycles] + (run < step ? costs_[kRunCycles] : 0) +
                        (stores && is_ragged ? costs_[kPartSectorCycles] : 0));
  }

  const Search& search_;
  const CostTable& costs_;
  int lanes_;
  Work once_;
  Work each_;
  // Of the moves of one box.
  double pixels_ = 0;
  double request_cycles_ = 0;
};

// The even pieces of `total`, in whole `units`, of about 1, 2, 4, ... up to `most` units.
std::vector<int> sizes_for(const Search& search, const char* choice, int64_t total, int unit,
                           int most) {
  std::vector<int> sizes;
  if (const auto forced = search.forced(choice)) {
    if (*forced > 0 && *forced <= int64_t{most} * unit && *forced % unit == 0)
      sizes.push_back(static_cast<int>(*forced));
    return sizes;
  }
  for (int limit = 1; limit <= most; limit *= 2) {
    const int size = static_cast<int>(even_piece(ceil_div(total, unit), limit)) * unit;
    if (sizes.empty() || size != sizes.back()) sizes.push_back(size);
  }
  return sizes;
}

template <class Algorithm>
void offer_box(Search& search, ChannelPairs::Config box) {
  // Whole waves of workgroups.
  constexpr int kWaves[] = {1, 2, 3, 5};
  const Problem& problem = search.problem;
  const DeviceLimits& device = search.device;
  const PairsLayout single(problem, box);
  const int threads = single.wavefronts() * device.wavefront_size;
  if (threads > most_threads(problem) || single.bytes > device.shared_bytes) return;
  const Candidate candidate(search, single);
  for (box.slots = 1; box.slots <= 2; ++box.slots) {
    box.turns = kMostPairTurns;
    PairsLayout layout(problem, box);
    if (layout.bytes > device.shared_bytes) return;
    const int64_t wave = int64_t{device.processors} *
                         resident_workgroups(device, threads, most_threads(problem), layout.bytes);
    int last = 0;
    for (const int waves : kWaves) {
      const int64_t splits = larger(waves * wave / layout.channel_blocks(problem.geometry), 1);
      layout.box.turns = static_cast<int>(clamped(
          search.forced("turns").value_or(ceil_div(layout.boxes, splits)), 1, kMostPairTurns));
      if (std::exchange(last, layout.box.turns) != layout.box.turns)
        search.offer<Algorithm>(layout.box, candidate.seconds(layout));
    }
  }
}

template <class Algorithm>
void offer_boxes(Search& search) {
  constexpr int kMostAlong = 8;
  constexpr int kMostStrips = 32;
  // Tensor cores add with truncation. A strip has two columns of cells.
  static_assert(kMostPairTurns * kMostStrips * 2 * kStripCells <= kLongestGradientSum);
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  if (search.bar() <
      search.costs[kStartSeconds] + memory_seconds(search, search.tensor_bytes()) / 2)
    return;
  const auto results = [&](const Axis& axis) {
    return PairsLayout::lattice_results(problem, axis);
  };
  const int column_unit = problem.result == Role::kWeight ? kSquareSide : kStripColumns;
  const auto octets = sizes_for(search, "box_octets", ceil_div(geometry.groups, kOctet), 1,
                                PairsLayout::kMostOctets);
  const auto samples = sizes_for(search, "box_samples", geometry.batch, 1, kMostAlong);
  const auto slices = sizes_for(search, "box_slices", results(geometry.z), 1, kMostAlong);
  const auto rows = sizes_for(search, "box_rows", results(geometry.y), kStripRows, kMostAlong);
  const auto columns =
      sizes_for(search, "box_columns", results(geometry.x), column_unit, 2 * kMostAlong);
  const bool is_free = search.options.forced.choices.empty();
  for (const int across : columns) {
    for (const int down : rows) {
      for (const int deep : slices) {
        for (const int count : samples) {
          const int strips = count * deep * (down / kStripRows) * (across / kStripColumns);
          // Parts of several samples would only have more halo than more of one.
          const bool is_whole =
              across == columns.back() && down == rows.back() && deep == slices.back();
          const bool is_sparse =
              2 * strips <= kTaskStrips && !(is_whole && count == samples.back());
          if (strips > kMostStrips || (is_free && (is_sparse || (count > 1 && !is_whole))))
            continue;
          for (const int wide : octets)
            offer_box<Algorithm>(search, {wide, count, deep, down, across, 1, 1});
        }
      }
    }
  }
}

}  // namespace

bool ChannelPairs::supports(const Search& search) {
  constexpr int kMostTapsAlong = 32;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  for (const Axis& axis : {geometry.z, geometry.y, geometry.x}) {
    if (axis.stride > 1 || axis.kernel > kMostTapsAlong) return false;
  }
  return element_bytes(problem.dtype) == sizeof(uint16_t) && geometry.inputs == 1 &&
         geometry.outputs == 1 && problem.input.channels_last() && problem.output.channels_last() &&
         uses_matrix_cores(search, problem.dtype) && search.offsets_fit_32_bits() &&
         search.tensor_bytes() < kMaxExtent;
}

void ChannelPairs::offer(Search& search) { offer_boxes<ChannelPairs>(search); }

void VolumeChannelPairs::offer(Search& search) { offer_boxes<VolumeChannelPairs>(search); }

Needs ChannelPairs::needs(const Problem& problem, const DeviceLimits& /*device*/,
                          const Config& config) {
  if (problem.result != Role::kWeight) return {1};
  return {2, PairsLayout(problem, config).partial_sums(problem, nullptr).bytes(problem.dtype)};
}

}  // namespace convkit::gpu
