// The cost model's picture of a GPU. The rates by hand are those of one H100 multiprocessor. Only
// the ratios between plans matter.
#pragma once

#include "gpu/shared/box_copy.h"
#include "mending/mending.h"
#include "plan/search.h"

namespace convkit::gpu {

constexpr double kLanesPerCycle = 128;
constexpr int kSchedulers = 4;  // of a processor
inline const Cost kCycleSeconds{"gpu.cycle_seconds", 1 / 1.75e9};
inline const Cost kLaunchSeconds{"gpu.launch_seconds", 2.5e-6};
// Of a kernel with little code to fetch.
inline const Cost kShortLaunchSeconds{"gpu.short_launch_seconds", 1.5e-6};
inline const Cost kMemoryBytesPerCycle{"gpu.memory_bytes_per_cycle", 12};
inline const Cost kCacheBytesPerCycle{"gpu.cache_bytes_per_cycle", 36};
inline const Cost kMemoryLatencyCycles{"gpu.memory_latency_cycles", 900};

// Of tensors that the second-level cache can keep.
constexpr double kCachedTensorBytes = 40e6;

inline double memory_seconds(const Search& search, double bytes) {
  return bytes / (search.costs[kMemoryBytesPerCycle] * search.device.processors) *
         search.costs[kCycleSeconds];
}

inline double cache_seconds(const Search& search, double bytes) {
  return bytes / (search.costs[kCacheBytesPerCycle] * search.device.processors) *
         search.costs[kCycleSeconds];
}

// For `instructions` of single threads, spread over the whole GPU.
inline double issue_seconds(const Search& search, double instructions) {
  return instructions / (kLanesPerCycle * search.device.processors) * search.costs[kCycleSeconds];
}

// `threads_per_processor` is what the kernel's registers allow.
inline int resident_workgroups(const DeviceLimits& device, int threads, int threads_per_processor,
                               int shared_bytes) {
  return larger(smaller(threads_per_processor / round_up(threads, device.wavefront_size),
                        device.shared_bytes_per_processor / (shared_bytes + kReservedSharedBytes)),
                1);
}

// One workgroup keeps a processor busy for `busy`, and takes `alone` by itself. Resident workgroups
// hide one another's waits.
inline double in_waves(const DeviceLimits& device, double workgroups, int resident, double busy,
                       double alone) {
  const double queued = std::ceil(workgroups / device.processors);
  const double waves = std::floor(queued / resident);
  const double rest = queued - waves * resident;
  return waves * overlapped(resident * busy, alone) +
         (rest > 0 ? overlapped(rest * busy, alone) : 0);
}

// The same from cycles.
inline double workgroup_seconds(const Search& search, double workgroups, int resident, double busy,
                                double alone) {
  return in_waves(search.device, workgroups, resident, busy, alone) * search.costs[kCycleSeconds];
}

// While a workgroup waits at a barrier, only others can keep the processor busy.
inline double barrier_factor(double lone_share, int resident) { return 1 + lone_share / resident; }

// How many times its own bytes a thread's accesses cost when lanes go along rows of the images; or
// first through so many channels, where those are interleaved.
inline double row_access_waste(const Problem& problem, int channel_lanes = 1) {
  const auto waste = [&](const Strided& tensor) {
    const int64_t alone = clamped(tensor.column, 1, kSectorBytes / element_bytes(problem.dtype));
    return ceil_div(alone, tensor.channels_last() ? channel_lanes : 1);
  };
  const Geometry& geometry = problem.geometry;
  const double inputs =
      product(geometry.inputs, geometry.z.input, geometry.y.input, geometry.x.input);
  const double outputs =
      product(geometry.outputs, geometry.z.output, geometry.y.output, geometry.x.output);
  return (product(inputs, waste(problem.input)) + product(outputs, waste(problem.output))) /
         larger(inputs + outputs, 1.0);
}

inline const Cost kScrapShare{"gpu.scrap_share", 1.5};
inline const Cost kReadScrapShare{"gpu.read_scrap_share", 0.5};

// For a kernel that goes group by group. In channels_last, a group with few channels has only
// scraps of each sector, and the cache cannot keep those of a large tensor until the next group
// comes.
inline double scrap_seconds(const Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const auto of = [&](Role role, const Strided& tensor, int64_t channels, int64_t Axis::* size) {
    const double run = product(channels, element_bytes(problem.dtype));
    const double bytes = product(geometry.batch, geometry.groups, run, geometry.z.*size,
                                 geometry.y.*size, geometry.x.*size);
    const double visits =
        tensor.channels_last() ? clamped(kSectorBytes / run, 1, product(geometry.groups)) : 1;
    return bytes * (visits - 1) * smaller(bytes / kCachedTensorBytes, 1) *
           search.costs[role == problem.result ? kScrapShare : kReadScrapShare];
  };
  return memory_seconds(search,
                        of(Role::kInput, problem.input, geometry.inputs, &Axis::input) +
                            of(Role::kOutput, problem.output, geometry.outputs, &Axis::output));
}

constexpr int kCacheLineBytes = 128;

// The share of a wavefront's lanes that need a cache line of their own, if they lie `step` elements
// apart.
inline double scatter(int64_t step, DType dtype) {
  return smaller(product(larger(step - 1, 0), element_bytes(dtype)) / kCacheLineBytes, 1.0);
}

inline const Cost kCopyRowInstructions{"gpu.copy_row_instructions", 150};  // of a thread
inline const Cost kCopyUnitInstructions{"gpu.copy_unit_instructions", 15};
inline const Cost kCopyScatterInstructions{"gpu.copy_scatter_instructions", 60};  // for a unit
inline const Cost kCopyPasses{"gpu.copy_passes", 2};

inline double copy_seconds(const Search& search, BoxCopy copy) {
  const CostTable& costs = search.costs;
  const int unit = copy.moves_bits() ? join_elements(copy) : element_bytes(copy.to_type);
  const BoxCopy::Dim& row = copy.dims[0];
  const double units = product(copy.rows(), row.count);
  const double threads = product(copy.rows(), ceil_div(row.count, kCopiesInFlight));
  const double scattered =
      larger(scatter(row.from, copy.from_type), threads / units - 1.0 / kCopiesInFlight);
  const double instructions =
      threads * costs[kCopyRowInstructions] +
      units * (costs[kCopyUnitInstructions] + scattered * costs[kCopyScatterInstructions]);
  return costs[kLaunchSeconds] +
         overlapped(issue_seconds(search, instructions),
                    memory_seconds(search, product(costs[kCopyPasses], units, unit)));
}

inline const Cost kProbeInstructions{"gpu.probe_instructions", 450};  // for one cell

inline double probe_seconds(const Search& search, const Correlation& correlation) {
  return issue_seconds(search, probed_cells(correlation) * search.costs[kProbeInstructions]);
}

inline const Cost kDroppedTapInstructions{"gpu.dropped_tap_instructions", 100};

// To zero a weight gradient that has taps which never meet the image, and to look through it.
inline double dropped_tap_seconds(const Search& search) {
  const Geometry& geometry = search.problem.geometry;
  if (!has_dropped_taps(search.problem)) return 0;
  return issue_seconds(
      search, product(geometry.filters(), geometry.taps(), search.costs[kDroppedTapInstructions]));
}

inline const Cost kInterleavedTapInstructions{"gpu.interleaved_tap_instructions", 200};

// To write a weight gradient in channels_last, as its partial sums lie tap after tap.
inline double interleaved_tap_seconds(const Search& search) {
  const Problem& problem = search.problem;
  return issue_seconds(search, product(problem.geometry.filters(), problem.geometry.taps(),
                                       scatter(problem.weight.column, problem.dtype),
                                       search.costs[kInterleavedTapInstructions]));
}

inline const Cost kSplitCycles{"gpu.split_cycles", 10};  // to add one partial sum after another

// Of the launch that adds up a weight gradient's partial sums.
inline double partial_sum_seconds(const Search& search, int64_t bytes) {
  const Geometry& geometry = search.problem.geometry;
  const double splits =
      product(bytes) / product(geometry.filters(), geometry.taps(), sizeof(float));
  return search.costs[kLaunchSeconds] + memory_seconds(search, product(bytes)) +
         (search.problem.result == Role::kWeight
              ? product(splits, search.costs[kSplitCycles], search.costs[kCycleSeconds])
              : 0);
}

}  // namespace convkit::gpu
