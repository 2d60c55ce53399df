// The last step of a weight gradient that several workgroups summed: no atomics, a fixed order.
#include "core/running_sum.h"
#include "gpu/device/platform.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

constexpr int kThreads = 256;

// A weight has fewer than 2^31 elements, so offsets within one split fit 32 bits.
struct Reduction {
  Strided weight;
  PartialSums partial;
  Divider by_input;
  Divider by_row;
  Divider by_column;
  int count;
  int teams;  // threads that share one sum; a power of two
};

CONVKIT_DEVICE int offset_in(const Strided& tensor, int output, int input, int row, int column) {
  return output * static_cast<int>(tensor.outer) + input * static_cast<int>(tensor.channel) +
         row * static_cast<int>(tensor.row) + column * static_cast<int>(tensor.column);
}

// Neighbouring threads take neighbouring sums; teams take every teams-th split.
template <class Element>
CONVKIT_KERNEL(kThreads, 1)
add_splits(CONVKIT_PARAMETERS(Reduction) job, int64_t first_workgroup) {
  using Real = Arithmetic<Element>;
  const PartialSums& partial = job.partial;
  const int width = kThreads >> exponent_of(job.teams);
  const int team = thread_index() >> exponent_of(width);
  int output =
      static_cast<int>(workgroup_index(first_workgroup)) * width + (thread_index() & (width - 1));
  const bool exists = output < job.count;
  const bool inputs_first = partial.sums.channel == 1;
  int input = inputs_first ? job.by_input.take_digit(output) : 0;
  const int x = job.by_column.take_digit(output);
  const int y = job.by_row.take_digit(output);
  if (!inputs_first) input = job.by_input.take_digit(output);

  await_previous_launch();
  Real sum = 0;
  const int row = y - static_cast<int>(partial.y.first);
  const int column = x - static_cast<int>(partial.x.first);
  if (exists && row >= 0 && row < partial.y.count && column >= 0 && column < partial.x.count) {
    constexpr int kInFlight = 4;
    const auto splits = static_cast<int>(partial.splits);
    const Real* next = static_cast<const Real*>(partial.sums.data) + team * partial.split_stride +
                       offset_in(partial.sums, output, input, row, column);
    Real recent = 0;
    const int64_t step = job.teams * partial.split_stride;
#pragma unroll 1
    for (int split = team; split < splits; split += kInFlight * job.teams) {
      Real terms[kInFlight] = {};
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        if (split + i * job.teams < splits) terms[i] = *next;
        next += step;
      });
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED { recent += terms[i]; });
      fold(sum, recent);
    }
  }
  if (job.teams > 1) {
    Real* const sums = reinterpret_cast<Real*>(shared_memory()) + thread_index();
    *sums = sum;
    __syncthreads();
    if (team != 0) return;
    for (int other = 1; other < job.teams; ++other) sum += sums[other * width];
  }
  if (exists)
    narrow(sum, static_cast<Element*>(job.weight.data)[offset_in(job.weight, output, input, y, x)]);
}

constexpr int kSplitsPerThread = 8;
constexpr int kDenseSums = kVectorBytes / sizeof(float);  // of a thread

// The same for a few splits of many float32 sums that lie as the weight does, where finding its
// sum would be most of a thread's work.
template <class Element>
CONVKIT_KERNEL(kThreads, 1)
add_dense_splits(CONVKIT_PARAMETERS(Reduction) job, int64_t first_workgroup) {
  const int64_t first = (workgroup_index(first_workgroup) * kThreads + thread_index()) * kDenseSums;
  await_previous_launch();
  if (first >= job.count) return;
  const float* next = static_cast<const float*>(job.partial.sums.data) + first;
  float sums[kDenseSums] = {};
#pragma unroll 2
  for (int split = 0; split < job.partial.splits; ++split, next += job.partial.split_stride) {
    const auto terms = *reinterpret_cast<const Values<float, kDenseSums>*>(next);
    static_for<kDenseSums>([&](int i) CONVKIT_FLATTENED { sums[i] += terms.at[i]; });
  }
  Values<Element, kDenseSums> results;
  static_for<kDenseSums>([&](int i) CONVKIT_FLATTENED { narrow(sums[i], results.at[i]); });
  store_whole(*reinterpret_cast<decltype(results)*>(static_cast<Element*>(job.weight.data) + first),
              results);
}

bool are_dense(const Problem& problem, const PartialSums& partial, int64_t count) {
  const Geometry& geometry = problem.geometry;
  const auto is_alike = [&](int64_t size, int64_t Strided::* stride) {
    return size == 1 || problem.weight.*stride == partial.sums.*stride;
  };
  const auto addresses = reinterpret_cast<uintptr_t>(problem.weight.data) |
                         reinterpret_cast<uintptr_t>(partial.sums.data);
  return problem.dtype != DType::kFloat64 && partial.splits <= kSplitsPerThread &&
         partial.split_stride == count && count % kDenseSums == 0 &&
         addresses % kVectorBytes == 0 &&
         is_alike(geometry.groups * geometry.outputs, &Strided::outer) &&
         is_alike(geometry.inputs, &Strided::channel) &&
         is_alike(geometry.y.kernel, &Strided::row) &&
         is_alike(geometry.x.kernel, &Strided::column);
}

}  // namespace

void add_partial_sums(const Problem& problem, const PartialSums& partial, const Queue& queue) {
  constexpr int kMostTeams = 32;
  const Geometry& geometry = problem.geometry;
  const int64_t count = geometry.filters() * geometry.y.kernel * geometry.x.kernel;
  const int64_t resident_threads = int64_t{queue.device.processors} * kMaxWorkgroupSize;
  int teams = 1;
  while (teams < kMostTeams && partial.splits > teams * kSplitsPerThread &&
         count * teams < resident_threads) {
    teams *= 2;
  }
  const Reduction job{problem.weight,
                      partial,
                      Divider(geometry.inputs),
                      Divider(geometry.y.kernel),
                      Divider(geometry.x.kernel),
                      static_cast<int>(count),
                      teams};
  if (are_dense(problem, partial, count)) {
    return with_element<float>(problem.weight_dtype(), [&](auto element) {
      launch(add_dense_splits<decltype(element)>,
             {ceil_div(count, kThreads * kDenseSums), kThreads, 0, Start::kEarly}, queue, job);
    });
  }
  const int shared_bytes = kThreads * element_bytes(arithmetic_type(problem.dtype));
  with_any_element(problem.weight_dtype(), [&](auto element) {
    launch(add_splits<decltype(element)>,
           {ceil_div(count, kThreads / teams), kThreads, shared_bytes, Start::kEarly}, queue, job);
  });
}

void add_partial_rows(DType dtype, void* result, int64_t count, void* rows, int64_t splits,
                      const Queue& queue) {
  Problem row{};
  row.dtype = dtype;
  row.geometry = {1, 1, 1, 1, kAbsentAxis, kAbsentAxis};
  row.geometry.x.kernel = count;
  row.weight = {result, 0, 0, 0, 1};
  add_partial_sums(
      row, splits == 0 ? PartialSums{} : PartialSums::of_all_taps(rows, row.geometry, splits),
      queue);
}

void zero_dropped_taps(const Problem& problem, const Queue& queue) {
  if (!has_dropped_taps(problem)) return;
  // A weight gradient is dense in memory, so it can be taken for one row.
  add_partial_rows(problem.weight_dtype(), problem.weight.data,
                   problem.geometry.filters() * problem.geometry.taps(), nullptr, 0, queue);
}

}  // namespace convkit::gpu
