// The cost model's picture of a GPU. Rates are those of one H100 multiprocessor; other GPUs are
// taken to have the same balance. Only the ratios between plans matter.
#pragma once

#include "common/gemm_layout.h"
#include "common/mending.h"
#include "common/search.h"

namespace convkit {

constexpr double kCycleSeconds = 1 / 1.75e9;
constexpr double kLaunchSeconds = 2.5e-6;
constexpr double kShortLaunchSeconds = 1.5e-6;  // of a kernel with little code to fetch
constexpr double kLanesPerCycle = 128;
constexpr double kMemoryBytesPerCycle = 12;
constexpr double kCacheBytesPerCycle = 36;
constexpr double kMemoryLatencyCycles = 900;

inline double memory_seconds(const DeviceLimits& device, double bytes) {
  return bytes / (kMemoryBytesPerCycle * device.processors) * kCycleSeconds;
}

// For `instructions` of single threads, spread over the whole GPU.
inline double issue_seconds(const DeviceLimits& device, double instructions) {
  return instructions / (kLanesPerCycle * device.processors) * kCycleSeconds;
}

// `threads_per_processor` is what the kernel's registers allow.
inline int resident_workgroups(const DeviceLimits& device, int threads, int threads_per_processor,
                               int shared_bytes) {
  return larger(smaller(threads_per_processor / round_up(threads, device.wavefront_size),
                        device.shared_bytes_per_processor / (shared_bytes + kReservedSharedBytes)),
                1);
}

// One workgroup keeps a processor busy for `busy` cycles, and takes `alone` cycles by itself.
// Resident workgroups hide one another's waits.
inline double workgroup_seconds(const DeviceLimits& device, double workgroups, int resident,
                                double busy, double alone) {
  const double queued = std::ceil(workgroups / device.processors);
  const double waves = std::floor(queued / resident);
  const double rest = queued - waves * resident;
  return (waves * overlapped(resident * busy, alone) +
          (rest > 0 ? overlapped(rest * busy, alone) : 0)) *
         kCycleSeconds;
}

// How many times its own bytes a thread's accesses cost when lanes go along rows of the images.
inline double row_access_waste(const Problem& problem) {
  const auto waste = [&](const Strided& tensor) {
    return clamped(tensor.column, 1, kSectorBytes / element_bytes(problem.dtype));
  };
  return product(waste(problem.input) + waste(problem.output)) / 2;
}

// The launch that mends results, and the one that zeroes a weight gradient's dropped taps.
inline int closing_launches(const Problem& problem) {
  return mending_launches(problem) + (has_dropped_taps(problem) ? 1 : 0);
}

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

inline double gemm_seconds(const DeviceLimits& device, const GemmWork& work,
                           const GemmShape& shape) {
  constexpr double kCoreSumsPerCycle = 32;  // of one step
  constexpr double kFmaPerCycle = 70;
  constexpr double kStepCycles = 200;
  constexpr double kSetupCycles = 900;
  const double area = product(kGemmRows, shape.columns);
  const double multiply = shape.matrix_cores
                              ? area / kCoreSumsPerCycle
                              : area * kStepBytes / element_bytes(work.dtype) / kFmaPerCycle;
  const double fetch =
      product(smaller(work.rows, kGemmRows) + smaller(work.columns, shape.columns), kStepBytes) /
      kCacheBytesPerCycle;
  const double gather =
      kGemmRows * work.left_gather_cycles + shape.columns * work.right_gather_cycles;
  const double step = larger(larger(multiply, fetch), gather + kStepCycles);
  const int blocking_loads =
      (work.left_gather_cycles > 0 ? 1 : 0) + (work.right_gather_cycles > 0 ? 1 : 0);
  const double wait = kMemoryLatencyCycles * (blocking_loads > 0 ? blocking_loads
                                              : shape.stages > 2 ? 0.5
                                                                 : 1);
  const double ends = kSetupCycles + area * work.result_cycles;
  return workgroup_seconds(
      device,
      product(work.matrices, ceil_div(work.rows, kGemmRows), ceil_div(work.columns, shape.columns)),
      resident_workgroups(device, shape, work.result_element_bytes), work.steps * step + ends,
      work.steps * wait + 3 * kMemoryLatencyCycles + ends);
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
      if (fits(shape) &&
          (search.options.gemm_columns == 0 || search.options.gemm_columns == columns))
        visit(shape);
      if (columns >= work.columns) break;
    }
  };
  if (on_cores) {
    apply_values(MatrixCoreColumns{}, for_widths);
  } else {
    apply_values(FmaColumns{}, for_widths);
  }
}

// A weight gradient's partial sums, and the launch that adds them up.
inline int64_t partial_sum_bytes(const Problem& problem, int64_t splits, int64_t taps) {
  return round_up(
      splits * problem.geometry.filters() * taps * element_bytes(arithmetic_type(problem.dtype)),
      kWorkspaceAlignment);
}
inline double partial_sum_seconds(const DeviceLimits& device, int64_t bytes) {
  return kLaunchSeconds + memory_seconds(device, static_cast<double>(bytes));
}

}  // namespace convkit
