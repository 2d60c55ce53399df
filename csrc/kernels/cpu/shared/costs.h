// The cost model's picture of a CPU. Costs count cycles of one core with two vector units.
#pragma once

#include "core/box_copy.h"
#include "cpu/shared/group_work.h"
#include "cpu/shared/isa.h"
#include "plan/search.h"

namespace convkit::cpu {

constexpr int64_t kCoreCacheBytes = 640 << 10;  // that one thread's data can count on
constexpr int64_t kSharedCacheBytes = 16 << 20;

inline const Cost kCycleSeconds{"cpu.cycle_seconds", 1 / 3e9};
inline const Cost kForkCycles{"cpu.fork_cycles", 6000};  // to hand work to the pool and wait for it
inline const Cost kLoneStepCycles{"cpu.lone_step_cycles", 3000};  // where one thread does it all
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

// What those take beyond that: for a value whose cache line is fetched for it alone; for a vector
// that is a small part of a channels-last pixel, or only partly filled; and for 16-bit elements.
inline const Cost kLoneValueCycles{"cpu.lone_value_cycles", 3};
inline const Cost kLoneVectorCycles{"cpu.lone_vector_cycles", 3};
inline const Cost kPartialVectorCycles{"cpu.partial_vector_cycles", 4};
inline const Cost kConvertedVectorCycles{"cpu.converted_vector_cycles", 2};
inline const Cost kConvertedValueCycles{"cpu.converted_value_cycles", 0.5};
// No prefetcher finds a lone vector, where the tensors outgrow the shared cache.
inline const Cost kFarVectorCycles{"cpu.far_vector_cycles", 10};
// For each pixel of a channels-last result whose channels different threads write.
inline const Cost kSharedPixelCycles{"cpu.shared_pixel_cycles", 20};
// For each value there, where the channels are written one after another.
inline const Cost kSharedValueCycles{"cpu.shared_value_cycles", 3.5};
// A larger workspace costs for each byte: it leaves the caches, and the largest are mapped afresh.
constexpr double kKeptWorkspaceBytes = 4 << 20;
inline const Cost kFreshByteCycles{"cpu.fresh_byte_cycles", 0.5};

// Of data that is gone through again and again, what the shared cache loses meanwhile.
inline double far_share(double bytes) { return bytes / (bytes + kSharedCacheBytes); }

inline double step_cycles(const CostTable& costs, int64_t threads) {
  return costs[threads > 1 ? kForkCycles : kLoneStepCycles];
}

inline int lanes_of(const Search& search) {
  return vector_bytes(search.device) / element_bytes(arithmetic_type(search.problem.dtype));
}

inline double conversion_cycles(const Search& search) {
  const DType dtype = search.problem.dtype;
  return dtype == arithmetic_type(dtype) ? 0 : search.costs[kConvertedVectorCycles];
}

// Of a cache line, what lies between values that are `step` apart.
inline double line_share(const Search& search, int64_t step) {
  const double bytes = product(step, element_bytes(search.problem.dtype));
  return smaller(bytes / kCacheLineBytes, 1.0);
}

// To move a vector of neighbouring pixels between a tensor and a buffer. `together` channels share
// the cache lines that they meet.
inline double pixel_vector_cycles(const Search& search, const Strided& tensor,
                                  int64_t together = 1) {
  const CostTable& costs = search.costs;
  if (tensor.column == 1) return costs[kPixelVectorCycles] + conversion_cycles(search);
  const double lines = line_share(search, tensor.column) / product(together);
  return (costs[kScatteredValueCycles] + lines * costs[kLoneValueCycles] +
          (conversion_cycles(search) > 0 ? costs[kConvertedValueCycles] : 0)) *
         lanes_of(search);
}

// To move a vector of one pixel's channels, which lie `lane_stride` apart.
inline double channel_vector_cycles(const Search& search, const Strided& tensor,
                                    int64_t lane_stride) {
  if (lane_stride != 1 && tensor.column != 1) return pixel_vector_cycles(search, tensor);
  return search.costs[lane_stride == 1 ? kChannelVectorCycles : kTransposedVectorCycles] +
         conversion_cycles(search);
}

// Beyond that, where a thread takes a small part of each pixel through all pixels.
inline double lone_vector_cycles(const Search& search, const Strided& tensor) {
  if (tensor.column * element_bytes(search.problem.dtype) <= kCacheLineBytes) return 0;
  return search.costs[kLoneVectorCycles] +
         far_share(search.tensor_bytes()) * search.costs[kFarVectorCycles];
}

// Both, where a thread takes one vector of groups through all its pixels.
inline double group_vector_cycles(const Search& search, const Strided& tensor,
                                  int64_t group_stride) {
  const int64_t groups = search.problem.geometry.groups;
  const int lanes = lanes_of(search);
  const double partial = groups % lanes == 0 ? 0 : 1 / product(ceil_div(groups, lanes));
  return channel_vector_cycles(search, tensor, group_stride) +
         partial * search.costs[kPartialVectorCycles] + lone_vector_cycles(search, tensor);
}

// Threads divide the channels of a channels-last tensor, and so take its lines from one another.
struct FalseSharing {
  double meetings = 0;  // of each thread
  double values = 0;    // that it writes to such a line

