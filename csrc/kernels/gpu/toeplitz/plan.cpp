#include "gpu/shared/gemm_costs.h"
#include "gpu/toeplitz/moves.h"

namespace convkit::gpu {
namespace {

// Instructions of a wavefront.
const Cost kStartInstructions{"gpu.toeplitz.start_instructions", 170};
const Cost kFilterInstructions{"gpu.toeplitz.filter_instructions", 82};
const Cost kBoxInstructions{"gpu.toeplitz.box_instructions", 220};
const Cost kItemInstructions{"gpu.toeplitz.item_instructions", 52};
const Cost kMoveInstructions{"gpu.toeplitz.move_instructions", 6.6};
const Cost kTurnInstructions{"gpu.toeplitz.turn_instructions", 8.3};  // of one channel's packet
const Cost kTaskInstructions{"gpu.toeplitz.task_instructions", 120};
const Cost kCellInstructions{"gpu.toeplitz.cell_instructions", 130};  // to place a task's cells
// The time for each pixel of a channels-last move, as each has a cache line of its own.
const Cost kPixelInstructions{"gpu.toeplitz.pixel_instructions", 3.3};
const Cost kDilatedTapInstructions{"gpu.toeplitz.dilated_tap_instructions", 40};  // of a step
const Cost kPassInstructions{"gpu.toeplitz.pass_instructions", 110};
const Cost kRowInstructions{"gpu.toeplitz.row_instructions", 47};  // or their time, for products
const Cost kGradientPassInstructions{"gpu.toeplitz.gradient_pass_instructions", 190};
const Cost kGradientRowInstructions{"gpu.toeplitz.gradient_row_instructions", 34};
// Of the time of the filter's rows that miss the source.
const Cost kMissedRowShare{"gpu.toeplitz.missed_row_share", 0.3};
const Cost kDiagonalInstructions{"gpu.toeplitz.diagonal_instructions", 96};
// Of a workgroup that has a processor to itself.
const Cost kCyclesPerInstruction{"gpu.toeplitz.cycles_per_instruction", 2};
// So many of its wavefronts take a processor's share of the memory's speed.
const Cost kStreamingWavefronts{"gpu.toeplitz.streaming_wavefronts", 2};
const Cost kLoneShare{"gpu.toeplitz.lone_share", 0.15};
const Cost kLoadCycles{"gpu.toeplitz.load_cycles", 680};
// What a run of neighbouring bytes costs beyond them.
const Cost kRunBytes{"gpu.toeplitz.run_bytes", 13};
const Cost kPartSectorBytes{"gpu.toeplitz.part_sector_bytes", 42};
const Cost kAskewRunBytes{"gpu.toeplitz.askew_run_bytes", 40};  // of a part of a row
const Cost kScrapRunBytes{"gpu.toeplitz.scrap_run_bytes", 10};  // of a load shorter than a sector
const Cost kHaloShare{"gpu.toeplitz.halo_share", 0.3};  // of the time of bytes that are read once
const Cost kMemoryShare{"gpu.toeplitz.memory_share", 1.15};

// The share of the filter's taps that cells of `side` results must multiply, if all of a task's
// cells lie at the same place.
double useful_share(const BandAxis& axis, int side) {
  const double reach = axis.extent();
  const double met = product(axis.sources, axis.source_step) + product(side - 1, axis.result_step);
  const double results = product(axis.results, axis.result_step);
  const double overhang = smaller(larger(axis.offset - side / 2.0, 0.0), results);
  return clamped(smaller(met, reach - overhang * overhang / results) / reach, 1 / reach, 1.0);
}

class Candidate {
 public:
  Candidate(const Search& search, const ToeplitzLayout& layout)
      : search_(search),
        costs_(search.costs),
        geometry_(search.problem.geometry),
        layout_(layout),
        lanes_(search.device.wavefront_size),
        wavefronts_(layout.box.wavefronts) {
    const BoxMoves moves(search.problem, layout);
    const bool is_weight = search.problem.result == Role::kWeight;
    if (!is_weight) {
      const double rows =
          product(layout.result.channels, layout.sources, layout.z.taps, layout.y.taps);
      const int packets = layout.x.taps / kPacketPixels + 1;
      const double turns = std::ceil(rows * packets / lanes_);
      add_work(turns, costs_[kFilterInstructions]);
      alone_ += costs_[kLoadCycles] * std::floor(turns / wavefronts_);
    }
    add_work(wavefronts_, costs_[kStartInstructions]);
    start_instructions_ = std::exchange(instructions_, 0);
    start_alone_ = std::exchange(alone_, 0) + costs_[kLoadCycles];
    add_moves(moves.source, layout.source, layout.x.sources, layout.y.sources, true);
    add_moves(moves.result, layout.result, layout.x.results, layout.y.results, is_weight);
    if (is_weight) {
      add_gradients();
    } else {
      add_products();
    }
    add_work(wavefronts_, costs_[kBoxInstructions]);
  }

