// Mends the results of the engines that write them in a later kernel than they read their samples.
#include "gpu/shared/mend_results.h"
#include "gpu/shared/mending.h"
#include "mending/volume_filters.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 512;
// Layers, and echoes, need the registers of two workgroups.
constexpr int workgroups_per_processor(bool is_plain) { return is_plain ? 2 : 1; }
// With little, a workgroup finds room sooner beside the launch before.
constexpr int kLeastSharedBytes = 32 << 10;

struct MendingJob {
  RegionGrid grid;
  MendingPlan plan;
  TroubleFlags flags;
  Depth depth;
  int layers;  // in a run of slices
  int workgroups_per_run;
  int map_bytes;  // and then a flag
};

// Turns the posted correlation to a few slices of a volume, and to these of their sources.
CONVKIT_DEVICE void turn_to(const MendingJob& job, const Span& slices, const Span& sources) {
  __syncthreads();
  if (thread_index() == 0) {
    MendingBoard& board = MendingBoard::get();
    Correlation& posted = board.plan.correlation;
    posted.result.data = job.plan.correlation.result.data;
    job.depth.narrow_to(slices.first, sources, posted);
    board.layers.count = slices.count;
    board.layers.first_slice = slices.first;
    board.layers.first_source = sources.first;
    board.layers.depth = job.depth;
  }
  __syncthreads();
}

template <class Real, bool kIsBounded, bool kHasLayers>
CONVKIT_KERNEL(kThreads, workgroups_per_processor(!kIsBounded && !kHasLayers))
mend_all(CONVKIT_PARAMETERS(MendingJob) job, int64_t first_workgroup) {
  int& met = *reinterpret_cast<int*>(shared_memory() + job.map_bytes);
  int found = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < job.flags.early_count; i += kThreads)
    found |= job.flags.early[i];
  if (thread_index() == 0) met = job.flags.presumes_zeros ? kZero : 0;
  post(job.plan);
  if (found != 0) atomicOr(&met, found);
  __syncthreads();
  auto run = static_cast<int>(workgroup_index(first_workgroup));
  const int share = take_digit(run, job.workgroups_per_run);
  const Span slices{run * job.layers,
                    kHasLayers ? smaller(job.depth.targets - run * job.layers, job.layers) : 1};
  const Correlation& correlation = MendingBoard::get().plan.correlation;
  const auto mender = [&]() CONVKIT_FLATTENED {
    return Mender<Real, kIsBounded, kHasLayers>({0, static_cast<int>(correlation.extents.terms)},
                                                0);
  };

  const int possible = job.plan.mending.possible;
  // Trouble lies in clusters, so neighbouring regions go to different workgroups.
  const int64_t step = job.workgroups_per_run;
  const int64_t own = multiples_below(job.grid.count - share, step);
#pragma unroll 1
  for (int64_t first = 0; first < own; first += kMostRegionsAtOnce) {
    const auto regions = static_cast<int>(smaller(own - first, kMostRegionsAtOnce));
    const auto region_at = [&](int index) CONVKIT_FLATTENED {
      return job.grid.at(correlation, share + (first + index) * step);
    };
    bool may_be_silent = false;
    if ((possible & met & kZero) != 0) {
      if (kHasLayers) turn_to(job, slices, job.depth.read_by_all(slices));
      may_be_silent = mender().probe_for_silence(regions, region_at);
    }
    await_previous_launch();
    const int troubles = (met | *static_cast<const volatile int*>(job.flags.late)) & possible;
    if (troubles == 0) return;
    if (troubles == kZero && !may_be_silent) continue;
    // Direct sums take one slice at a time.
    const int layers = !kHasLayers || (troubles & (kHuge | kOverflow)) != 0 ? 1 : slices.count;
#pragma unroll 1
    for (int slice = slices.first; slice < slices.first + slices.count; slice += layers) {
      if (kHasLayers) turn_to(job, {slice, layers}, job.depth.read_by_any({slice, layers}));
      if (correlation.extents.terms > 0) mender().mend(troubles, regions, region_at);
    }
  }
}

struct LayerRoom {
  int layers = 1;
  int shared_bytes = kLeastSharedBytes;

