#include <utility>

#include "gpu/line_bands/layout.h"
#include "gpu/shared/gemm_costs.h"

namespace convkit::gpu {
namespace {

// Instructions of a wavefront, or their time where shared memory takes longer.
const Cost kStartInstructions{"gpu.line_bands.start_instructions", 250};
const Cost kBandInstructions{"gpu.line_bands.band_instructions", 110};         // for each step
const Cost kDiagonalInstructions{"gpu.line_bands.diagonal_instructions", 40};  // likewise
const Cost kSegmentInstructions{"gpu.line_bands.segment_instructions", 170};
const Cost kMoveInstructions{"gpu.line_bands.move_instructions", 30};
const Cost kStepInstructions{"gpu.line_bands.step_instructions", 22};
// Of a step, for each sample of a stride beyond two: its rows meet in the banks.
const Cost kStridedStepShare{"gpu.line_bands.strided_step_share", 0.3};
const Cost kRaggedEndInstructions{"gpu.line_bands.ragged_end_instructions", 100};  // of a line
const Cost kCyclesPerInstruction{"gpu.line_bands.cycles_per_instruction", 5};
const Cost kFirstSegmentShare{"gpu.line_bands.first_segment_share", 1};  // that nothing hides
const Cost kLoadCycles{"gpu.line_bands.load_cycles", 1500};
const Cost kMemoryShare{"gpu.line_bands.memory_share", 0.9};
const Cost kStartSeconds{"gpu.line_bands.start_seconds", 4e-6};

int resident(const Search& search, const BandLayout& layout) {
  return resident_workgroups(search.device, kBandThreads,
                             kBandThreads * band_workgroups(search.problem.result == Role::kWeight),
                             layout.workgroup_bytes(search.device.wavefront_size));
}

double seconds(const Search& search, const BandLayout& layout) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const bool is_weight = problem.result == Role::kWeight;
  const int lanes = search.device.wavefront_size;
  const double tasks =
      product(ceil_div(layout.axis.results, kTaskResults)) / product(layout.segments);
  const int packets = layout.task_packets + kTaskResults / kPacketPixels;
  const double moves = (tasks * packets + product(layout.steps, kBandSide / kPacketPixels)) / lanes;
  const Axis& x = problem.geometry.x;
  const int64_t further = problem.transposed() ? 0 : larger(x.stride - 2, 0);
  const bool is_ragged = (x.input | x.output) % kPacketPixels != 0;
  const double each = costs[kSegmentInstructions] + moves * costs[kMoveInstructions] +
                      tasks * layout.steps * costs[kStepInstructions] *
                          (1 + product(further, costs[kStridedStepShare])) +
                      (is_ragged ? costs[kRaggedEndInstructions] / product(layout.segments) : 0);
  const double once = costs[kStartInstructions] +
                      layout.steps * costs[is_weight ? kDiagonalInstructions : kBandInstructions];
  const double alone = (once + each * costs[kFirstSegmentShare]) * costs[kCyclesPerInstruction] +
                       costs[kLoadCycles] +
                       layout.turns * overlapped(each * costs[kCyclesPerInstruction],
                                                 costs[kLoadCycles] / (kBandSlots - 1));
  const double busy = (once + layout.turns * each) * kBandThreads / lanes / kSchedulers;
  const int64_t partial =
      is_weight ? layout.partial_sums(problem, nullptr).bytes(problem.dtype) : 0;
  return costs[kStartSeconds] +
         overlapped(workgroup_seconds(search, product(layout.workgroups(problem.geometry, lanes)),
                                      resident(search, layout), busy, alone),
                    memory_seconds(search, search.tensor_bytes() * costs[kMemoryShare])) +
         (is_weight ? partial_sum_seconds(search, partial) : 0);
}

}  // namespace

bool LineBands::supports(const Search& search) {
  // A row's sources must start a whole packet after those of the row before.
  constexpr int kMostUpsampling = kBandSide / kPacketPixels;
  constexpr int kMostStride = 4;
  const Problem& problem = search.problem;
  const Axis& x = problem.geometry.x;
  const auto is_dense = [](const Strided& tensor) {
    return tensor.column == 1 && tensor.outer % kPacketPixels == 0;
  };
  return element_bytes(problem.dtype) == sizeof(uint16_t) && problem.geometry.y.is_absent() &&
         problem.sources() == 1 && is_dense(problem.input) && is_dense(problem.output) &&
         x.stride <= (problem.transposed() ? kMostUpsampling : kMostStride) &&
         x.reach() <= kMostBandSteps * kBandSide && uses_matrix_cores(search, problem.dtype) &&
         search.offsets_fit_32_bits() && search.tensor_bytes() < kMaxExtent;
}

void LineBands::offer(Search& search) {
  constexpr int kMostTasks = 4;
  // Tensor cores add with truncation.
  constexpr int kMostTurns = kLongestGradientSum / (kMostTasks * kBandSide);
  constexpr int kWaves[] = {1, 2, 4, 8, 16};
  const Problem problem = search.problem.without_data();
  const Geometry& geometry = problem.geometry;
  const int lanes = search.device.wavefront_size;
  for (int tasks = 1; tasks <= kMostTasks; ++tasks) {
    BandLayout layout(problem, {tasks, 0});
    const int most_steps =
        problem.result == Role::kWeight ? kMostBandGradientSteps : kMostBandSteps;
    if (layout.steps > most_steps || layout.workgroup_bytes(lanes) > search.device.shared_bytes)
      return;
    const int64_t wave =
        int64_t{search.device.processors} * resident(search, layout) * kBandThreads / lanes;
    for (const int waves : kWaves) {
      const int64_t splits = larger(waves * wave / geometry.filters(), 1);
      const auto turns = static_cast<int>(clamped(
          search.forced("turns").value_or(ceil_div(geometry.batch * layout.segments, splits)), 1,
          kMostTurns));
      if (std::exchange(layout.turns, turns) != turns)
        search.offer<LineBands>({tasks, turns}, seconds(search, layout));
    }
  }
}

Needs LineBands::needs(const Problem& problem, const DeviceLimits& /*device*/,
                       const Config& config) {
  if (problem.result != Role::kWeight) return {1};
  return {2, BandLayout(problem, config).partial_sums(problem, nullptr).bytes(problem.dtype)};
}

}  // namespace convkit::gpu