  double seconds(int turns) const {
    const auto boxes = static_cast<double>(layout_.boxes(geometry_));
    const auto group_boxes = static_cast<double>(ceil_div(geometry_.groups, layout_.box.groups));
    const double splits = std::ceil(boxes / turns);
    const int resident = layout_.resident(search_.device);
    const double tensors = search_.tensor_bytes();
    const double moved = group_boxes * boxes * moved_bytes_;
    const double partial =
        search_.problem.result == Role::kWeight && splits > 1
            ? product(splits, geometry_.filters(), geometry_.taps(), sizeof(float))
            : 0;
    const double bytes = tensors * costs_[kMemoryShare] + partial +
                         larger(moved - tensors, 0.0) * costs_[kHaloShare];
    const double streaming = bytes / (group_boxes * splits) / costs_[kMemoryBytesPerCycle] *
                             costs_[kStreamingWavefronts] / wavefronts_;
    const double busy = (start_instructions_ + turns * instructions_) / kSchedulers *
                        barrier_factor(costs_[kLoneShare], resident);
    return costs_[kLaunchSeconds] +
           overlapped(workgroup_seconds(search_, group_boxes * splits, resident, busy,
                                        start_alone_ + turns * alone_ + streaming),
                      memory_seconds(search_, bytes)) +
           (partial > 0 ? partial_sum_seconds(search_, static_cast<int64_t>(partial)) : 0);
  }

 private:
  // `count` turns of wavefronts.
  void add_work(double count, double instructions) {
    instructions_ += count * instructions;
    alone_ += std::ceil(count / wavefronts_) * instructions * costs_[kCyclesPerInstruction];
  }

  void add_items(const Moves& moves, const BoxLayout& box, bool loads) {
    const double turns = std::ceil(product(moves.items(box)) / lanes_);
    const double each = moves.by_channels ? kPacketPixels * costs_[kMoveInstructions] +
                                                moves.width * costs_[kTurnInstructions]
                                          : kPlanesPerMove * costs_[kMoveInstructions];
    add_work(turns, costs_[kItemInstructions] + each);
    if (moves.by_channels) {
      const int64_t channels = geometry_.groups * box.channels / layout_.box.groups;
      instructions_ += product(box.samples, box.slices, box.rows, box.packets, kPacketPixels,
                               scatter(channels * kPacketPixels + 1, search_.problem.dtype),
                               costs_[kPixelInstructions]);
    }
    const bool waits = moves.by_channels || moves.width == 1 || !search_.device.async_copies;
    if (loads) alone_ += costs_[kLoadCycles] * (waits ? std::ceil(turns / wavefronts_) : 1);
  }

  void add_moves(const Moves& moves, const BoxLayout& box, int columns, int rows, bool loads) {
    add_items(moves, box, loads);
    const int own_columns = smaller(box.packets * kPacketPixels, columns);
    double run = own_columns;
    if (moves.by_channels) {
      run = product(box.channels, layout_.box.groups >= geometry_.groups ? own_columns : 1);
    } else if (own_columns == columns) {
      run *= product(box.rows, box.rows == rows ? box.channels : 1);
    }
    run *= sizeof(uint16_t);
    const double bytes =
        product(box.channels, box.samples, box.slices, box.rows, own_columns, sizeof(uint16_t));
    const bool starts_askew = !moves.by_channels && own_columns < columns &&
                              columns * sizeof(uint16_t) % kSectorBytes != 0;
    const bool is_ragged = starts_askew || std::fmod(run, kSectorBytes) != 0;
    moved_bytes_ += bytes / run *
                    (larger(run, kSectorBytes) + costs_[kRunBytes] +
                     (is_ragged && !loads ? costs_[kPartSectorBytes] : 0) +
                     (starts_askew ? costs_[kAskewRunBytes] : 0) +
                     (loads && run < kSectorBytes ? costs_[kScrapRunBytes] : 0));
  }

  // Of a task.
  double steps() const {
    const int blocks = smaller(ceil_div(kTaskCells, layout_.box.samples), layout_.box.blocks);
    const int met =
        layout_.end_packet - layout_.first_packet + (blocks - 1) * layout_.x.result_step;
    return ceil_div(smaller(layout_.window, met), kStepPackets);
  }
  double filter_rows() const {
    const Toeplitz::Config& box = layout_.box;
    const int strips = smaller(ceil_div(kTaskCells, box.samples * box.blocks), box.strips);
    return layout_.y.taps * useful_share(layout_.y, strips * layout_.strip_rows());
  }
  // Only a weight gradient skips the slices of the filter that miss the source.
  double slice_share() const {
    const Toeplitz::Config& box = layout_.box;
    const int slices = ceil_div(kTaskCells, box.samples * box.blocks * box.strips);
    return useful_share(layout_.z, smaller(slices, box.slices));
  }