  // As many as have maps, share half of their terms, and leave a region to each processor.
  LayerRoom(const Correlation& correlation, const Depth& depth, const DeviceLimits& device) {
    const int most = smaller(depth.probed_together(), Layers::kMost);
    if (most == 1) return;
    const RegionGrid grid(correlation, device.processors / ceil_div(depth.targets, most));
    const MapRoom room = MendingPlan::room(device.shared_bytes - static_cast<int>(sizeof(int)), 1,
                                           device.wavefront_size);
    const int64_t words =
        Mending(correlation, grid.size, room).words_used(correlation, room.word_bits);
    const int64_t affordable = ceil_div(grid.count * depth.targets, device.processors);
    layers = static_cast<int>(
        even_piece(depth.targets, clamped(smaller(room.words / words - 1, affordable), 1, most)));
    // Enough for each wavefront to have its own maps, if there is as much.
    const int64_t bytes = (layers + 1) * words * kThreads / 8;
    shared_bytes = static_cast<int>(smaller(kLeastSharedBytes + bytes, device.shared_bytes));
  }
};

constexpr int kFilterThreads = 128;

// A thread takes a tap. Its wavefront first looks for an operand to blame.
template <class Real>
CONVKIT_KERNEL(kFilterThreads, 1)
mend_filters(CONVKIT_PARAMETERS(Problem) problem, int64_t first_workgroup) {
  const int64_t taps = problem.geometry.taps();
  int64_t index = workgroup_index(first_workgroup);
  const int64_t tap =
      take_digit(index, ceil_div(taps, kFilterThreads)) * kFilterThreads + thread_index();
  const VolumeFilter filter(problem, index);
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

void mend_volume_filters(const Problem& whole, const Queue& queue) {
  // The taps that meet no sample are zeros, and may be most.
  Problem problem = whole;
  Geometry& geometry = problem.geometry;
  const auto keep_useful = [&](Axis& axis, int64_t stride) {
    const TapRange taps = useful_taps(axis);
    problem.weight.data = advanced(problem.weight.data, taps.first * stride, problem.dtype);
    axis.padding -= taps.first * axis.dilation;
    axis.kernel = taps.count;
  };
  keep_useful(geometry.z, problem.weight.slice);
  keep_useful(geometry.y, problem.weight.row);
  keep_useful(geometry.x, problem.weight.column);
  with_arithmetic(problem.dtype, [&](auto real) {
    launch(mend_filters<decltype(real)>,
           {geometry.filters() * ceil_div(geometry.taps(), kFilterThreads), kFilterThreads}, queue,
           problem);
  });
}

void mend_results(const Correlation& given, const TroubleFlags& flags, const Queue& queue,
                  const Depth& depth) {
  const DeviceLimits& device = queue.device;
  const bool is_volume = depth.taps > 0;
  const bool is_bounded = depth.is_bounded(given);
  const Correlation lying = along_long_rows(given);
  const auto [layers, shared_bytes] = LayerRoom(depth.with_fewest_terms(lying), depth, device);
  const int map_bytes = shared_bytes - static_cast<int>(sizeof(int));
  const int runs = ceil_div(depth.targets, layers);
  // One resident wave of workgroups: clean input pays only for their start.
  const int per_run =
      larger(workgroups_per_processor(!is_volume && !is_bounded) * device.processors / runs, 1);
  const Correlation correlation = depth.with_fewest_terms(lying, layers);
  // Small regions even out the work, but layers would read their margins too often.
  constexpr int64_t kRegionsPerWorkgroup = 4;
  const RegionGrid grid(correlation, (layers > 1 ? 1 : kRegionsPerWorkgroup) * per_run);
  const auto workgroups = static_cast<int>(smaller(grid.count, per_run));
  const MendingPlan plan(correlation, grid.size, ceil_div(grid.count, workgroups),
                         correlation.extents.columns, kThreads, map_bytes, device, layers);
  const MendingJob job{grid, plan, flags, depth, layers, workgroups, map_bytes};
  const LaunchShape shape{int64_t{workgroups} * runs, kThreads, shared_bytes, Start::kEarly};
  with_arithmetic(correlation.left.dtype, [&](auto real) {
    using Real = decltype(real);
    launch(is_bounded ? (is_volume ? mend_all<Real, true, true> : mend_all<Real, true, false>)
                      : (is_volume ? mend_all<Real, false, true> : mend_all<Real, false, false>),
           shape, queue, job);
  });
}

}  // namespace convkit::gpu
