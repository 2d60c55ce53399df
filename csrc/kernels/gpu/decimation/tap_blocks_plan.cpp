#include <utility>

#include "core/running_sum.h"
#include "gpu/decimation/tap_blocks.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

// Of a thread: for each of its channels, and for each of its strips.
const Cost kSetupInstructions{"gpu.tap_blocks.setup_instructions", 350};
const Cost kScatteredTapInstructions{"gpu.tap_blocks.scattered_tap_instructions", 20};
const Cost kTreeInstructions{"gpu.tap_blocks.tree_instructions", 50};  // of a level
const Cost kStripInstructions{"gpu.tap_blocks.strip_instructions", 300};
// Of a step, with one channel and with two.
const Cost kStepInstructions{"gpu.tap_blocks.step_instructions", 40};
const Cost kPairStepInstructions{"gpu.tap_blocks.pair_step_instructions", 70};
// Further ones: for one 16-bit channel; in channels_last, whose columns have addresses of their
// own; for each cache line that a wavefront's load touches; with sharers, and for each of them.
const Cost kWideningInstructions{"gpu.tap_blocks.widening_instructions", 8};
const Cost kWordStepInstructions{"gpu.tap_blocks.word_step_instructions", 8};
const Cost kLineInstructions{"gpu.tap_blocks.line_instructions", 2};
const Cost kSharingInstructions{"gpu.tap_blocks.sharing_instructions", 12};
const Cost kPartInstructions{"gpu.tap_blocks.part_instructions", 0.3};
// Of a thread by itself.
const Cost kLoadCycles{"gpu.tap_blocks.load_cycles", 700};
const Cost kStartCycles{"gpu.tap_blocks.start_cycles", 3000};
const Cost kMemoryShare{"gpu.tap_blocks.memory_share", 0.85};
// Of the time of bytes that are read once, for those that other workgroups read too.
const Cost kHaloShare{"gpu.tap_blocks.halo_share", 0.3};
const Cost kRunBytes{"gpu.tap_blocks.run_bytes", 10};  // what a run costs beyond its own
// Of the halo's time, for each doubling of the turns: the workgroups that share it drift apart.
const Cost kDriftShare{"gpu.tap_blocks.drift_share", 0.2};
const Cost kScrapShare{"gpu.tap_blocks.scrap_share", 0.1};  // for runs that are no whole sectors
const Cost kPartialSumPasses{"gpu.tap_blocks.partial_sum_passes", 3};
const Cost kStartSeconds{"gpu.tap_blocks.start_seconds", 4e-6};

class Estimate {
 public:
  Estimate(const Search& search, const TapBlocks::Config& config, bool by_words)
      : search_(search),
        costs_(search.costs),
        geometry_(search.problem.geometry),
        config_(config),
        grid_(search.problem, config, by_words),
        bytes_(element_bytes(search.problem.dtype)),
        is_weight_(search.problem.result == Role::kWeight),
        steps_(round_up(config.rows + 1, block_steps(grid_.channels))) {}

  double seconds() const {
    const double busy = instructions() * kBlockThreads / kLanesPerCycle;
    const double waits = product(config_.turns, steps_ / block_steps(grid_.channels) + 1);
    const double alone = costs_[kStartCycles] + waits * costs_[kLoadCycles];
    const double partial = product(grid_.splits, geometry_.groups, geometry_.taps(), sizeof(float));
    return costs_[kStartSeconds] +
           overlapped(workgroup_seconds(search_, product(grid_.workgroups()),
                                        block_workgroups(grid_.channels), busy, busy + alone),
                      memory_seconds(search_, search_.tensor_bytes() * readings())) +
           (is_weight_ ? costs_[kShortLaunchSeconds] +
                             memory_seconds(search_, partial * costs_[kPartialSumPasses])
                       : 0);
  }

 private:
  double step_instructions() const {
    double each = costs_[grid_.channels > 1 ? kPairStepInstructions : kStepInstructions] +
                  kBlockRows * kBlockColumns * lines() * costs_[kLineInstructions];
    if (grid_.channels == 1 && search_.problem.dtype != DType::kFloat32)
      each += costs_[kWideningInstructions];
    if (config_.lanes > 1) each += costs_[kWordStepInstructions];
    if (!is_weight_ && grid_.sharers.count > 1)
      each +=
          costs_[kSharingInstructions] + product(grid_.sharers.count, costs_[kPartInstructions]);
    return each;
  }

  double instructions() const {
    const double scattered = config_.lanes *
                             scatter(grid_.channels * geometry_.taps(), search_.problem.dtype) /
                             search_.device.wavefront_size;
    const double ends = costs_[kSetupInstructions] +
                        kBlockTaps * scattered * costs_[kScatteredTapInstructions] +
                        (is_weight_ ? std::log2(grid_.places) * costs_[kTreeInstructions] : 0);
    return grid_.channels * ends +
           config_.turns * (costs_[kStripInstructions] + steps_ * step_instructions());
  }

