// Marks non-finite footprints for the engines whose results leave in a later kernel.
//
// A wavefront reads a few columns of the samples that reach one band of result rows. Only if it
// finds something does it go over the results, from right to left. So the clean parts of an image
// are read about once, however wide the filter is.
#include "gpu/algorithms.h"
#include "gpu/non_finite.h"
#include "gpu/screening.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

struct Marking {
  Correlation correlation;
  const int* flags;
  int64_t flag_count;
};

CONVKIT_DEVICE RowBits of_any_lane(RowBits bits) {
  if (!any_lane(bits != from_lane(bits, 0))) return bits;
  for (int distance = kWavefrontSize / 2; distance > 0; distance /= 2)
    bits |= from_lane(bits, lane_index() ^ distance);
  return bits;
}

// Marks what the samples from column `first` on reach in the rows of `patch`.
CONVKIT_DEVICE void spread_columns(const Correlation& correlation, Patch patch, int first) {
  const Comb& signal = correlation.left.x;
  const Comb& filter = correlation.right.x;
  const Comb& result = correlation.result.x;
  const Run columns{first, signal.offset + first * signal.step,
                    smaller(signal.count - first, kWavefrontSize)};
  const RowBits reached = scan_columns(correlation, patch, columns);
  if (!any_lane(reached != 0)) return;
  RowBits pending = of_any_lane(reached);
  const bool is_solid = filter.step == 1 && signal.step == 1 &&
                        !any_lane(lane_index() < columns.count && reached != pending);
  const int last = columns.position + (columns.count - 1) * signal.step;
  const Run results = result.between(columns.position + 1 - filter.extent(), last + 1);
#pragma unroll 1
  for (int stop = results.first + results.count; stop > results.first && pending != 0;
       stop = patch.first_column) {
    patch.first_column = larger(stop - kWavefrontSize, results.first);
    patch.columns = stop - patch.first_column;
    const int begin = patch.first_column * result.step;
    const int end = (stop - 1) * result.step + 1;
    const bool reads_all =
        filter.step == 1 && end <= columns.position && begin + filter.extent() > last;
    // Either way each of these results reads a sample that reaches all pending rows.
    write_marks(correlation, patch,
                is_solid || reads_all
                    ? pending
                    : rows_marked(correlation, patch, columns, reached) & pending);
    if (filter.step > 1) continue;
    // A non-finite sample further left reaches all that remains, and its own wavefront marks that.
    Run nearer = signal.between(begin, smaller(end, columns.position));
    nearer.count = smaller(nearer.count, kWavefrontSize);
    const RowBits theirs = scan_columns(correlation, patch, nearer);
    if (any_lane(theirs != 0)) pending &= ~of_any_lane(theirs);
  }
}

CONVKIT_KERNEL(kThreads, 1)
mark_all(CONVKIT_PARAMETERS(Marking) job, int64_t /*first_workgroup*/) {
  int& is_needed = *reinterpret_cast<int*>(shared_memory());
  int found = 0;
#pragma unroll 8
  for (int64_t i = thread_index(); i < job.flag_count; i += kThreads) found |= job.flags[i];
  if (thread_index() == 0) is_needed = 0;
  __syncthreads();
  if (found != 0) atomicOr(&is_needed, 1);
  __syncthreads();
  if (is_needed != 0 || blockIdx.x == 0) await_previous_launch();
  if (is_needed == 0) return;
  const Correlation& correlation = job.correlation;
  const int height = correlation.result.y.count;
  const int64_t down = ceil_div(height, kPatchRows);
  const int64_t across = ceil_div(correlation.left.x.count, kWavefrontSize);
  const int64_t tasks = correlation.batch * correlation.extents.groups * down * across;
  constexpr int64_t kWavefronts = kThreads / kWavefrontSize;
  for (int64_t next = wavefront_index() * int64_t{gridDim.x} + blockIdx.x; next < tasks;
       next += gridDim.x * kWavefronts) {
    int64_t index = next;
    const auto y = static_cast<int>(take_digit(index, down)) * kPatchRows;
    const int64_t group = take_digit(index, correlation.extents.groups);
    const auto sample = static_cast<int>(take_digit(index, correlation.batch));
    // The leftmost columns have most to mark. As the slowest digit, they spread over all
    // wavefronts.
    spread_columns(
        correlation,
        {group, 0, correlation.extents.columns, sample, y, 0, smaller(height - y, kPatchRows), 0},
        static_cast<int>(index) * kWavefrontSize);
  }
}

}  // namespace

void mark_non_finite(const Correlation& correlation, const int* flags, int64_t count,
                     const Queue& queue) {
  if (!kChecksForNans) return;
  // One resident wave of workgroups: clean input pays only for their start.
  constexpr int64_t kWorkgroupsPerProcessor = 2;
  launch(mark_all,
         {kWorkgroupsPerProcessor * queue.device.processors, kThreads, sizeof(int), Start::kEarly},
         queue, Marking{correlation, flags, count});
}

}  // namespace convkit::gpu
