// Mends the results of the engines that write them in a later kernel than they read their samples.
#include "gpu/shared/mend_results.h"
#include "gpu/shared/mending.h"
#include "mending/volume_filters.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 512;
constexpr int kWorkgroupsPerProcessor = 2;
constexpr int kSharedBytes = 32 << 10;

struct MendingJob {
  RegionGrid grid;
  MendingPlan plan;
  TroubleFlags flags;
  Depth depth;
  int workgroups_per_slice;
};

template <class Real>
CONVKIT_KERNEL(kThreads, kWorkgroupsPerProcessor)
mend_all(CONVKIT_PARAMETERS(MendingJob) job, int64_t first_workgroup) {
  int& met = *reinterpret_cast<int*>(shared_memory() + kSharedBytes - sizeof(int));
  int found = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < job.flags.early_count; i += kThreads)
    found |= job.flags.early[i];
  if (thread_index() == 0) met = job.flags.presumes_zeros ? kZero : 0;
  post(job.plan);
  if (found != 0) atomicOr(&met, found);
  auto slice = static_cast<int>(workgroup_index(first_workgroup));
  const int share = take_digit(slice, job.workgroups_per_slice);
  Correlation& correlation = MendingBoard::get().plan.correlation;
  if (thread_index() == 0 && !job.depth.narrow_to(slice, correlation))
    correlation.extents.terms = 0;
  __syncthreads();
  if (correlation.extents.terms == 0) return await_previous_launch();

  Mender<Real> mender({0, static_cast<int>(correlation.extents.terms)}, 0);
  const int possible = job.plan.mending.possible;
  // Trouble lies in clusters, so neighbouring regions go to different workgroups.
  const int64_t step = job.workgroups_per_slice;
  const int64_t own = multiples_below(job.grid.count - share, step);
#pragma unroll 1
  for (int64_t first = 0; first < own; first += kMostRegionsAtOnce) {
    const auto regions = static_cast<int>(smaller(own - first, kMostRegionsAtOnce));
    const auto region_at = [&](int index) CONVKIT_FLATTENED {
      return job.grid.at(correlation, share + (first + index) * step);
    };
    if ((possible & met & kZero) != 0) mender.probe_for_silence(regions, region_at);
    await_previous_launch();
    const int troubles = (met | *static_cast<const volatile int*>(job.flags.late)) & possible;
    if (troubles == 0) return;
    mender.mend(troubles, regions, region_at);
  }
}

constexpr int kFilterThreads = 128;

// A thread takes a tap. Its wavefront first looks for an operand to blame.
template <class Real>
CONVKIT_KERNEL(kFilterThreads, 1)
mend_filters(CONVKIT_PARAMETERS(Problem) problem, int64_t first_workgroup) {
  const int64_t taps = problem.geometry.taps();
  int64_t channel = workgroup_index(first_workgroup);
  const int64_t tap =
      take_digit(channel, ceil_div(taps, kFilterThreads)) * kFilterThreads + thread_index();
  const VolumeFilter filter(problem, channel);
  const int64_t offset = filter.offset_of(smaller(tap, taps - 1));
  const bool is_spoiled =
      tap < taps && TopBits(problem.dtype).is_non_finite(problem.weight.data, offset);
  if (!any_lane(is_spoiled)) return;
  const int64_t values = filter.values();
#pragma unroll 1
  for (int64_t first = 0; first < values; first += kWavefrontSize) {
    if (any_lane(filter.is_non_finite(smaller(first + lane_index(), values - 1)))) return;
  }
  if (!is_spoiled) return;
  const double sum = filter.direct_sum(tap, [&](const void* data, int64_t at) CONVKIT_FLATTENED {
    return value_at<Real>(data, problem.dtype, at);
  });
  with_element<Real>(problem.dtype, [&](auto element) CONVKIT_FLATTENED {
    narrow(static_cast<Real>(sum), static_cast<decltype(element)*>(problem.weight.data)[offset]);
  });
}

}  // namespace

void mend_volume_filters(const Problem& problem, const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  with_arithmetic(problem.dtype, [&](auto real) {
    launch(mend_filters<decltype(real)>,
           {geometry.filters() * ceil_div(geometry.taps(), kFilterThreads), kFilterThreads}, queue,
           problem);
  });
}

void mend_results(const Correlation& given, const TroubleFlags& flags, const Queue& queue,
                  const Depth& depth) {
  // One resident wave of workgroups: clean input pays only for their start.
  constexpr int kRegionsPerWorkgroup = 4;
  const int64_t resident =
      larger(int64_t{kWorkgroupsPerProcessor} * queue.device.processors / depth.targets, 1);
  const Correlation correlation = along_long_rows(depth.with_fewest_terms(given));
  const RegionGrid grid(correlation, kRegionsPerWorkgroup * resident);
  const int64_t workgroups = smaller(grid.count, resident);
  const MendingPlan plan(correlation, grid.size, ceil_div(grid.count, workgroups),
                         correlation.extents.columns, kThreads, kSharedBytes - sizeof(int),
                         queue.device);
  with_arithmetic(correlation.left.dtype, [&](auto real) {
    launch(mend_all<decltype(real)>,
           {workgroups * depth.targets, kThreads, kSharedBytes, Start::kEarly}, queue,
           MendingJob{grid, plan, flags, depth, static_cast<int>(workgroups)});
  });
}

}  // namespace convkit::gpu