  // That a wavefront's load touches.
  double lines() const {
    const double runs = product(search_.device.wavefront_size) / config_.lanes;
    if (config_.lanes > 1) return runs;
    const double places = runs / product(grid_.sharers.count);
    const double rows = smaller(product(grid_.sharers.row_pairs, grid_.sharers.down),
                                runs / product(grid_.sharers.across));
    return rows * (1 + places / product(geometry_.x.output) +
                   places * scatter(geometry_.x.stride + 1, search_.problem.dtype));
  }

  // Of the tensors' bytes.
  double readings() const {
    const Axis& x = geometry_.x;
    const Axis& y = geometry_.y;
    const double columns = product(smaller(int64_t{grid_.places}, x.output), x.stride);
    const double across =
        grid_.places >= x.output ? 0 : product(larger(x.kernel - x.stride, 0)) / columns;
    const double down =
        product(larger(y.kernel - y.stride, 0), grid_.strips - 1) / product(y.input);
    const double run =
        config_.lanes > 1 ? product(config_.lanes, sizeof(uint32_t)) : columns * bytes_;
    const bool is_dense = config_.lanes > 1 ? grid_.channel_blocks == 1 : grid_.places >= x.output;
    const double drift = 1 + std::log2(config_.turns) * costs_[kDriftShare];
    const bool is_ragged = config_.lanes > 1 && std::fmod(run, kSectorBytes) != 0;
    const double gaps = costs_[kRunBytes] / run + (is_ragged ? costs_[kScrapShare] : 0);
    return costs_[kMemoryShare] + (across + down) * costs_[kHaloShare] * drift +
           (is_dense ? 0 : gaps);
  }

  const Search& search_;
  const CostTable& costs_;
  const Geometry& geometry_;
  const TapBlocks::Config& config_;
  BlockGrid grid_;
  int bytes_;
  bool is_weight_;
  int steps_;
};

void offer_strips(Search& search, int lanes, bool by_words) {
  constexpr int kFewestRows = 4;
  constexpr int kMostTurns = 64;
  const Problem& problem = search.problem;
  // A thread's sums are plain.
  const bool needs_short_sums = problem.result == Role::kWeight && problem.dtype == DType::kFloat32;
  int last = 0;
  for (int limit = kFewestRows; limit <= kLongestPlainSum; limit *= 2) {
    const int64_t even = even_piece(problem.geometry.y.output, limit);
    const auto rows =
        static_cast<int>(clamped(search.forced("thread_rows").value_or(even), 1, kLongestPlainSum));
    if (std::exchange(last, rows) == rows) continue;
    for (int turns = 1; turns <= (needs_short_sums ? kLongestPlainSum / rows : kMostTurns);
         turns *= 2) {
      const TapBlocks::Config config{rows, turns, lanes};
      search.offer<TapBlocks>(config, Estimate(search, config, by_words).seconds());
      // A longer strip does better than further short ones.
      if (rows < smaller(problem.geometry.y.output, kLongestPlainSum / 2) &&
          !search.forced("turns"))
        break;
    }
  }
}

}  // namespace

bool TapBlocks::supports(const Search& search) {
  constexpr int kMostSharers = 64;
  constexpr int kLongestStride = 1 << 10;  // as rows far past a strip's end are counted in 32 bits
  const Problem& problem = search.problem;
  return !problem.transposed() && is_decimation(search) &&
         problem.geometry.y.stride <= kLongestStride &&
         (problem.input.column == 1 || BlockGrid::has_words(problem.without_data())) &&
         BlockSharers(problem.geometry).count <= kMostSharers;
}

void TapBlocks::offer(Search& search) {
  constexpr int kMostLanes = 32;
  const Problem& problem = search.problem;
  if (!BlockGrid::has_words(problem.without_data())) return offer_strips(search, 1, false);
  const int64_t words = problem.geometry.groups / word_channels(element_bytes(problem.dtype));
  const int64_t room = kBlockThreads / BlockSharers(problem.geometry).count;
  int last = 0;
  for (const int most : {kMostLanes, kMostLanes / 2, kMostLanes / 4}) {
    const auto lanes = static_cast<int>(even_piece(words, smaller(room, most)));
    if (std::exchange(last, lanes) != lanes) offer_strips(search, lanes, true);
  }
}

Needs TapBlocks::needs(const Problem& problem, const DeviceLimits& /*device*/,
                       const Config& config) {
  if (problem.result != Role::kWeight) return {1};
  const BlockGrid grid(problem, config, /*by_words=*/false);
  return {2, grid.partial_sums(problem.geometry, nullptr).bytes(problem.dtype)};
}

}  // namespace convkit::gpu
