#include "core/running_sum.h"
#include "gpu/fused_lines/layout.h"

namespace convkit::gpu {
namespace {

// Instructions of a thread, for one line one way.
const Cost kLineInstructions{"gpu.fused_lines.line_instructions", 1600};
const Cost kMiddleInstructions{"gpu.fused_lines.middle_instructions", 110};  // for each doubling
const Cost kGapInstructions{"gpu.fused_lines.gap_instructions", 5500};
const Cost kStartInstructions{"gpu.fused_lines.start_instructions", 380};
const Cost kProbeInstructions{"gpu.fused_lines.probe_instructions", 870};
constexpr double kEchoInstructions = 12 * kLineRadix;  // as counted in the compiled kernel
// Of a workgroup that has a processor to itself.
const Cost kCyclesPerInstruction{"gpu.fused_lines.cycles_per_instruction", 3};
const Cost kColdCodeSeconds{"gpu.fused_lines.cold_code_seconds", 6.7e-6};
const Cost kWeightFactor{"gpu.fused_lines.weight_factor", 1.3};
const Cost kIdleRounds{"gpu.fused_lines.idle_rounds", 0.12};  // saved by a transform left out
// Of the further time that channels_last would take if the cache kept none of its sectors.
const Cost kWastedByteShare{"gpu.fused_lines.wasted_byte_share", 0.7};
const Cost kWastedRoundShare{"gpu.fused_lines.wasted_round_share", 0.6};
const Cost kScrapFactor{"gpu.fused_lines.scrap_factor", 1};

double complex_access_waste(Problem problem) {
  problem.dtype = DType::kFloat64;  // of the same size
  problem.input.column /= 2;
  problem.output.column /= 2;
  return row_access_waste(problem);
}

void offer_width(Search& search, int width, int64_t tiles) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Axis& x = problem.geometry.x;
  const bool is_weight = problem.result == Role::kWeight;
  const FusedLineShape shape(parts_of(problem) * width);
  const bool is_complex = problem.is_complex != 0;
  if (shape.bytes() > search.device.shared_bytes) return;
  const int resident =
      resident_workgroups(search.device, shape.threads(), kMostLineThreads, shape.bytes());
  const double pass =
      costs[kLineInstructions] + std::log2(shape.middle) * costs[kMiddleInstructions];
  const double round = (is_weight ? costs[kWeightFactor] : 2) * pass +
                       (x.stride > 1 ? costs[kGapInstructions] : 0) +
                       (problem.boundary == Boundary::kZeros ? 0 : kEchoInstructions);
  const double once = costs[kStartInstructions] + (is_weight ? pass : 0) +
                      (x.dilation > 1 ? costs[kGapInstructions] : 0) +
                      (!is_weight && problem.dtype == DType::kFloat32
                           ? parts_of(problem) * costs[kProbeInstructions]
                           : 0);
  const double waste = is_complex ? complex_access_waste(problem) : row_access_waste(problem);
  const double memory =
      memory_seconds(search, search.tensor_bytes() * (1 + (waste - 1) * costs[kWastedByteShare])) +
      costs[kScrapFactor] * scrap_seconds(search);
  const double probes = probe_seconds(search, correlation_of(problem, {1, width}));

  const auto offer = [&](int share) {
    const int64_t splits = ceil_div(tiles, share);
    // The filter is not inverted, and an even share leaves a team without a last line.
    const double rounds = is_weight ? share
                                    : product(share / kLineTeams + 1) -
                                          costs[kIdleRounds] * (share % kLineTeams == 0 ? 3 : 1);
    const double each =
        once + rounds * round * (1 + (std::sqrt(waste) - 1) * costs[kWastedRoundShare]);
    search.offer<FusedLines>(
        {{width, share}},
        costs[kLaunchSeconds] + costs[kColdCodeSeconds] + probes +
            line_closing_seconds(search, splits) +
            overlapped(workgroup_seconds(search, product(line_filters(problem), splits), resident,
                                         each * shape.threads() / kLanesPerCycle,
                                         each * costs[kCyclesPerInstruction]),
                       memory));
  };
  // A weight gradient adds its tiles' spectra plainly.
  const int limit = is_weight && problem.weight_dtype() == DType::kFloat32
                        ? smaller(kMostLineTiles, kLongestPlainSum)
                        : kMostLineTiles;
  if (const auto forced = search.forced("share")) {
    if (*forced > 0 && *forced <= limit) offer(static_cast<int>(*forced));
    return;
  }
  // Beside the filter, an odd share fills all rounds.
  int last = 0;
  for (int most = 1; most < limit && last < tiles; most = 2 * most + 1) {
    const auto even = static_cast<int>(even_piece(tiles, most));
    const int share = is_weight || even == tiles ? even : even | 1;
    if (share != last) offer(share);
    last = share;
  }
}

}  // namespace

bool FusedLines::supports(const Search& search) {
  const Problem& problem = search.problem;
  const Axis& y = problem.geometry.y;
  const Axis& x = problem.geometry.x;
  if (problem.is_complex != 0 && (problem.dtype != DType::kFloat32 || x.stride > 1 ||
                                  x.dilation > 1 || problem.boundary != Boundary::kZeros))
    return false;
  return suits_line_tiles(search) && (problem.boundary == Boundary::kZeros || y.is_pointwise());
}

void FusedLines::offer(Search& search) {
  apply_values(LineMiddleRadices{}, [&](auto... radices) {
    for (const int width : {radices * kShortestFusedLine / parts_of(search.problem)...}) {
      if (const int64_t tiles = line_tiles(search, width)) offer_width(search, width, tiles);
    }
  });
}

Needs FusedLines::needs(const Problem& problem, const DeviceLimits& /*device*/,
                        const Config& config) {
  return LineDeal(problem, config).needs(problem);
}

}  // namespace convkit::gpu
