// The time of a matrix product, and the shapes that it may take.
#pragma once

#include "gpu/shared/costs.h"
#include "gpu/shared/gemm_shape.h"

namespace convkit::gpu {

inline const Cost kCoreSumsPerCycle{"gpu.gemm.core_sums_per_cycle", 32};  // of one step
inline const Cost kFmaPerCycle{"gpu.gemm.fma_per_cycle", 70};
inline const Cost kFetchBytesPerCycle{"gpu.gemm.fetch_bytes_per_cycle", 30};
// Of the time of a row of the left operand, for a column of the right one.
inline const Cost kRightFetchShare{"gpu.gemm.right_fetch_share", 0.5};
inline const Cost kGemmStepCycles{"gpu.gemm.step_cycles", 200};
inline const Cost kGemmSetupCycles{"gpu.gemm.setup_cycles", 900};
inline const Cost kGatherWaitCycles{"gpu.gemm.gather_wait_cycles", 900};
inline const Cost kLoneGatherFactor{"gpu.gemm.lone_gather_factor", 1.2};

// A batch of equal matrix products.
struct GemmWork {
  DType dtype;
  double matrices;
  int64_t rows;
  int64_t columns;
  double steps;
  // Cycles to fetch one row of one step, beyond the cache's own time; zero for plain packets.
  double left_gather_cycles;
  double right_gather_cycles;
  int result_element_bytes;  // as staged in shared memory
  double result_cycles;      // to store one result
};

// Matrix cores add their products plainly. For 16-bit and TF32 operands, a sum of this many terms
// is still within the promised accuracy. A weight gradient's sums are cheap to split, so they keep
// further below it.
constexpr int64_t kLongestCoreSum = 1 << 16;
constexpr int64_t kLongestGradientSum = 1 << 14;

inline bool uses_matrix_cores(const Search& search, DType operands) {
  const DeviceLimits& device = search.device;
  if (!search.options.allow_matrix_cores) return false;
  if (operands != DType::kFloat32) return device.matrix_cores_16bit;
  // TF32 is as exact as a 16-bit layer's own values.
  const Geometry& geometry = search.problem.geometry;
  const bool mixes_channels = geometry.inputs > 1 || geometry.outputs > 1;
  const bool may_round =
      mixes_channels && (search.options.allow_tf32 || search.problem.dtype != DType::kFloat32);
  return device.matrix_cores_float32 || (device.matrix_cores_tf32 && may_round);
}

inline int resident_workgroups(const DeviceLimits& device, const GemmShape& shape,
                               int result_element_bytes) {
  return resident_workgroups(device, kGemmThreads,
                             kGemmThreads * gemm_workgroups(shape.columns, shape.matrix_cores),
                             gemm_shared_bytes(shape, result_element_bytes));
}

inline double gemm_seconds(const Search& search, const GemmWork& work, const GemmShape& shape) {
  const CostTable& costs = search.costs;
  const double area = product(kGemmRows, shape.columns);
  const double multiply = shape.matrix_cores
                              ? area / costs[kCoreSumsPerCycle]
                              : area * kStepBytes / element_bytes(work.dtype) / costs[kFmaPerCycle];
  const double fetch = (product(smaller(work.rows, kGemmRows)) +
                        product(smaller(work.columns, shape.columns), costs[kRightFetchShare])) *
                       kStepBytes / costs[kFetchBytesPerCycle];
  const double gather =
      kGemmRows * work.left_gather_cycles + shape.columns * work.right_gather_cycles;
  const double step = larger(larger(multiply, fetch), gather + costs[kGemmStepCycles]);
  const int blocking_loads =
      (work.left_gather_cycles > 0 ? 1 : 0) + (work.right_gather_cycles > 0 ? 1 : 0);
  const double wait =
      blocking_loads > 0
          ? blocking_loads * costs[kGatherWaitCycles] + gather * costs[kLoneGatherFactor]
          : costs[kMemoryLatencyCycles] * (shape.stages > 2 ? 0.5 : 1);
  const double ends = costs[kGemmSetupCycles] + area * work.result_cycles;
  return workgroup_seconds(
      search,
      product(work.matrices, ceil_div(work.rows, kGemmRows), ceil_div(work.columns, shape.columns)),
      resident_workgroups(search.device, shape, work.result_element_bytes),
      work.steps * step + ends, work.steps * wait + 3 * costs[kMemoryLatencyCycles] + ends);
}

// Calls visit(shape) for each shape that the device can run.
template <class Visit>
void for_each_gemm_shape(const Search& search, const GemmWork& work, const Visit& visit) {
  const DeviceLimits& device = search.device;
  const bool on_cores = uses_matrix_cores(search, work.dtype);
  const auto for_widths = [&](auto... widths) {
    for (const int columns : {widths...}) {
      const auto fits = [&](const GemmShape& shape) {
        return gemm_shared_bytes(shape, work.result_element_bytes) <= device.shared_bytes;
      };
      GemmShape shape{columns, 3, on_cores};
      if (!device.async_copies || work.left_gather_cycles > 0 || !fits(shape)) shape.stages = 2;
      if (fits(shape) && search.allows("gemm_columns", columns)) visit(shape);
      if (columns >= work.columns) break;
    }
  };
  if (on_cores) {
    apply_values(MatrixCoreColumns{}, for_widths);
  } else {
    apply_values(FmaColumns{}, for_widths);
  }
}

}  // namespace convkit::gpu
