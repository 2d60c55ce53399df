#include "gpu/shared/gemm_costs.h"
#include "gpu/toeplitz/algorithm.h"
#include "gpu/toeplitz/layout.h"

namespace convkit::gpu {
namespace {

constexpr int kMostSlots = 4 * kBlockSamples;

// Of the load-store unit, which bounds this kernel.
const Cost kStepCycles{"gpu.toeplitz.step_cycles", 64};
const Cost kStoreCycles{"gpu.toeplitz.store_cycles", 170};
const Cost kCyclesPerValue{"gpu.toeplitz.cycles_per_value", 0.15};
const Cost kCyclesPerPacket{"gpu.toeplitz.cycles_per_packet", 0.13};

}  // namespace

bool Toeplitz::supports(const Search& search) {
  // Beyond this side a block's samples fit no shared memory.
  constexpr int kLongestSide = 1 << 12;
  const Problem& problem = search.problem;
  // Threads form the addresses of absent samples too. Half the range is left for the pixels.
  const bool reaches_all_slots =
      product(kMostSlots, larger(problem.input.outer, problem.output.outer), sizeof(uint16_t)) <
      product(kMaxExtent) / 2;
  return search.has_coverage && problem.result != Role::kWeight &&
         element_bytes(problem.dtype) == sizeof(uint16_t) && problem.sources() == 1 &&
         uses_matrix_cores(search, problem.dtype) &&
         larger(problem.geometry.y.stride, problem.geometry.x.stride) == 1 &&
         larger(search.y.whole, search.x.whole) <= kLongestSide && search.offsets_fit_32_bits() &&
         reaches_all_slots;
}

void Toeplitz::offer(Search& search) {
  const CostTable& costs = search.costs;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const DeviceLimits& device = search.device;
  const Correlation correlation = whole_planes(problem);
  for (int slots = kBlockSamples; slots <= kMostSlots; slots *= 2) {
    const ToeplitzLayout layout(correlation, slots);
    if (product(slots, layout.plane_pitch, kVectorBytes) > device.shared_bytes ||
        layout.shared_bytes() > device.shared_bytes)
      return;
    double down = 0;
    double across = 0;
    for (int y = 0; y < layout.y.results; y += kBlockRows) down += layout.steps_down(y).count;
    for (int x = 0; x < layout.x.results; x += kBlockColumns)
      across += layout.steps_across(x).count;
    const double blocks =
        product(ceil_div(layout.y.results, kBlockRows), ceil_div(layout.x.results, kBlockColumns));
    const double waste = row_access_waste(problem);
    const double values = product(slots, layout.y.source.count, layout.x.source.count);
    const double busy =
        product(slots / kBlockSamples,
                down * across * costs[kStepCycles] + blocks * costs[kStoreCycles] * waste) +
        (values * waste + product(2, search.y.filter, search.x.filter)) * costs[kCyclesPerValue] +
        layout.packets() * costs[kCyclesPerPacket];
    const double seconds =
        costs[kLaunchSeconds] +
        overlapped(
            workgroup_seconds(
                search,
                product(geometry.groups, problem.targets(), ceil_div(geometry.batch, slots)),
                resident_workgroups(device, kToeplitzThreads,
                                    kToeplitzThreads * kToeplitzWorkgroups, layout.shared_bytes()),
                busy, busy + 4 * costs[kMemoryLatencyCycles]),
            memory_seconds(search, search.tensor_bytes() * waste));
    search.offer<Toeplitz>({slots}, seconds);
    if (slots >= geometry.batch) return;
  }
}

Needs Toeplitz::needs(const Problem& /*problem*/, const DeviceLimits& /*device*/,
                      const Config& /*config*/) {
  return {1};
}

}  // namespace convkit::gpu
