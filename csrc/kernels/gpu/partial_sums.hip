// The last step of a weight gradient that several workgroups summed: no atomics, a fixed order.
#include "gpu/algorithms.h"
#include "gpu/platform.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

struct Reduction {
  Geometry geometry;
  Strided weight;
  PartialSums partial;
  int64_t count;
  int teams;  // threads that share one sum
};

// Neighbouring threads take neighbouring weights; teams take every teams-th split.
template <class Element>
CONVKIT_KERNEL(kThreads, 1)
add_splits(CONVKIT_PARAMETERS(Reduction) job, int64_t first_workgroup) {
  using Real = Arithmetic<Element>;
  const Geometry& geometry = job.geometry;
  const PartialSums& partial = job.partial;
  const int width = kThreads / job.teams;
  const int team = thread_index() / width;
  int64_t output = workgroup_index(first_workgroup) * width + thread_index() % width;
  const bool exists = output < job.count;
  const bool inputs_first = partial.sums.channel == 1;
  int64_t input = inputs_first ? take_digit(output, geometry.inputs) : 0;
  const int64_t x = take_digit(output, geometry.x.kernel);
  const int64_t y = take_digit(output, geometry.y.kernel);
  if (!inputs_first) input = take_digit(output, geometry.inputs);

  Real sum = 0;
  const int64_t row = y - partial.y.first;
  const int64_t column = x - partial.x.first;
  if (exists && row >= 0 && row < partial.y.count && column >= 0 && column < partial.x.count) {
    const Strided& sums = partial.sums;
    const Real* first = static_cast<const Real*>(sums.data) + output * sums.outer +
                        input * sums.channel + row * sums.row + column * sums.column;
#pragma unroll 8
    for (int64_t split = team; split < partial.splits; split += job.teams) {
      sum += first[split * partial.split_stride];
    }
  }
  if (job.teams > 1) {
    Real* const sums = reinterpret_cast<Real*>(shared_memory()) + thread_index();
    *sums = sum;
    __syncthreads();
    if (team != 0) return;
    for (int other = 1; other < job.teams; ++other) sum += sums[other * width];
  }
  if (!exists) return;
  const Strided& weight = job.weight;
  narrow(sum, static_cast<Element*>(weight.data)[output * weight.outer + input * weight.channel +
                                                 y * weight.row + x * weight.column]);
}

}  // namespace

void add_partial_sums(const Problem& problem, const PartialSums& partial, const Queue& queue) {
  constexpr int kSplitsPerThread = 8;
  constexpr int kMostTeams = 32;
  const Geometry& geometry = problem.geometry;
  const int64_t count =
      geometry.groups * geometry.outputs * geometry.inputs * geometry.y.kernel * geometry.x.kernel;
  const int64_t resident_threads = int64_t{queue.device.processors} * kMaxWorkgroupSize;
  int teams = 1;
  while (teams < kMostTeams && partial.splits > teams * kSplitsPerThread &&
         count * teams < resident_threads) {
    teams *= 2;
  }
  const int shared_bytes = kThreads * element_bytes(arithmetic_type(problem.dtype));
  with_any_element(problem.dtype, [&](auto element) {
    launch(add_splits<decltype(element)>,
           {ceil_div(count, kThreads / teams), kThreads, shared_bytes}, queue,
           Reduction{geometry, problem.weight, partial, count, teams});
  });
}

void zero_dropped_taps(const Problem& problem, const Queue& queue) {
  if (has_dropped_taps(problem)) add_partial_sums(problem, PartialSums{}, queue);
}

}  // namespace convkit::gpu
