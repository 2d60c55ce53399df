// Candidates of the GPU's matrix product over small planes.
#include "common/gpu_costs.h"
#include "common/toeplitz_layout.h"

namespace convkit {

void offer_gpu_toeplitz(Search& search) {
  // Beyond this side a block's samples fit no shared memory.
  constexpr int kLongestSide = 1 << 12;
  constexpr int kMostSlots = 4 * kBlockSamples;
  // Of the load-store unit, which bounds this kernel.
  constexpr double kStepCycles = 64;
  constexpr double kStoreCycles = 170;
  constexpr double kCyclesPerValue = 0.15;
  constexpr double kCyclesPerPacket = 0.13;
  const Problem& problem = search.problem;
  const Geometry& geometry = problem.geometry;
  const DeviceLimits& device = search.device;
  if (!search.wants(Algorithm::kImplicitGemm) || problem.result == Role::kWeight ||
      element_bytes(problem.dtype) != sizeof(uint16_t) || problem.sources() > 1 ||
      !uses_matrix_cores(search, problem.dtype) ||
      larger(geometry.y.stride, geometry.x.stride) > 1 ||
      larger(search.y.whole, search.x.whole) > kLongestSide || !search.offsets_fit_32_bits())
    return;
  // Threads form the addresses of absent samples too. Half the range is left for the pixels.
  if (product(kMostSlots, larger(problem.input.outer, problem.output.outer), sizeof(uint16_t)) >=
      product(kMaxExtent) / 2)
    return;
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
                down * across * kStepCycles + blocks * kStoreCycles * waste) +
        (values * waste + product(2, search.y.filter, search.x.filter)) * kCyclesPerValue +
        layout.packets() * kCyclesPerPacket;
    Plan plan{Algorithm::kImplicitGemm, Variant::kToeplitz};
    plan.launches = 1;
    plan.slots = slots;
    plan.splits = ceil_div(geometry.batch, slots);
    plan.seconds = kLaunchSeconds +
                   overlapped(workgroup_seconds(
                                  device, product(geometry.groups, problem.targets(), plan.splits),
                                  resident_workgroups(device, kToeplitzThreads,
                                                      kToeplitzThreads * kToeplitzWorkgroups,
                                                      layout.shared_bytes()),
                                  busy, busy + 4 * kMemoryLatencyCycles),
                              memory_seconds(device, search.tensor_bytes() * waste));
    if (search.wants_slots(slots)) search.offer(plan);
    if (slots >= geometry.batch) return;
  }
}

}  // namespace convkit
