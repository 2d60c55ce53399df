// Marks non-finite footprints for the engines whose results leave in a later kernel.
#include "gpu/algorithms.h"
#include "gpu/non_finite.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

struct Marking {
  Correlation correlation;
  const int* flags;
  int64_t flag_count;
};

CONVKIT_KERNEL(kThreads, 1)
mark_all(CONVKIT_PARAMETERS(Marking) job, int64_t /*first_workgroup*/) {
  int& is_needed = *reinterpret_cast<int*>(shared_memory());
  if (thread_index() == 0) is_needed = 0;
  __syncthreads();
  int found = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < job.flag_count; i += kThreads) found |= job.flags[i];
  if (found != 0) atomicOr(&is_needed, 1);
  __syncthreads();
  if (is_needed == 0) return;
  const Correlation& correlation = job.correlation;
  const int height = correlation.result.y.count;
  const int width = correlation.result.x.count;
  const int64_t down = ceil_div(height, kPatchRows);
  const int64_t across = ceil_div(width, kWavefrontSize);
  const int64_t patches = correlation.batch * correlation.extents.groups * down * across;
  constexpr int64_t kWavefronts = kThreads / kWavefrontSize;
  for (int64_t next = wavefront_index() * int64_t{gridDim.x} + blockIdx.x; next < patches;
       next += gridDim.x * kWavefronts) {
    int64_t index = next;
    const auto x = static_cast<int>(take_digit(index, across)) * kWavefrontSize;
    const auto y = static_cast<int>(take_digit(index, down)) * kPatchRows;
    const int64_t group = take_digit(index, correlation.extents.groups);
    mark_patch(correlation, {group, 0, correlation.extents.columns, static_cast<int>(index), y, x,
                             smaller(height - y, kPatchRows), smaller(width - x, kWavefrontSize)});
  }
}

}  // namespace

void mark_non_finite(const Correlation& correlation, const int* flags, int64_t count,
                     const Queue& queue) {
  // One resident wave of workgroups: clean input pays only for their start.
  constexpr int64_t kWorkgroupsPerProcessor = 2;
  launch(mark_all, {kWorkgroupsPerProcessor * queue.device.processors, kThreads, sizeof(int)},
         queue, Marking{correlation, flags, count});
}

}  // namespace convkit::gpu
