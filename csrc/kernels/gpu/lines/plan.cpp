#include "core/running_sum.h"
#include "gpu/lines/algorithm.h"
#include "gpu/lines/layout.h"
#include "gpu/shared/costs.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

constexpr int kSmallestTeam = 2;
constexpr int64_t kWidestStep = 64;
// The bound of 16-bit results allows longer plain sums.
constexpr int64_t kMostTaps = 1024;

const Cost kIssueEfficiency{"gpu.lines.issue_efficiency", 0.75};
// Of a thread.
const Cost kSetupInstructions{"gpu.lines.setup_instructions", 220};
const Cost kTurnInstructions{"gpu.lines.turn_instructions", 60};  // for each sample of a result
const Cost kSegmentInstructions{"gpu.lines.segment_instructions", 120};  // of a weight gradient
// For each sample that it moves, along a dense line and otherwise.
const Cost kDenseMoveInstructions{"gpu.lines.dense_move_instructions", 7};
const Cost kMoveInstructions{"gpu.lines.move_instructions", 11};
// For each value that it reads from shared memory, at a constant step and otherwise.
const Cost kDenseReadInstructions{"gpu.lines.dense_read_instructions", 1.5};
const Cost kReadInstructions{"gpu.lines.read_instructions", 4};
const Cost kStridedWeightFactor{"gpu.lines.strided_weight_factor", 1.3};  // for bank conflicts
// Of its reads, where each chunk of taps has one thread: neighbouring chunks meet in a bank.
const Cost kLoneWorkerFactor{"gpu.lines.lone_worker_factor", 2};
const Cost kTapInstructions{"gpu.lines.tap_instructions", 40};  // to stage one
// Of a wavefront's access, for each sector that it touches.
const Cost kSectorCycles{"gpu.lines.sector_cycles", 0.5};
// Of the tensors' time, for each further access that a sector takes.
const Cost kShortReadShare{"gpu.lines.short_read_share", 0.2};
const Cost kShortWriteShare{"gpu.lines.short_write_share", 0.6};
const Cost kLoneSetupShare{"gpu.lines.lone_setup_share",
                           2};            // of its time, in which nothing else runs
const Cost kWaits{"gpu.lines.waits", 2};  // for memory, in each segment

class Estimate {
 public:
  Estimate(const Search& search, const Problem& problem, const LineLayout& layout)
      : search_(search), costs_(search.costs), problem_(problem), layout_(layout) {}

  double results_seconds(int64_t splits) const {
    const Geometry& geometry = problem_.geometry;
    const int rows = layout_.upsamples ? 1 : layout_.tap_rows;
    const int passes =
        layout_.row_taps / kTapsAtOnce + __builtin_popcount(layout_.row_taps % kTapsAtOnce);
    const double once = costs_[kSetupInstructions] +
                        product(ceil_div(layout_.taps, layout_.team), costs_[kTapInstructions]);
    const double each =
        costs_[kTurnInstructions] +
        product(rows, product(layout_.row_taps, kLineResults) +
                          product(passes * kLineResults + layout_.row_taps, read_instructions()));
    const double turns = product(ceil_div(geometry.batch, splits));
    const double busy = cycles(once) + turns * (cycles(each) + moving_cycles());
    const double lines = product(splits, geometry.filters(), geometry.y.input);
    return with_memory(workgroup_seconds(
        search_, std::ceil(lines / layout_.lines) * product(layout_.segments),
        resident(kLineWorkgroups), busy,
        cycles(once) * costs_[kLoneSetupShare] + busy + turns * waiting_cycles()));
  }

  double weight_seconds(int64_t splits) const {
    const int workers = layout_.team / layout_.chunks();
    const double block = product(kLineResults, kTapsAtOnce) +
                         product(2 * kLineResults + 2 * kTapsAtOnce, read_instructions(),
                                 problem_.geometry.x.stride > 1 ? costs_[kStridedWeightFactor] : 1,
                                 1 + costs_[kLoneWorkerFactor] / workers);
    const double segments = product(ceil_div(filter_segments(problem_, layout_), splits));
    const double busy =
        cycles(costs_[kSetupInstructions]) +
        segments * (moving_cycles() + cycles(costs_[kSegmentInstructions] +
                                             product(ceil_div(layout_.blocks, workers), block)));
    const double final_sums =
        product(ceil_div(layout_.taps, layout_.team), workers, costs_[kReadInstructions]);
    return with_memory(workgroup_seconds(
        search_, product(ceil_div(problem_.geometry.filters(), layout_.lines), splits),
        resident(kLineWeightWorkgroups), busy, busy + segments * waiting_cycles() + final_sums));
  }

  int resident(int by_registers) const {
    return resident_workgroups(search_.device, kLineThreads, kLineThreads * by_registers,
                               layout_.shared_bytes());
  }

 private:
  double cycles(double instructions) const {
    return instructions * kLineThreads / (kLanesPerCycle * costs_[kIssueEfficiency]);
  }

  double read_instructions() const {
    return costs_[layout_.source_step == 1 ? kDenseReadInstructions : kReadInstructions];
  }

