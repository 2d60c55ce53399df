#include <utility>

#include "core/running_sum.h"
#include "gpu/decimation/layout.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

// Of a thread.
const Cost kSetupInstructions{"gpu.decimation.setup_instructions", 250};
const Cost kSharedSumInstructions{"gpu.decimation.shared_sum_instructions", 4};
const Cost kLoadInstructions{"gpu.decimation.load_instructions", 6};
const Cost kProductInstructions{"gpu.decimation.product_instructions", 1.8};
// For each further cache line that a wavefront's load touches.
const Cost kLineInstructions{"gpu.decimation.line_instructions", 3};
const Cost kTurnCycles{"gpu.decimation.turn_cycles", 1100};  // of a thread by itself
const Cost kMemoryShare{"gpu.decimation.memory_share", 0.95};
const Cost kRereadShare{"gpu.decimation.reread_share", 0.2};
const Cost kLateReadings{"gpu.decimation.late_readings", 1};
const Cost kLateChannelReadings{"gpu.decimation.late_channel_readings", 3};
// For each further turn in which the lanes read other pixels of the same cells.
const Cost kShortRunReadings{"gpu.decimation.short_run_readings", 0.5};
const Cost kStartSeconds{"gpu.decimation.start_seconds", 7e-6};

// For a wavefront whose lanes read `run` neighbouring pixels of each cell.
double load_instructions(const Search& search, const ChannelLanes& channels, int run) {
  const Problem& problem = search.problem;
  const double apart = larger(product(problem.geometry.x.stride) / run, 1.0) *
                       product(problem.input.column) / channels.lanes;
  const double lines =
      search.device.wavefront_size *
      smaller(scatter(static_cast<int64_t>(apart), problem.dtype), 1.0 / channels.lanes);
  return search.costs[kLoadInstructions] + lines * search.costs[kLineInstructions];
}

// For threads that take `turns` turns of `each` instructions.
double kernel_seconds(const Search& search, int width, int64_t workgroups, double turns,
                      double each, double shared_sums, double readings) {
  const CostTable& costs = search.costs;
  const double instructions =
      costs[kSetupInstructions] + shared_sums * costs[kSharedSumInstructions] + turns * each;
  const double busy = instructions * kDecimationThreads / kLanesPerCycle;
  const double share = costs[kMemoryShare] + (readings - 1) * costs[kRereadShare];
  return costs[kStartSeconds] +
         overlapped(workgroup_seconds(search, product(workgroups), decimation_workgroups(width),
                                      busy, busy + (turns + 1) * costs[kTurnCycles]),
                    memory_seconds(search, search.tensor_bytes() * share));
}

}  // namespace

bool is_decimation(const Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  // The bytes between a thread's rows are counted in 32 bits.
  int64_t widest = PackedTaps(problem).row;
  for (const Strided& tensor : {problem.input, problem.weight, problem.output})
    widest = larger(widest, larger(tensor.row, tensor.column));
  const double step = product(geometry.y.stride, widest);
  return geometry.inputs == 1 && geometry.outputs == 1 && geometry.x.stride > 1 &&
         geometry.y.reach() == geometry.y.kernel && geometry.x.reach() == geometry.x.kernel &&
         problem.dtype != DType::kFloat64 && search.offsets_fit_32_bits() &&
         search.tensor_bytes() < kMaxExtent && step * sizeof(float) < kMaxExtent;
}

bool Decimation::supports(const Search& search) {
  return search.problem.result == Role::kOutput && is_decimation(search);
}

void Decimation::offer(Search& search) {
  const Problem problem = search.problem.without_data();
  const Axis& y = problem.geometry.y;
  const Axis& x = problem.geometry.x;
  const ChannelLanes channels(problem);
  const int64_t pairs = ceil_div(y.kernel, kTapPair * y.stride);
  // Few results need many sharers to fill the device. Those take lanes from the channels, down to
  // a memory sector.
  const int fewest_lanes =
      smaller(channels.lanes, kSectorBytes / (channels.width * element_bytes(problem.dtype)));
  const int64_t most =
      smaller(smaller(x.kernel, kLongestPlainSum), kDecimationThreads / fewest_lanes);
  int last = 0;
  for (int64_t limit = 1; limit < 2 * most; limit *= 2) {
    const auto sharers = static_cast<int>(even_piece(x.kernel, smaller(limit, most)));
    const int64_t columns = ceil_div(x.kernel, sharers);
    const bool is_too_long =
        problem.dtype == DType::kFloat32 && columns * y.kernel > kLongestPlainSum * kPartsPerFold;
    if (std::exchange(last, sharers) == sharers || is_too_long) continue;
    const DecimationGrid grid(problem, {sharers});
    const double each =
        (kDecimationRows + 1 + kTapPair) * load_instructions(search, grid, sharers) +
        product(kDecimationRows, kTapPair, channels.width, search.costs[kProductInstructions]);
    // A value that two windows share is read by the second only in a later turn.
    const double late =
        columns > 1 && x.kernel > x.stride
            ? search.costs[problem.input.channels_last() ? kLateChannelReadings : kLateReadings]
            : 0;
    const double short_runs = product(ceil_div(smaller(x.stride, x.kernel), sharers) - 1,
                                      search.costs[kShortRunReadings]);
    search.offer<Decimation>(
        {sharers}, kernel_seconds(search, channels.width, grid.workgroups,
                                  product(columns, smaller(y.stride, y.kernel), pairs), each,
                                  product(larger(kDecimationRows, sharers), channels.width),
                                  product(pairs, 1 + late + short_runs)));
  }
}

Needs Decimation::needs(const Problem& problem, const DeviceLimits& /*device*/,
                        const Config& /*config*/) {
  return {2, PackedTaps(problem).bytes};
}

bool DecimationWeight::supports(const Search& search) {
  return search.problem.result == Role::kWeight && is_decimation(search);
}

void DecimationWeight::offer(Search& search) {
  constexpr int kWaves[] = {1, 2, 4, 8};
  const Problem problem = search.problem.without_data();
  const PhaseGrid grid(problem);
  const int rows = gradient_rows(grid.width);
  const double each =
      rows * load_instructions(search, grid, grid.phases) +
      product(kTapPair, rows + 1, search.costs[kLoadInstructions]) +
      product(rows, kTapPair, kTapPair, grid.width, search.costs[kProductInstructions]);
  const int64_t wave = int64_t{search.device.processors} * decimation_workgroups(grid.width);
  int64_t last = 0;
  for (const int waves : kWaves) {
    const int64_t wanted =
        smaller(waves * wave / grid.workgroups(1), ceil_div(grid.places, grid.sharers));
    const int64_t splits = clamped(search.forced("splits").value_or(wanted), 1, grid.places);
    if (std::exchange(last, splits) == splits) continue;
    const int64_t bytes = needs(problem, search.device, {splits}).workspace_bytes;
    search.offer<DecimationWeight>(
        {splits},
        kernel_seconds(search, grid.width, grid.workgroups(splits),
                       product(ceil_div(ceil_div(grid.places, splits), grid.sharers)), each,
                       product(kTapPair, kTapPair, grid.width, 1 + std::log2(grid.sharers)),
                       product(grid.pairs_across, grid.pairs_down)) +
            memory_seconds(search, product(2, bytes)));
  }
}

Needs DecimationWeight::needs(const Problem& problem, const DeviceLimits& /*device*/,
                              const Config& config) {
  return {2,
          PartialSums::of_all_taps(nullptr, problem.geometry, config.splits).bytes(problem.dtype)};
}

}  // namespace convkit::gpu
