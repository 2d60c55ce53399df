// Mends the results of the engines that write them in a later kernel than they read their samples.
#include "gpu/shared/mend_results.h"
#include "gpu/shared/mending.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 512;
constexpr int kWorkgroupsPerProcessor = 2;
constexpr int kSharedBytes = 32 << 10;

struct MendingJob {
  RegionGrid grid;
  MendingPlan plan;
  TroubleFlags flags;
};

template <class Real>
CONVKIT_KERNEL(kThreads, kWorkgroupsPerProcessor)
mend_all(CONVKIT_PARAMETERS(MendingJob) job, int64_t /*first_workgroup*/) {
  int& met = *reinterpret_cast<int*>(shared_memory() + kSharedBytes - sizeof(int));
  int found = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < job.flags.early_count; i += kThreads)
    found |= job.flags.early[i];
  if (thread_index() == 0) met = kZero;
  post(job.plan);
  if (found != 0) atomicOr(&met, found);
  __syncthreads();

  const Correlation& correlation = MendingBoard::get().plan.correlation;
  Mender<Real> mender({0, static_cast<int>(correlation.extents.terms)}, 0);
  const int possible = job.plan.mending.possible;
  // Trouble lies in clusters, so neighbouring regions go to different workgroups.
  const int64_t step = gridDim.x;
  const int64_t own = multiples_below(job.grid.count - blockIdx.x, step);
#pragma unroll 1
  for (int64_t first = 0; first < own; first += kMostRegionsAtOnce) {
    const auto regions = static_cast<int>(smaller(own - first, kMostRegionsAtOnce));
    const auto region_at = [&](int index) CONVKIT_FLATTENED {
      return job.grid.at(correlation, blockIdx.x + (first + index) * step);
    };
    if ((possible & kZero) != 0) mender.probe_for_silence(regions, region_at);
    await_previous_launch();
    const int troubles = (met | *static_cast<const volatile int*>(job.flags.late)) & possible;
    if (troubles == 0) return;
    mender.mend(troubles, regions, region_at);
  }
}

}  // namespace

void mend_results(const Correlation& given, const TroubleFlags& flags, const Queue& queue) {
  // One resident wave of workgroups: clean input pays only for their start.
  constexpr int kRegionsPerWorkgroup = 4;
  const int64_t resident = int64_t{kWorkgroupsPerProcessor} * queue.device.processors;
  const Correlation correlation = along_long_rows(given);
  const RegionGrid grid(correlation, kRegionsPerWorkgroup * resident);
  const int64_t workgroups = smaller(grid.count, resident);
  const MendingPlan plan(correlation, grid.size, ceil_div(grid.count, workgroups),
                         correlation.extents.columns, kThreads, kSharedBytes - sizeof(int),
                         queue.device);
  with_arithmetic(correlation.left.dtype, [&](auto real) {
    launch(mend_all<decltype(real)>, {workgroups, kThreads, kSharedBytes, Start::kEarly}, queue,
           MendingJob{grid, plan, flags});
  });
}

}  // namespace convkit::gpu
