#include "gpu/matrix_lines/layout.h"
#include "gpu/shared/gemm_costs.h"

namespace convkit::gpu {
namespace {

// Cycles of one of a processor's schedulers, for one row one way.
const Cost kRowCycles{"gpu.matrix_lines.row_cycles", 170};
const Cost kOuterCycles{"gpu.matrix_lines.outer_cycles", 32};     // for each block and half
const Cost kSingleCycles{"gpu.matrix_lines.single_cycles", 600};  // if its samples move singly
const Cost kWeightFactor{"gpu.matrix_lines.weight_factor", 1};
// Of a workgroup.
const Cost kSetupCycles{"gpu.matrix_lines.setup_cycles", 3000};
const Cost kRoundCycles{"gpu.matrix_lines.round_cycles", 1200};  // that it waits
const Cost kLoneFactor{"gpu.matrix_lines.lone_factor", 1.1};
const Cost kColdCodeSeconds{"gpu.matrix_lines.cold_code_seconds", 4e-6};

void offer_width(Search& search, int width, int64_t tiles) {
  const CostTable& costs = search.costs;
  const DeviceLimits& device = search.device;
  const Problem& problem = search.problem;
  const Correlation correlation = correlation_of(problem, {1, width});
  const RowTiling tiling(correlation, width);
  const RowLayout& layout = tiling.layout;
  if (layout.bytes() > device.shared_bytes) return;
  const int threads = kRowWavefronts * device.wavefront_size;
  const int resident =
      resident_workgroups(device, threads, threads * layout.resident(), layout.bytes());

  const auto one_way = [&](const TileSet& set, int halves, bool is_filter) {
    // A filter lies backwards.
    const bool is_packed = set.x.step == 1 && set.x.stride == (is_filter ? -1 : 1);
    const double singles =
        is_packed ? 0 : product(2, smaller(set.x.count, ceil_div(width, set.x.step))) / width;
    return layout.result_rows() *
           (costs[kRowCycles] + product(layout.outer, halves, costs[kOuterCycles]) +
            singles * costs[kSingleCycles] * (is_filter ? 1 : row_access_waste(problem))) /
           kSchedulers;
  };
  const bool is_weight = layout.is_weight;
  const double round =
      (one_way(correlation.left, tiling.signal_halves, false) +
       one_way(is_weight ? correlation.right : correlation.result, tiling.image_halves, false)) *
      (is_weight ? costs[kWeightFactor] : 1);
  const double filter = one_way(is_weight ? correlation.result : correlation.right, 2, true);
  const double memory = memory_seconds(search, search.tensor_bytes() * row_access_waste(problem));

  const auto offer = [&](int share) {
    const int64_t splits = ceil_div(tiles, share);
    const int64_t workgroups =
        ceil_div(problem.geometry.filters() * splits, tiling.shares_at_once());
    const double busy = filter + share * round;
    const double alone =
        costs[kSetupCycles] + (share + 1) * costs[kRoundCycles] + busy * costs[kLoneFactor];
    search.offer<MatrixLines>(
        {{width, share}},
        costs[kLaunchSeconds] + costs[kColdCodeSeconds] + line_closing_seconds(search, splits) +
            overlapped(workgroup_seconds(search, product(workgroups), resident, busy, alone),
                       memory));
  };
  if (const auto forced = search.forced("share")) {
    if (*forced > 0 && *forced <= kMostLineTiles) offer(static_cast<int>(*forced));
    return;
  }
  int last = 0;
  for (int most = 1; most <= kMostLineTiles && last < tiles; most += 1 + most / 4) {
    const auto share = static_cast<int>(even_piece(tiles, most));
    if (share != last) offer(share);
    last = share;
  }
}

}  // namespace

// The roundings of so many passes come too near the accuracy that float16 layers are promised.
bool MatrixLines::supports(const Search& search) {
  return search.problem.dtype == DType::kBFloat16 && suits_line_tiles(search) &&
         uses_matrix_cores(search, DType::kFloat16);
}

void MatrixLines::offer(Search& search) {
  for (int rows = kFewestTileRows; rows <= kMostTileRows; rows *= 2) {
    const int width = 2 * rows * kRowValues;
    if (const int64_t tiles = line_tiles(search, width)) offer_width(search, width, tiles);
  }
}

Needs MatrixLines::needs(const Problem& problem, const DeviceLimits& /*device*/,
                         const Config& config) {
  return LineDeal(problem, config).needs(problem);
}

}  // namespace convkit::gpu
