// The cost model's picture of a CPU. Costs count cycles of one core with two vector units.
#pragma once

#include "cpu/shared/group_work.h"
#include "cpu/shared/isa.h"
#include "plan/search.h"

namespace convkit::cpu {

constexpr int64_t kCoreCacheBytes = 640 << 10;  // that one thread's data can count on
constexpr int64_t kSharedCacheBytes = 16 << 20;

inline const Cost kCycleSeconds{"cpu.cycle_seconds", 1 / 3e9};
inline const Cost kForkCycles{"cpu.fork_cycles", 6000};  // to hand work to the pool and wait for it
inline const Cost kSharedCacheBytesPerCycle{"cpu.shared_cache_bytes_per_cycle", 16};
inline const Cost kMemoryBytesPerCycle{"cpu.memory_bytes_per_cycle", 5};
inline const Cost kBandCycles{"cpu.band_cycles", 300};
// A multiply-add, where all loads are aligned.
inline const Cost kAlignedProductCycles{"cpu.aligned_product_cycles", 0.7};
// To move a vector between a tensor and a buffer; or one value, where they lie apart.
inline const Cost kPixelVectorCycles{"cpu.pixel_vector_cycles", 2.5};
inline const Cost kChannelVectorCycles{"cpu.channel_vector_cycles", 3};
inline const Cost kTransposedVectorCycles{"cpu.transposed_vector_cycles", 8};
inline const Cost kScatteredValueCycles{"cpu.scattered_value_cycles", 2};

inline int lanes_of(const Search& search) {
  return vector_bytes(search.device) / element_bytes(arithmetic_type(search.problem.dtype));
}

// To move a vector of neighbouring pixels between a tensor and a buffer.
inline double pixel_vector_cycles(const Search& search, const Strided& tensor) {
  return tensor.column == 1 ? search.costs[kPixelVectorCycles]
                            : search.costs[kScatteredValueCycles] * lanes_of(search);
}

// To move a vector of one pixel's channels, which lie `lane_stride` apart.
inline double channel_vector_cycles(const Search& search, const Strided& tensor,
                                    int64_t lane_stride) {
  return lane_stride == 1     ? search.costs[kChannelVectorCycles]
         : tensor.column == 1 ? search.costs[kTransposedVectorCycles]
                              : pixel_vector_cycles(search, tensor);
}

// Divides the work of an algorithm with a group in each lane, and offers it.
template <class Algorithm>
void offer_group_lanes(Search& search, Tile tile, const Correlation& correlation,
                       double filter_cycles, double tile_cycles) {
  const GroupLaneWork work(correlation, lanes_of(search));
  const Split split = split_2d(search.device.processors, work.filters,
                               correlation.is_weight_gradient() ? 1 : work.tiles);
  const double cycles =
      product(ceil_div(work.filters, split.rows),
              filter_cycles + product(ceil_div(work.tiles, split.columns), tile_cycles)) +
      search.costs[kForkCycles];
  search.offer<Algorithm>({{tile, split}}, cycles * search.costs[kCycleSeconds]);
}

// To move the samples of one tile of a vector of groups.
inline double group_tile_cycles(const Search& search, const TileSet& set, const Strided& tensor) {
  return product(used_area(set), channel_vector_cycles(search, tensor, set.group_stride));
}

}  // namespace convkit::cpu