  // The bytes of `tensor` that lie together under one access of a team or of a workgroup's lines.
  double run_bytes(const Strided& tensor) const {
    const int64_t neighbours = tensor.channel == 1                ? problem_.geometry.groups
                               : problem_.result == Role::kWeight ? 1
                                                                  : problem_.geometry.y.input;
    const int64_t run = lies_across(tensor)  ? smaller(neighbours, layout_.lines)
                        : tensor.column == 1 ? layout_.team
                                             : 1;
    return product(smaller(run * element_bytes(problem_.dtype), kSectorBytes));
  }

  double moving_cycles(const Strided& tensor, int count) const {
    const bool is_dense = tensor.column == 1 && layout_.team >= kBanks;
    const double sectors =
        product(layout_.lines, count, element_bytes(problem_.dtype)) / run_bytes(tensor);
    return cycles(product(larger(ceil_div(count, layout_.team), kLineResults),
                          costs_[is_dense ? kDenseMoveInstructions : kMoveInstructions])) +
           sectors * costs_[kSectorCycles];
  }

  double moving_cycles() const {
    return moving_cycles(problem_.source(), layout_.span) +
           moving_cycles(problem_.target(), layout_.segment);
  }

  double waiting_cycles() const { return costs_[kWaits] * costs_[kMemoryLatencyCycles]; }

  double with_memory(double seconds) const {
    const auto waste = [&](const Strided& tensor) { return kSectorBytes / run_bytes(tensor) - 1; };
    const double passes =
        1 + waste(problem_.source()) * costs_[kShortReadShare] +
        waste(problem_.target()) *
            costs_[problem_.result == Role::kWeight ? kShortReadShare : kShortWriteShare];
    return costs_[kShortLaunchSeconds] +
           overlapped(seconds, memory_seconds(search_, search_.tensor_bytes() * passes));
  }

  const Search& search_;
  const CostTable& costs_;
  const Problem& problem_;
  const LineLayout& layout_;
};

int64_t partial_sum_bytes(const Problem& problem, int64_t splits) {
  return PartialSums::of_all_taps(nullptr, problem.geometry, splits).bytes(problem.dtype);
}

void offer_results(Search& search, const Problem& problem, const LineLayout& layout) {
  constexpr int kMostTurns = 8;
  const int64_t batch = problem.geometry.batch;
  const Estimate estimate(search, problem, layout);
  int64_t last = 0;
  for (int turns = 1; turns <= kMostTurns; turns *= 2) {
    const int64_t splits = ceil_div(batch, turns);
    if (std::exchange(last, splits) != splits)
      search.offer<DirectLines>({layout.team, splits}, estimate.results_seconds(splits));
  }
}

void offer_weight(Search& search, const Problem& problem, const LineLayout& layout) {
  constexpr int kMostWaves = 4;
  if (layout.chunks() > layout.team) return;
  const Estimate estimate(search, problem, layout);
  const int64_t segments = filter_segments(problem, layout);
  const int64_t bundles = ceil_div(problem.geometry.filters(), layout.lines);
  const int64_t wave = int64_t{search.device.processors} * estimate.resident(kLineWeightWorkgroups);
  int64_t last = 0;
  for (int waves = 0; waves <= kMostWaves; ++waves) {
    const int64_t splits =
        ceil_div(segments, ceil_div(segments, larger(waves * wave / bundles, 1)));
    if (std::exchange(last, splits) == splits) continue;
    search.offer<DirectLines>({layout.team, splits},
                              estimate.weight_seconds(splits) +
                                  partial_sum_seconds(search, partial_sum_bytes(problem, splits)));
  }
}

}  // namespace

bool DirectLines::supports(const Search& search) {
  const Problem problem = along_rows(search.problem);
  const Geometry& geometry = problem.geometry;
  const Axis& x = geometry.x;
  const bool sums_taps = problem.result != Role::kWeight && problem.dtype == DType::kFloat32;
  // A team's step in bytes, and the count of lines and of their segments, must fit 32 bits.
  const double longest_step =
      product(kLineThreads, larger(problem.input.column, problem.output.column), sizeof(float));
  const double segments = product(geometry.batch, geometry.filters(), geometry.y.input,
                                  larger(x.input, x.output) / kLineResults + 2);
  return geometry.y.is_pointwise() && problem.sources() == 1 && problem.dtype != DType::kFloat64 &&
         smaller(x.stride, x.dilation) == 1 && x.stride * x.dilation <= kWidestStep &&
         x.padding >= 0 && x.kernel <= (sums_taps ? kLongestPlainSum : kMostTaps) &&
         search.fits_32_bits() && larger(longest_step, segments) < product(kMaxExtent) / 2;
}

void DirectLines::offer(Search& search) {
  const Problem problem = along_rows(search.problem);
  for (int team = kSmallestTeam; team <= kLineThreads; team *= 2) {
    if (team < LineLayout::phases_of(problem)) continue;
    const LineLayout layout(problem, team);
    if (layout.shared_bytes() > search.device.shared_bytes) continue;
    if (problem.result == Role::kWeight) {
      offer_weight(search, problem, layout);
    } else {
      offer_results(search, problem, layout);
    }
  }
}

Needs DirectLines::needs(const Problem& problem, const DeviceLimits& /*device*/,
                         const Config& config) {
  if (problem.result != Role::kWeight) return {1};
  return {2, partial_sum_bytes(problem, config.splits)};
}

}  // namespace convkit::gpu