  void add_products() {
    add_work(larger(layout_.classes() * layout_.tasks, wavefronts_), costs_[kCellInstructions]);
    const double phases = layout_.y.source_step;
    const double slices = product(layout_.sources, layout_.z.taps) / layout_.z.source_step;
    add_work(product(layout_.result.channels, layout_.classes(), layout_.tasks),
             costs_[kTaskInstructions] +
                 (layout_.x.tap_step > 1 ? steps() * costs_[kDilatedTapInstructions] : 0) +
                 steps() * slices *
                     (layout_.row_phases() * costs_[kPassInstructions] +
                      filter_rows() * costs_[kRowInstructions]) /
                     phases);
  }

  void add_gradients() {
    const double passes = layout_.row_phases() * layout_.row_chunks();
    const double rows = layout_.y.taps / passes;
    const double tasks = product(ceil_div(layout_.tasks, layout_.shares), layout_.y.result_period);
    const double met = filter_rows() / layout_.y.taps;
    const double diagonals = std::ceil(rows / kReducedRows) *
                             ceil_div(smaller(layout_.x.taps, kBlockSideTaps), kPacketPixels);
    add_work(product(layout_.gradient_units(), layout_.shares),
             steps() * tasks * slice_share() * (met + (1 - met) * costs_[kMissedRowShare]) *
                     (costs_[kGradientPassInstructions] + rows * costs_[kGradientRowInstructions]) +
                 ceil_div(layout_.window, kStepPackets) * (1 + diagonals) *
                     costs_[kDiagonalInstructions]);
  }

  static constexpr int kBlockSideTaps = (kStepPackets + 1) * kPacketPixels;  // that a step can meet