  FalseSharing(const Problem& problem, const Strided& tensor, double places, int64_t threads) {
    if (threads == 1 || !tensor.channels_last()) return;
    const double per_line = product(kCacheLineBytes) / element_bytes(problem.dtype);
    const double own = product(tensor.column) / product(threads);
    // Threads that start several lines apart seldom meet.
    meetings = places * smaller(1.0, per_line / own);
    values = smaller(own, per_line);
  }

  double cycles(const CostTable& costs) const { return meetings * costs[kSharedPixelCycles]; }
  double cycles_by_planes(const CostTable& costs) const {
    return cycles(costs) + meetings * values * costs[kSharedValueCycles];
  }
};

// Where the rows of `threads` divide the channels of an image.
inline FalseSharing image_sharing(const Search& search, Split threads) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const double pixels =
      product(geometry.batch, problem.target_size(geometry.y), problem.target_size(geometry.x));
  return {problem, problem.target(), pixels / product(threads.columns),
          problem.result == Role::kWeight ? 1 : threads.rows};
}

// Where `threads` divide the inputs of a weight's gradient.
inline FalseSharing weight_sharing(const Search& search, int64_t threads) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  return {problem, problem.weight, product(geometry.groups, geometry.outputs, geometry.taps()),
          problem.result == Role::kWeight ? threads : 1};
}

inline double fresh_workspace_cycles(const CostTable& costs, int64_t bytes) {
  return larger(product(bytes) - kKeptWorkspaceBytes, 0) * costs[kFreshByteCycles];
}

inline const Cost kFarWeightCycles{"cpu.far_weight_cycles", 0.1};  // for a byte

// A band fetches anew the packed weights that a core's cache does not hold.
inline double far_weight_cycles(const CostTable& costs, double bytes) {
  return larger(bytes - kCoreCacheBytes, 0) * costs[kFarWeightCycles];
}

inline const Cost kCopiedRowCycles{"cpu.copied_row_cycles", 12};
inline const Cost kCopiedValueCycles{"cpu.copied_value_cycles", 2.5};

inline double copy_seconds(const Search& search, const BoxCopy& copy) {
  const CostTable& costs = search.costs;
  const double value_cycles = copy.moves_bits() && copy.has_dense_rows()
                                  ? 2 * element_bytes(copy.to_type) / costs[kMemoryBytesPerCycle]
                                  : costs[kCopiedValueCycles];
  const double cycles =
      product(copy.rows(), costs[kCopiedRowCycles] + product(copy.dims[0].count, value_cycles));
  return smaller(cycles, cycles / search.device.processors + costs[kForkCycles]) *
         costs[kCycleSeconds];
}

// Offers an algorithm with a group in each lane, for two ways to divide its work.
template <class Algorithm>
void offer_group_lanes(Search& search, Tile tile, const Correlation& correlation,
                       double filter_cycles, double tile_cycles) {
  const GroupLaneWork work(correlation, lanes_of(search));
  const auto offer = [&](Split split) {
    const double cycles =
        product(ceil_div(work.filters, split.rows),
                filter_cycles + product(ceil_div(work.tiles, split.columns), tile_cycles)) +
        image_sharing(search, split).cycles(search.costs) +
        step_cycles(search.costs, split.count());
    search.offer<Algorithm>({{tile, split}}, cycles * search.costs[kCycleSeconds]);
  };
  const int threads = search.device.processors;
  const Split even =
      split_2d(threads, work.filters, correlation.is_weight_gradient() ? 1 : work.tiles);
  offer(even);
  if (image_sharing(search, even).meetings > 0) offer(split_2d(threads, 1, work.tiles));
}

// To move the samples of one tile of a vector of groups.
inline double group_tile_cycles(const Search& search, const TileSet& set, const Strided& tensor) {
  return product(used_area(set), group_vector_cycles(search, tensor, set.group_stride));
}

}  // namespace convkit::cpu
