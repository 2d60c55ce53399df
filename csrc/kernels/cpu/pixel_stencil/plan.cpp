#include "core/running_sum.h"
#include "cpu/pixel_stencil/algorithm.h"
#include "cpu/shared/costs.h"

namespace convkit::cpu {
namespace {

const Cost kProductCycles{"cpu.pixel_stencil.product_cycles", 0.55};
const Cost kLoadCycles{"cpu.pixel_stencil.load_cycles", 0.65};
// Beyond that, where a pixel is no whole count of vectors, so that loads cross cache lines.
const Cost kSplitLoadCycles{"cpu.pixel_stencil.split_load_cycles", 0.15};
// And for 16-bit elements.
const Cost kWideningCycles{"cpu.pixel_stencil.widening_cycles", 0.3};
const Cost kBlockCycles{"cpu.pixel_stencil.block_cycles", 40};
const Cost kMemoryShare{"cpu.pixel_stencil.memory_share", 1};

// The most that reach one result.
int64_t phase_taps(const Axis& axis) { return ceil_div(axis.kernel, axis.stride); }

template <class Algorithm>
void offer_patch(Search& search, int64_t rows, int64_t columns) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  PixelStencil::Config config{rows, columns, 1};
  const int bytes = vector_bytes(search.device);
  const PixelLayout layout(problem, config, bytes);
  config.threads = smaller(layout.tasks, search.device.processors);
  // The mean count of taps that reach a result. Rows in the padding are skipped.
  const auto met = [&](const Axis& axis) {
    const double taps = product(axis.kernel) / product(axis.stride);
    const double lost = product(larger(axis.padding, 0), axis.padding + 1) /
                        product(axis.output, axis.stride, axis.stride);
    return clamped(taps - lost, taps / 2, taps);
  };
  const double taps = product(geometry.x.kernel) / product(geometry.x.stride);
  const double load_cycles =
      costs[kLoadCycles] + (geometry.groups % lanes_of(search) == 0 ? 0 : costs[kSplitLoadCycles]) +
      (conversion_cycles(search) > 0 ? costs[kWideningCycles] : 0);
  const double block_cycles = met(geometry.z) * met(geometry.y) *
                                  (product(layout.results, taps, costs[kProductCycles]) +
                                   (layout.results + 2 * taps - 1) * load_cycles) +
                              layout.results * conversion_cycles(search) + costs[kBlockCycles];
  const double blocks =
      product(rows, ceil_div(columns, layout.results), layout.phases, layout.vectors);
  const int64_t pixel_bytes = layout.vectors * lanes_of(search) * element_bytes(problem.dtype);
  // A source slice that has left the core's cache is read again for each tap along the depth.
  const double source_bytes = product(ceil_div(rows + geometry.y.kernel - 1, geometry.y.stride),
                                      product(columns) + taps - 1, pixel_bytes);
  const bool is_cached = source_bytes * product(phase_taps(geometry.z) + 1) <= kCoreCacheBytes;
  const double moved = source_bytes / product(geometry.z.stride) +
                       product(rows, columns, layout.phases, pixel_bytes);
  const double traffic =
      moved * costs[kMemoryShare] /
          costs[search.tensor_bytes() <= kSharedCacheBytes ? kSharedCacheBytesPerCycle
                                                           : kMemoryBytesPerCycle] +
      (is_cached
           ? 0
           : source_bytes * larger(met(geometry.z) - 1, 0.0) / costs[kSharedCacheBytesPerCycle]);
  const double cycles = product(ceil_div(layout.tasks, config.threads),
                                blocks * block_cycles + traffic + costs[kBandCycles]) +
                        product(layout.thread_bytes / bytes, costs[kTransposedVectorCycles]) +
                        step_cycles(costs, config.threads);
  search.offer<Algorithm>(config, cycles * costs[kCycleSeconds]);
}

template <class Algorithm>
void offer_patches(Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  // The source rows that one row of results reads stay in a core's cache for the next.
  const int64_t column_bytes = phase_taps(geometry.z) * (phase_taps(geometry.y) + 1) *
                               geometry.groups * element_bytes(problem.dtype);
  const int64_t columns = even_piece(ceil_div(problem.target_size(geometry.x), geometry.x.stride),
                                     round_up(kCoreCacheBytes / column_bytes + 1, kPixelResults));
  for (int64_t rows = problem.target_size(geometry.y);; rows = ceil_div(rows, 2)) {
    offer_patch<Algorithm>(search, rows, columns);
    if (rows == 1) return;
  }
}

}  // namespace

bool PixelStencil::supports(const Search& search) {
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  for (const Axis& axis : {geometry.z, geometry.y, geometry.x}) {
    if ((axis.stride > 1 && !problem.transposed()) || axis.dilation > 1) return false;
  }
  return search.has_coverage && problem.result != Role::kWeight &&
         geometry.filters() == geometry.groups && geometry.groups >= lanes_of(search) &&
         problem.source().channel == 1 && problem.target().channel == 1 &&
         phase_taps(geometry.x) <= kPixelTaps &&
         product(phase_taps(geometry.z), phase_taps(geometry.y), phase_taps(geometry.x)) <=
             kLongestPlainSum;
}

void PixelStencil::offer(Search& search) { offer_patches<PixelStencil>(search); }

void VolumePixelStencil::offer(Search& search) { offer_patches<VolumePixelStencil>(search); }

Needs PixelStencil::needs(const Problem& problem, const DeviceLimits& device,
                          const Config& config) {
  return {1, config.threads * PixelLayout(problem, config, vector_bytes(device)).thread_bytes};
}

}  // namespace convkit::cpu