  const Search& search_;
  const CostTable& costs_;
  const Geometry& geometry_;
  const ToeplitzLayout& layout_;
  int lanes_;
  int wavefronts_;
  double start_instructions_ = 0;
  double start_alone_ = 0;
  // Of one box.
  double instructions_ = 0;
  double alone_ = 0;  // cycles
  double moved_bytes_ = 0;
};

// Calls visit(size) for the even pieces of `total` of up to `most`, about doubling, while it
// returns true.
template <class Visit>
bool for_pieces(const Search& search, const char* choice, int total, int least, int most,
                const Visit& visit) {
  if (const auto forced = search.forced(choice))
    return *forced > 0 && *forced <= most && visit(static_cast<int>(*forced));
  int last = 0;
  for (int limit = least; limit <= most && last < total; limit *= 2) {
    const auto size = static_cast<int>(even_piece(total, limit));
    if (size != last && !visit(size)) break;
    last = size;
  }
  return last > 0;
}

// The same for powers of two.
template <class Visit>
bool for_powers(const Search& search, const char* choice, int64_t total, int least, int most,
                const Visit& visit) {
  int whole = 1;
  while (whole < smaller(total, most)) whole *= 2;
  return for_pieces(search, choice, whole, least, most, visit);
}

// Wider moves need a lead that they divide; each may make the windows longer.
std::vector<int> leads_of(const Search& search, const Bands& bands) {
  const int least = bands.least_lead();
  const auto aligned = [&](int width) { return least + (-least & (width - 1)); };
  const auto steps = [&](int lead) { return ceil_div(bands.window_packets(lead), kStepPackets); };
  const int widest = Moves::of(search.problem.source(), 1, bands.x.sources, 0, {}).width;
  int width = widest;
  while (width > 1 && steps(aligned(width)) > steps(least)) width /= 2;
  std::vector<int> leads{aligned(width)};
  // A narrow image in whole packets takes the least room and the fewest steps.
  constexpr int kNarrowPackets = 4;
  const bool is_narrow = bands.x.sources <= kNarrowPackets * kPacketPixels;
  const int other = aligned(is_narrow ? kPacketPixels : widest);
  if (other != leads.front()) leads.push_back(other);
  return leads;
}

template <class Algorithm>
void offer_boxes(Search& search) {
  constexpr int kMostGroups = 32;
  constexpr int kMostSamples = 64;
  constexpr int kMostAlong = 16;  // slices, strips or blocks
  constexpr int kMostBlocks = 256;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const DeviceLimits& device = search.device;
  if (search.bar() < search.costs[kLaunchSeconds] + memory_seconds(search, search.tensor_bytes()))
    return;
  const Bands bands(problem);
  const int most_wavefronts = kToeplitzThreads / device.wavefront_size;
  const int slices = ceil_div(bands.z.results, bands.z.source_step);
  const int strips = ceil_div(bands.y.results, bands.strip_rows());
  const int blocks = ceil_div(bands.x.results, bands.block_columns());
  const int64_t all_cells = geometry.batch * slices * strips * blocks;
  const double filter_bytes = product(bands.sources, bands.targets, geometry.taps(), sizeof(float));

  // False if the box is too large.
  const auto offer = [&](Toeplitz::Config box) {
    const double least_bytes =
        box.groups *
        (filter_bytes / 2 + product(box.samples, bands.sources, kVectorBytes,
                                    bands.z.most_read_by(box.slices),
                                    bands.y.most_read_by(box.strips * kCellRows), box.blocks));
    if (least_bytes > device.shared_bytes) return false;
    for (const int wavefronts : {most_wavefronts / 2, most_wavefronts}) {
      // Each channel's bias has a thread.
      if (box.groups * bands.targets > wavefronts * device.wavefront_size) continue;
      box.wavefronts = wavefronts;
      const ToeplitzLayout layout(problem, bands, box);
      if (layout.bytes > device.shared_bytes) return wavefronts == most_wavefronts;
      const bool is_sparse = 2 * layout.cells() <= smaller(all_cells, kTaskCells);
      if (is_sparse && 2 * layout.bytes <= device.shared_bytes &&
          search.options.forced.choices.empty())
        return true;
      const Candidate candidate(search, layout);
      // With more, neighbouring boxes of a volume run too far apart to share margins in the cache.
      constexpr int kMostVolumeTurns = 8;
      const bool shares_margins = geometry.is_volume() && search.problem.result != Role::kWeight;
      for_pieces(search, "turns", static_cast<int>(layout.boxes(geometry)), 1,
                 shares_margins ? kMostVolumeTurns : kMostTurns, [&](int turns) {
                   box.turns = turns;
                   search.offer<Algorithm>(box, candidate.seconds(turns));
                   return true;
                 });
    }
    return true;
  };

  const bool by_channels = problem.source().channels_last() || problem.target().channels_last();
  const int least_groups =
      by_channels ? larger(kPacketPixels / bands.sources / bands.targets, 1) : 1;
  for (const int lead : leads_of(search, bands)) {
    for_powers(search, "box_groups", geometry.groups, least_groups, kMostGroups, [&](int groups) {
      return for_pieces(
          search, "box_blocks", blocks, by_channels ? 2 : kPacketPixels, kMostBlocks,
          [&](int across) {
            return for_pieces(search, "box_strips", strips, 1, kMostAlong, [&](int down) {
              return for_pieces(search, "box_slices", slices, 1, kMostAlong, [&](int deep) {
                // Parts of several samples would only have more halo than more of one.
                const bool is_whole = down == strips && deep == slices;
                return for_powers(search, "box_samples", is_whole ? geometry.batch : 1, 1,
                                  kMostSamples, [&](int samples) {
                                    return offer({groups, samples, deep, down, across, lead, 1, 1});
                                  });
              });
            });
          });
    });
  }
}

}  // namespace

bool Toeplitz::supports(const Search& search) {
  // Beyond these, a box has too many classes of cells, or its bands are nearly all zeros.
  constexpr int kMostFilters = 8;  // of a group
  constexpr int kMostStride = 4;
  constexpr int kMostDilation = 32;
  constexpr int kMostReach = 1 << 10;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  for (const Axis& axis : {geometry.z, geometry.y, geometry.x}) {
    if (axis.stride > kMostStride || axis.dilation > kMostDilation || axis.reach() > kMostReach)
      return false;
  }
  return search.has_coverage && element_bytes(problem.dtype) == sizeof(uint16_t) &&
         geometry.inputs * geometry.outputs <= kMostFilters &&
         uses_matrix_cores(search, problem.dtype) && search.offsets_fit_32_bits() &&
         search.tensor_bytes() < kMaxExtent;
}

void Toeplitz::offer(Search& search) { offer_boxes<Toeplitz>(search); }

void VolumeToeplitz::offer(Search& search) { offer_boxes<VolumeToeplitz>(search); }

Needs Toeplitz::needs(const Problem& problem, const DeviceLimits& /*device*/,
                      const Config& config) {
  if (problem.result != Role::kWeight) return {1};
  const ToeplitzLayout layout(problem, Bands(problem), config);
  const int64_t splits = layout.splits(problem.geometry);
  if (splits == 1) return {1};
  return {2, PartialSums::of_all_taps(nullptr, with_stacked_slices(problem).geometry, splits)
                 .bytes(problem.dtype)};
}

}  // namespace convkit::gpu
