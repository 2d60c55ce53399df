#include "gpu/shared/costs.h"
#include "gpu/volume_stencil/algorithm.h"

namespace convkit::gpu {
namespace {

const Cost kIssueEfficiency{"gpu.volume_stencil.issue_efficiency", 0.75};
// Of a thread: to start, and for each row that it reads.
const Cost kSetupInstructions{"gpu.volume_stencil.setup_instructions", 200};
const Cost kRowInstructions{"gpu.volume_stencil.row_instructions", 6};
// For each column of those. Single columns of a planar image lie cache lines apart.
const Cost kGroupedInstructions{"gpu.volume_stencil.grouped_instructions", 1.5};
const Cost kChannelsLastInstructions{"gpu.volume_stencil.channels_last_instructions", 4};
const Cost kScatteredInstructions{"gpu.volume_stencil.scattered_instructions", 14};
// For each tap: to load it, or to add it up over the workgroup.
const Cost kTapInstructions{"gpu.volume_stencil.tap_instructions", 2};
const Cost kSharedSumInstructions{"gpu.volume_stencil.shared_sum_instructions", 8};

bool has_kernels(const Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto is_plain = [](const Axis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  return is_among(StencilSides{}, geometry.x.kernel) && geometry.y.kernel == geometry.x.kernel &&
         geometry.z.kernel <= kLongestPlainSum && problem.sources() == 1 &&
         problem.dtype != DType::kFloat64 && is_plain(geometry.z) && is_plain(geometry.y) &&
         is_plain(geometry.x) && search.offsets_fit_32_bits();
}

double row_instructions(const Search& search, int64_t columns) {
  const Problem& problem = search.problem;
  const bool is_interleaved = problem.input.channels_last() && problem.output.channels_last();
  const Cost& each = has_column_groups(problem) ? kGroupedInstructions
                     : is_interleaved           ? kChannelsLastInstructions
                                                : kScatteredInstructions;
  return search.costs[kRowInstructions] + product(columns, search.costs[each]);
}

// For threads that take `instructions` each, and wait for memory `waits` times.
double kernel_seconds(const Search& search, double workgroups, double instructions, double waits) {
  const CostTable& costs = search.costs;
  const double busy = (instructions + costs[kSetupInstructions]) * kStencilThreads /
                      (kLanesPerCycle * costs[kIssueEfficiency]);
  const auto side = static_cast<int>(search.problem.geometry.x.kernel);
  return 2 * costs[kLaunchSeconds] +
         overlapped(workgroup_seconds(search, workgroups, volume_stencil_workgroups(side), busy,
                                      busy + waits * costs[kMemoryLatencyCycles]),
                    memory_seconds(search, search.tensor_bytes()));
}

double weight_seconds(const Search& search) {
  constexpr double kRowsPerWait = 2;
  const Problem& problem = search.problem;
  const GradientStrips strips(problem);
  const int64_t side = problem.geometry.x.kernel;
  const double instructions =
      product(strips.rows, product(side, side + 1, kStencilColumns) +
                               row_instructions(search, kStencilColumns + side - 1) +
                               row_instructions(search, kStencilColumns)) +
      product(side, side, search.costs[kSharedSumInstructions]);
  const int64_t partial = strips.partial_sums(problem, nullptr).bytes(problem.dtype);
  return kernel_seconds(search, product(strips.workgroups(problem)), instructions,
                        strips.rows / kRowsPerWait) +
         memory_seconds(search, product(2, partial));
}

}  // namespace

bool VolumeStencil::supports(const Search& search) {
  return search.problem.result != Role::kWeight && has_kernels(search);
}

void VolumeStencil::offer(Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const int64_t side = geometry.x.kernel;
  const double threads =
      product(geometry.batch, geometry.filters(), problem.target_size(geometry.z),
              ceil_div(problem.target_size(geometry.y), kVolumeStencilRows),
              ceil_div(problem.target_size(geometry.x), kStencilColumns));
  const double slices = product(smaller(geometry.z.kernel, problem.source_size(geometry.z)));
  const double slice_instructions =
      product(side, side, kVolumeStencilRows * kStencilColumns + search.costs[kTapInstructions]) +
      product(kVolumeStencilRows + side - 1, row_instructions(search, kStencilColumns + side - 1));
  search.offer<VolumeStencil>(
      {}, kernel_seconds(search, threads / kStencilThreads, slices * slice_instructions, slices));
}

Needs VolumeStencil::needs(const Problem& problem, const DeviceLimits& /*device*/,
                           const Config& /*config*/) {
  return {2, VolumeTaps(problem.geometry).bytes};
}

bool VolumeStencilWeight::supports(const Search& search) {
  return search.problem.result == Role::kWeight && has_kernels(search);
}

void VolumeStencilWeight::offer(Search& search) {
  search.offer<VolumeStencilWeight>({}, weight_seconds(search));
}

void StencilWeight::offer(Search& search) {
  search.offer<StencilWeight>({}, weight_seconds(search));
}

Needs VolumeStencilWeight::needs(const Problem& problem, const DeviceLimits& /*device*/,
                                 const Config& /*config*/) {
  return {2, GradientStrips(problem).partial_sums(problem, nullptr).bytes(problem.dtype)};
}

}  // namespace convkit::gpu
