// A team of lanes takes a few neighbouring bins, and a block of results. At step d, each team's
// left operand is the one that meets its first result through the d-th right one, so all teams read
// the same right operands.
#include "gpu/device/lanes.h"
#include "gpu/device/short_moves.h"
#include "gpu/shared/depth_sums.h"

namespace convkit::gpu {
namespace {

struct DepthJob : DepthOperands {
  DepthSums sums;
  DepthShape shape;
};

template <class Real>
class DepthTeam {
 public:
  using Value = Complex<Real>;
  static constexpr int kBlock = depth_block(sizeof(Real));

  CONVKIT_DEVICE DepthTeam(const DepthJob& job, int first_of_workgroup)
      : job_(job),
        own_(static_cast<int>(static_cast<unsigned>(thread_index()) / kDepthBins) * kBlock),
        first_(first_of_workgroup) {}

  CONVKIT_DEVICE void add_stack(const Value* left, const Value* right) {
    const DepthSums& sums = job_.sums;
    const DepthShape& shape = job_.shape;
    const int start = first_ - sums.shift;
    const int end = smaller(sums.rights + kBlock - 1, sums.lefts - start);
#pragma unroll 1
    for (int step = larger(-start - (shape.teams - 1) * kBlock, 0); step < end;
         step += shape.steps) {
      __syncthreads();
      stage(0, shape.right_rows(), right, step - (kBlock - 1), sums.rights);
      stage(shape.right_rows(), shape.left_rows(), left, start + step, sums.lefts);
      close_copies();
      await_copies<0>();
      __syncthreads();
      if (has_results()) add_steps(start + own_ + step, smaller(shape.steps, end - step));
    }
  }

  CONVKIT_DEVICE void store(int64_t stack, int64_t first_bin) const {
    if (!has_results()) return;
    const int count = job_.sums.results - first_ - own_;
    const int64_t offset =
        (stack * job_.sums.results + first_ + own_) * job_.bins + first_bin + bin();
    Value* result = static_cast<Value*>(job_.result) + offset;
    Value* const carries = static_cast<Value*>(job_.carries);
    const bool is_whole = job_.sums.is_first_part && carries == nullptr;
    if (is_whole) {
      static_for<kBlock>([&](int i) CONVKIT_FLATTENED {
        if (i < count) result[i * job_.bins] = totals_[i];
      });
      return;
    }
    static_for<kBlock>([&](int i) CONVKIT_FLATTENED {
      if (i >= count) return;
      add_part(result[i * job_.bins],
               carries == nullptr ? nullptr : carries + offset + i * job_.bins, totals_[i],
               job_.sums.is_first_part);
    });
  }

 private:
  static constexpr int kRowBytes = kDepthBins * sizeof(Value);

  CONVKIT_DEVICE static int bin() { return thread_index() & (kDepthBins - 1); }

  CONVKIT_DEVICE bool has_results() const {
    return both(own_ < job_.shape.teams * kBlock, first_ + own_ < job_.sums.results);
  }

  CONVKIT_DEVICE static Value staged(int row) {
    return (&shared_at<Value>(shared_start()))[row * kDepthBins + bin()];
  }

  // Of `slices`, those from `first` on, with zeros for any that do not exist.
  CONVKIT_DEVICE void stage(int first_row, int rows, const Value* values, int first,
                            int slices) const {
    constexpr unsigned kRowPackets = kRowBytes / kVectorBytes;
    const auto row = static_cast<int>(thread_index() / kRowPackets);
    const auto at_once = static_cast<int>(workgroup_size() / kRowPackets);
    SharedAddress to = shared_start() + first_row * kRowBytes + thread_index() * kVectorBytes;
    const Packet* from = reinterpret_cast<const Packet*>(values + (first + row) * job_.bins) +
                         thread_index() % kRowPackets;
    const int64_t step = at_once * job_.bins * static_cast<int>(sizeof(Value)) / kVectorBytes;
#pragma unroll 2
    for (int slice = first + row; slice < first + rows; slice += at_once) {
      copy_words<sizeof(Packet) / sizeof(uint32_t)>(to, from, is_within(slice, slices));
      to += workgroup_size() * kVectorBytes;
      from += step;
    }
  }

