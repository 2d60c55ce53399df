// Volumes (spectral/stacks.h): columns, rows, the sums along the depth, inverse rows and inverse
// columns, each through the workspace.
#include "gpu/large_tiles/passes.h"
#include "gpu/large_tiles/stack_layout.h"
#include "gpu/shared/mend_results.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {
namespace {

// Neighbouring lanes take this many bins. The rest of a workgroup takes other results of the same
// ones, and so finds most of its loads in the cache.
constexpr int kBinLanes = 32;

struct DepthJob {
  DepthSums sums;
  int64_t bins;  // a multiple of kBinLanes
  const void* left;
  const void* right;
  void* result;
  void* carries;  // may be null
};

// Adds one stack's products to a block of results. The right operand slides, and is zero past its
// ends. A zero in place of the left one would spread a non-finite tap over slices that it misses.
template <class Value, int kBlock>
CONVKIT_DEVICE void add_stack(const DepthJob& job, const Value* left, const Value* right, int first,
                              Value (&totals)[kBlock]) {
  const DepthSums& sums = job.sums;
  const Span read = sums.lefts_of(first, kBlock);
  const auto right_at = [&](int index) CONVKIT_FLATTENED {
    Value value{0, 0};
    if (index >= 0 && index < sums.rights) value = right[index * job.bins];
    return value;
  };
  // Result i meets the j-th of a turn's lefts with window[kBlock - 1 + j - i].
  Value window[2 * kBlock - 1];
  int next_right = read.first - first + sums.shift;
  static_for<kBlock - 1>([&](int i) CONVKIT_FLATTENED {
    window[kBlock + i] = right_at(next_right - (kBlock - 1) + i);
  });
  Value recent[kBlock] = {};
  left += read.first * job.bins;
#pragma unroll 1
  for (int done = 0; done < read.count; done += kBlock, next_right += kBlock) {
    Value values[kBlock] = {};
    static_for<kBlock - 1>([&](int i) CONVKIT_FLATTENED { window[i] = window[kBlock + i]; });
    static_for<kBlock>([&](int j) CONVKIT_FLATTENED {
      window[kBlock - 1 + j] = right_at(next_right + j);
      if (done + j < read.count) values[j] = left[(done + j) * job.bins];
    });
    static_for<kBlock>([&](int j) CONVKIT_FLATTENED {
      if (done + j >= read.count) return;
      static_for<kBlock>([&](int i) CONVKIT_FLATTENED {
        add_times_conjugate(recent[i], values[j], window[kBlock - 1 + j - i]);
      });
    });
    if ((done + kBlock) % kLongestPlainSum == 0 || done + kBlock >= read.count)
      static_for<kBlock>([&](int i) CONVKIT_FLATTENED { fold(totals[i], recent[i]); });
  }
}

template <class Real>
constexpr int kBlockOf = kDepthBlock * sizeof(float) / sizeof(Real);

template <class Real>
CONVKIT_KERNEL(kDepthThreads, 2)
sum_along_depth(CONVKIT_PARAMETERS(DepthJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  constexpr int kBlock = kBlockOf<Real>;
  const DepthSums& sums = job.sums;
  int64_t group = (workgroup_index(first_workgroup) * kDepthThreads + thread_index()) / kBinLanes;
  const int first = static_cast<int>(take_digit(group, ceil_div(sums.results, kBlock))) * kBlock;
  const int64_t bin =
      take_digit(group, job.bins / kBinLanes) * kBinLanes + thread_index() % kBinLanes;
  const int64_t result_stack = group;
  const int64_t own_stack = take_digit(group, sums.result_stacks());
  if (group >= sums.groups) return;

  Value totals[kBlock] = {};
  const int64_t first_stack = group * sums.stacks + own_stack;
  const int64_t stop_stack = first_stack + (sums.shares_right ? 1 : sums.stacks);
#pragma unroll 1
  for (int64_t stack = first_stack; stack < stop_stack; ++stack) {
    add_stack(job, static_cast<const Value*>(job.left) + stack * sums.lefts * job.bins + bin,
              static_cast<const Value*>(job.right) +
                  (sums.shares_right ? group : stack) * sums.rights * job.bins + bin,
              first, totals);
  }
  const int64_t offset = (result_stack * sums.results + first) * job.bins + bin;
  static_for<kBlock>([&](int i) CONVKIT_FLATTENED {
    if (first + i >= sums.results) return;
    const int64_t at = offset + i * job.bins;
    add_part(static_cast<Value*>(job.result)[at],
             job.carries == nullptr ? nullptr : static_cast<Value*>(job.carries) + at, totals[i],
             sums.is_first_part);
  });
}

class StackEngine {
 public:
  StackEngine(const Stacks& stacks, const LargeStacks::Config& config, char* workspace,
              const Queue& queue)
      : stacks_(stacks),
        shape_(stack_shape(config, stacks, queue.device)),
        layout_(shape_, stacks, config.chunk),
        tile_(config, shape_.real),
        workspace_(workspace),
        queue_(queue),
        columns_{tile_, shape_.columns, {}, {}, flags(), overflow_flag(), true} {}

  TroubleFlags troubles() const { return {flags(), layout_.flag_count, overflow_flag()}; }

  // It waits for the left operand, so that their columns share a launch.
  void transform_right(const TileBox& box) {
    columns_.right = column_work(shape_, stacks_.correlation.right, box,
                                 {workspace_ + layout_.right, shape_.right});
  }

  void transform_left(const TileBox& box) {
    columns_.left = column_work(shape_, stacks_.correlation.left, box,
                                {workspace_ + layout_.left, shape_.left});
    launch_column_transforms(columns_, Start::kInTurn, queue_);
    for (ColumnWork* work : {&columns_.right, &columns_.left}) {
      if (std::exchange(work->workgroups, 0) > 0)
        launch_row_transforms(rows_in_place(tile_, shape_, *work), Start::kInTurn, queue_);
    }
    columns_.clears_flags = false;
  }

  void sum(const DepthSums& sums) const {
    const DepthJob job{sums,
                       tile_.values(),
                       workspace_ + layout_.left,
                       workspace_ + layout_.right,
                       workspace_ + layout_.result,
                       layout_.carries < 0 ? nullptr : workspace_ + layout_.carries};
    with_arithmetic(shape_.real, [&](auto real) {
      using Real = decltype(real);
      const int64_t threads =
          sums.groups * sums.result_stacks() * job.bins * ceil_div(sums.results, kBlockOf<Real>);
      launch(sum_along_depth<Real>, {ceil_div(threads, kDepthThreads), kDepthThreads}, queue_, job);
    });
  }

  void invert(const TileBox& box) const {
    const ColumnWork work = column_work(shape_, stacks_.correlation.result, box,
                                        {workspace_ + layout_.result, shape_.result});
    launch_row_inverses(rows_in_place(tile_, shape_, work), queue_);
    launch_column_inverses(
        {tile_, shape_.columns, work, stacks_.correlation.bias, overflow_flag(), 0}, queue_);
  }

 private:
  int* flags() const {
    return stacks_.is_weight ? nullptr : reinterpret_cast<int*>(workspace_ + layout_.flags);
  }
  int* overflow_flag() const { return reinterpret_cast<int*>(workspace_ + layout_.overflow_flag); }

  const Stacks& stacks_;
  LargeShape shape_;
  StackLayout layout_;
  LargeTile tile_;
  char* workspace_;
  const Queue& queue_;
  ColumnJob columns_;
};

}  // namespace

void LargeStacks::run(const Problem& problem, const Config& config, char* workspace,
                      const Queue& queue) {
  zero_dropped_taps(problem, queue);
  for (int64_t target = 0; target < problem.targets(); ++target) {
    const Stacks stacks(problem, config.grid(), target);
    StackEngine engine(stacks, config, workspace, queue);
    stacks.run(config.chunk, engine);
    if (!stacks.is_weight) mend_results(stacks.correlation, engine.troubles(), queue, stacks.depth);
  }
  if (problem.result == Role::kWeight && needs_mending(problem))
    mend_volume_filters(problem, queue);
}

}  // namespace convkit::gpu
