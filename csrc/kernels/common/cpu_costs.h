// The cost model's picture of a CPU. Costs count cycles of one core with two vector units.
#pragma once

#include "common/cpu_channel_layout.h"
#include "common/search.h"
#include "common/split.h"

namespace convkit::cpu_costs {

constexpr double kCycleSeconds = 1 / 3e9;
constexpr double kForkCycles = 6000;            // to hand work to the pool and wait for it
constexpr int64_t kCoreCacheBytes = 640 << 10;  // that one thread's data can count on
constexpr int64_t kSharedCacheBytes = 16 << 20;
constexpr double kSharedCacheBytesPerCycle = 16;
constexpr double kMemoryBytesPerCycle = 5;

inline int vector_bytes(const Search& search) {
  return search.device.wavefront_size * static_cast<int>(sizeof(float));
}

inline int lanes_of(const Search& search) {
  return vector_bytes(search) / element_bytes(arithmetic_type(search.problem.dtype));
}

// To move a vector of neighbouring pixels between a tensor and a buffer.
inline double pixel_vector_cycles(const Search& search, const Strided& tensor) {
  constexpr double kPacked = 2.5;
  constexpr double kScatteredValue = 2;
  return tensor.column == 1 ? kPacked : kScatteredValue * lanes_of(search);
}

// To move a vector of one pixel's channels, which lie `lane_stride` apart.
inline double channel_vector_cycles(const Search& search, const Strided& tensor,
                                    int64_t lane_stride) {
  constexpr double kPacked = 3;
  constexpr double kTransposed = 8;
  return lane_stride == 1     ? kPacked
         : tensor.column == 1 ? kTransposed
                              : pixel_vector_cycles(search, tensor);
}

// Divides the work of an engine with a group in each lane, and offers the plan.
inline void offer_group_lanes(Search& search, Plan plan, const Correlation& correlation,
                              int64_t thread_bytes, double filter_cycles, double tile_cycles) {
  const GroupLaneWork work(correlation, lanes_of(search));
  const Split split = split_2d(search.device.processors, work.filters,
                               correlation.is_weight_gradient() ? 1 : work.tiles);
  plan.slots = static_cast<int>(split.rows * split.columns);
  plan.splits = split.columns;
  ++plan.launches;
  plan.workspace_bytes = plan.slots * thread_bytes;
  plan.seconds =
      (product(ceil_div(work.filters, split.rows),
               filter_cycles + product(ceil_div(work.tiles, split.columns), tile_cycles)) +
       kForkCycles) *
      kCycleSeconds;
  search.offer(plan);
}

// To move the samples of one tile of a vector of groups.
inline double group_tile_cycles(const Search& search, const TileSet& set, const Strided& tensor) {
  return product(used_area(set), channel_vector_cycles(search, tensor, set.group_stride));
}

}  // namespace convkit::cpu_costs