  // A zero in place of a left operand would spread a non-finite tap over slices that it misses.
  CONVKIT_DEVICE void add_steps(int first_left, int steps) {
    // Result i meets the j-th of a turn's lefts with window[kBlock - 1 + j - i].
    Value window[2 * kBlock - 1];
    static_for<kBlock - 1>([&](int i) CONVKIT_FLATTENED { window[kBlock + i] = staged(i); });
    const int lefts = job_.shape.right_rows() + own_;
#pragma unroll 1
    for (int done = 0; done < steps; done += kBlock) {
      static_for<2 * kBlock - 1>([&](int i) CONVKIT_FLATTENED {
        window[i] = i < kBlock - 1 ? window[kBlock + i] : staged(done + i);
      });
      const auto add = [&](int j) CONVKIT_FLATTENED {
        const Value left = staged(lefts + done + j);
        static_for<kBlock>([&](int i) CONVKIT_FLATTENED {
          add_times_conjugate(recent_[i], left, window[kBlock - 1 + j - i]);
        });
      };
      const int slice = first_left + done;
      if (slice >= 0 && slice + kBlock <= job_.sums.lefts) {
        static_for<kBlock>(add);
      } else {
        static_for<kBlock>([&](int j) CONVKIT_FLATTENED {
          if (is_within(slice + j, job_.sums.lefts)) add(j);
        });
      }
    }
    static_for<kBlock>([&](int i) CONVKIT_FLATTENED { fold(totals_[i], recent_[i]); });
  }

  const DepthJob& job_;
  int own_;  // of the workgroup's results, this team's first
  int first_;
  Value totals_[kBlock] = {};
  Value recent_[kBlock] = {};
};

template <class Real>
CONVKIT_KERNEL(kDepthThreads, kResidentDepthSums)
sum_along_depth(CONVKIT_PARAMETERS(DepthJob) job, int64_t first_workgroup) {
  using Team = DepthTeam<Real>;
  using Value = Complex<Real>;
  const DepthSums& sums = job.sums;
  int64_t group = workgroup_index(first_workgroup);
  Team team(job,
            static_cast<int>(take_digit(group, job.shape.parts)) * job.shape.teams * Team::kBlock);
  const int64_t bin = take_digit(group, job.bins / kDepthBins) * kDepthBins;
  const int64_t result_stack = group;
  const int64_t own_stack = take_digit(group, sums.result_stacks());
  const int64_t first_stack = group * sums.stacks + own_stack;
  const int64_t stop_stack = first_stack + (sums.shares_right ? 1 : sums.stacks);
#pragma unroll 1
  for (int64_t stack = first_stack; stack < stop_stack; ++stack) {
    team.add_stack(static_cast<const Value*>(job.left) + stack * sums.lefts * job.bins + bin,
                   static_cast<const Value*>(job.right) +
                       (sums.shares_right ? group : stack) * sums.rights * job.bins + bin);
  }
  team.store(result_stack, bin);
}

}  // namespace

void launch_depth_sums(const DepthSums& sums, const DepthOperands& operands, DType real,
                       const Queue& queue) {
  const DepthShape shape(sums.results, sums.rights, real);
  const int64_t workgroups =
      sums.groups * sums.result_stacks() * (operands.bins / kDepthBins) * shape.parts;
  with_arithmetic(real, [&](auto value) {
    launch(sum_along_depth<decltype(value)>, {workgroups, shape.teams * kDepthBins, shape.bytes},
           queue, DepthJob{operands, sums, shape});
  });
}

}  // namespace convkit::gpu
