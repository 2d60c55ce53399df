#include <utility>

#include "gpu/shared/costs.h"
#include "gpu/upsampling/algorithm.h"

namespace convkit::gpu {
namespace {

// Of a thread.
const Cost kSetupInstructions{"gpu.upsampling.setup_instructions", 600};
const Cost kRowInstructions{"gpu.upsampling.row_instructions", 65};
// Further ones, with more than two terms.
const Cost kLongSetupInstructions{"gpu.upsampling.long_setup_instructions", 900};
const Cost kLongRowInstructions{"gpu.upsampling.long_row_instructions", 110};
// For a row whose loads need a cache line in each lane.
const Cost kScatteredInstructions{"gpu.upsampling.scattered_instructions", 400};
// For each tap of a thread in channels_last, where each lane's lie in a cache line of their own.
const Cost kScatteredTapInstructions{"gpu.upsampling.scattered_tap_instructions", 100};
// For a row whose results are stored one by one.
const Cost kRaggedInstructions{"gpu.upsampling.ragged_instructions", 70};
const Cost kRowCycles{"gpu.upsampling.row_cycles", 300};  // of a thread by itself
const Cost kMemoryShare{"gpu.upsampling.memory_share", 0.9};
// Further, for each such row of a thread: the cache must hold their scraps of sectors.
const Cost kRaggedRowShare{"gpu.upsampling.ragged_row_share", 0.03};
// Likewise for each row of 16-bit sources, which the cache must hold from the thread's start.
const Cost kAskedRowShare{"gpu.upsampling.asked_row_share", 0.003};
const Cost kStartSeconds{"gpu.upsampling.start_seconds", 4e-6};

bool has_vectors(const Problem& problem) {
  const Strided& to = problem.target();
  if (!to.channels_last()) return to.column == 1 && problem.geometry.x.stride > 1;
  return problem.source().channel == 1 && problem.targets() == 1 &&
         (to.outer | to.row | to.column | problem.geometry.groups) % kUpsamplingWidth == 0;
}

}  // namespace

bool Upsampling::supports(const Search& search) {
  const Problem& problem = search.problem;
  for (const Axis& axis : {problem.geometry.y, problem.geometry.x}) {
    if (axis.reach() != axis.kernel || axis.padding < 0) return false;
  }
  return problem.transposed() && problem.sources() == 1 && problem.dtype != DType::kFloat64 &&
         has_terms(problem.geometry, kMostTerms) && has_vectors(problem) &&
         search.offsets_fit_32_bits();
}

void Upsampling::offer(Search& search) {
  constexpr int kMostRows = 128;
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Axis& y = problem.geometry.y;
  const double scattered =
      problem.target().channels_last() ? 0 : scatter(problem.source().column, problem.dtype);
  const bool is_long = !has_terms(problem.geometry, kFewTerms);
  const bool is_ragged = !problem.target().channels_last() && !has_whole_row_vectors(problem);
  const double row = costs[kRowInstructions] + scattered * costs[kScatteredInstructions] +
                     (is_ragged ? costs[kRaggedInstructions] : 0) +
                     (is_long ? costs[kLongRowInstructions] : 0);
  const int terms = is_long ? kMostTerms : kFewTerms;
  const int lanes = search.device.wavefront_size;
  const int64_t channel_lanes = smaller(UpsamplingGrid(problem, {1}).pixel_threads, lanes);
  const double scattered_taps =
      product(terms, terms, kUpsamplingWidth, channel_lanes - 1,
              scatter(kUpsamplingWidth * problem.weight_group_stride(), problem.dtype)) /
      lanes;
  const double setup = costs[kSetupInstructions] +
                       scattered_taps * costs[kScatteredTapInstructions] +
                       (is_long ? costs[kLongSetupInstructions] : 0);
  const double row_share = (is_ragged ? costs[kRaggedRowShare] : 0) +
                           (problem.dtype == DType::kFloat32 ? 0 : costs[kAskedRowShare]);
  int last = 0;
  for (int limit = 1; limit <= kMostRows; limit *= 2) {
    const int64_t even = even_piece(ceil_div(y.input, y.stride), limit);
    const auto rows =
        static_cast<int>(clamped(search.forced("thread_rows").value_or(even), 1, kMostRows));
    const int64_t threads = UpsamplingGrid(problem, {rows}).threads;
    if (std::exchange(last, rows) == rows || threads >= kMaxExtent - kUpsamplingThreads) continue;
    const double instructions = product(threads, setup + (rows + 1) * row);
    search.offer<Upsampling>(
        {rows}, costs[kStartSeconds] + rows * costs[kRowCycles] * costs[kCycleSeconds] +
                    overlapped(issue_seconds(search, instructions),
                               memory_seconds(search, search.tensor_bytes() * (costs[kMemoryShare] +
                                                                               rows * row_share))));
  }
}

Needs Upsampling::needs(const Problem& /*problem*/, const DeviceLimits& /*device*/,
                        const Config& /*config*/) {
  return {1};
}

}  // namespace convkit::gpu
