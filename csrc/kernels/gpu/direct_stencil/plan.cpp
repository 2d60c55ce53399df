#include "gpu/direct_stencil/algorithm.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

const Cost kIssueEfficiency{"gpu.direct_stencil.issue_efficiency",
                            0.85};  // with no barriers to wait at
// Of a thread, as counted in the compiled kernels.
const Cost kSetupInstructions{"gpu.direct_stencil.setup_instructions", 200};
const Cost kTapInstructions{"gpu.direct_stencil.tap_instructions", 4};
const Cost kRowInstructions{"gpu.direct_stencil.row_instructions", 15};
// For each column that it reads or writes. Single columns of a planar image lie cache lines
// apart.
const Cost kGroupedInstructions{"gpu.direct_stencil.grouped_instructions", 1.5};
const Cost kChannelsLastInstructions{"gpu.direct_stencil.channels_last_instructions", 4};
const Cost kScatteredInstructions{"gpu.direct_stencil.scattered_instructions", 14};
const Cost kHalfInstructions{"gpu.direct_stencil.half_instructions", 1};  // to convert 16 bits
// For each further strip that an access of a wavefront reaches, as on narrow planes.
const Cost kStripInstructions{"gpu.direct_stencil.strip_instructions", 2};
const Cost kScatteredStripInstructions{"gpu.direct_stencil.scattered_strip_instructions", 2};
// Of the tensors' time, where strips are long: a wavefront then takes a short run of each page.
const Cost kLongStripShare{"gpu.direct_stencil.long_strip_share", 0.25};
constexpr double kLongStrip = 48;  // rows
// Likewise, where a row's stores each take scraps of sectors.
const Cost kRaggedShare{"gpu.direct_stencil.ragged_share", 0.3};
const Cost kLongRaggedShare{"gpu.direct_stencil.long_ragged_share", 0.2};  // for each further strip
// For each row and further strip, where a strip's lines must stay in the cache from row to row.
const Cost kEvictedRowInstructions{"gpu.direct_stencil.evicted_row_instructions", 1};
constexpr int kCachedRows = 8;  // beyond these, nothing more is lost
const Cost kRowsPerWait{"gpu.direct_stencil.rows_per_wait", 2};

}  // namespace

bool DirectStencil::supports(const Search& search) {
  const Problem& problem = search.problem;
  const Axis& y = problem.geometry.y;
  const Axis& x = problem.geometry.x;
  return problem.result != Role::kWeight && is_among(StencilSides{}, x.kernel) &&
         y.kernel == x.kernel && problem.sources() == 1 && problem.dtype != DType::kFloat64 &&
         product(y.stride, x.stride, y.dilation, x.dilation) == 1 && search.offsets_fit_32_bits();
}

void DirectStencil::offer(Search& search) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const Axis& y = geometry.y;
  const Axis& x = geometry.x;
  const auto side = static_cast<int>(x.kernel);
  const double column_instructions = has_column_groups(problem) ? costs[kGroupedInstructions]
                                     : problem.source().channels_last()
                                         ? costs[kChannelsLastInstructions]
                                         : costs[kScatteredInstructions];
  const double conversion = problem.dtype == DType::kFloat32 ? 0 : costs[kHalfInstructions];
  const int64_t row_threads = ceil_div(problem.target_size(x), kStencilColumns);
  const double further_strips =
      problem.source().channels_last()
          ? 0
          : product(search.device.wavefront_size - 1) / product(row_threads);
  const double accesses = has_column_groups(problem) ? 2 : 2 * kStencilColumns + side;
  const double row_instructions =
      kStencilColumns * side * side +
      (2 * kStencilColumns + side) * (column_instructions + conversion) +
      accesses * further_strips *
          costs[has_column_groups(problem) ? kStripInstructions : kScatteredStripInstructions] +
      costs[kRowInstructions];
  const double setup_instructions =
      costs[kSetupInstructions] + costs[kTapInstructions] * side * side;
  const double ragged =
      has_column_groups(problem) || problem.target().channels_last() ? 0 : costs[kRaggedShare];
  const double long_share =
      costs[kLongStripShare] + (ragged > 0 ? further_strips * costs[kLongRaggedShare] : 0);
  const int64_t height = problem.target_size(y);
  const double columns = product(geometry.batch, geometry.groups, problem.targets(), row_threads);
  for (int64_t strips = 1; strips <= height; strips += 1 + strips / 3) {
    const Config config{ceil_div(height, strips)};
    const double rows = product(config.rows + side - 1);
    const double evicted = has_column_groups(problem)
                               ? 0
                               : product(smaller(config.rows, kCachedRows), further_strips,
                                         costs[kEvictedRowInstructions]);
    const double passes = 1 + long_share * smaller(rows / kLongStrip, 1.0) + ragged;
    const double seconds =
        costs[kShortLaunchSeconds] +
        overlapped(workgroup_seconds(
                       search, product(columns, ceil_div(height, config.rows)) / kStencilThreads,
                       stencil_workgroups(side),
                       (rows * (row_instructions + evicted) + setup_instructions) *
                           kStencilThreads / (kLanesPerCycle * costs[kIssueEfficiency]),
                       (rows / costs[kRowsPerWait] + 2) * costs[kMemoryLatencyCycles]),
                   memory_seconds(search, search.tensor_bytes() * passes));
    search.offer<DirectStencil>(config, seconds);
  }
}

Needs DirectStencil::needs(const Problem& /*problem*/, const DeviceLimits& /*device*/,
                           const Config& /*config*/) {
  return {1};
}

}  // namespace convkit::gpu
