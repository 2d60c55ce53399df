// A team of lanes takes a few neighbouring bins, and a block of results. It goes through the right
// operands, and keeps the left ones that they meet in a ring.
#include "gpu/device/lanes.h"
#include "gpu/device/short_moves.h"
#include "gpu/shared/depth_sums.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {
namespace {

struct DepthJob : DepthOperands {
  DepthSums sums;
  DepthShape shape;
  int slice_bytes;
  int last_workgroup;
  Divider by_part;
  Divider by_row;
  Divider by_bins;
  Divider by_column;
};

// The operands of one line of results, at a team's first bin.
template <class Value>
struct TermLines {
  const DepthJob& job;
  int left_line;
  int right_line;
  int bin;

  CONVKIT_DEVICE const Value* left(int term) const {
    return at(job.left, left_line + term * job.sums.left_lines.term, job.sums.lefts);
  }
  CONVKIT_DEVICE const Value* right(int term) const {
    return at(job.right, right_line + term * job.sums.right_lines.term, job.sums.rights);
  }

 private:
  CONVKIT_DEVICE const Value* at(const void* spectra, int line, int slices) const {
    return static_cast<const Value*>(spectra) + (line * slices * job.bins + bin);
  }
};

// Gauss's form, in which a complex product is three real ones, each with a sum of its own.
template <class Real>
struct Triple {
  Real re;
  Real im;
  Real mixed;

  CONVKIT_DEVICE static Triple of_left(Complex<Real> z) { return {z.re, z.im, z.re + z.im}; }
  CONVKIT_DEVICE static Triple of_conjugate(Complex<Real> z) { return {z.re, z.im, z.re - z.im}; }
  CONVKIT_DEVICE static Triple of_sum(Complex<Real> z) { return {z.re, 0, z.re + z.im}; }

  CONVKIT_DEVICE void add(const Triple& left, const Triple& right) {
    re += left.re * right.re;
    im += left.im * right.im;
    mixed += left.mixed * right.mixed;
  }

  CONVKIT_DEVICE Complex<Real> sum() const { return {re + im, mixed - re + im}; }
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

  CONVKIT_DEVICE static int bin() { return thread_index() & (kDepthBins - 1); }

  CONVKIT_DEVICE void add_term(const Value* left, const Value* right) {
    const DepthSums& sums = job_.sums;
    const DepthShape& shape = job_.shape;
    const int start = first_ - sums.shift;
    const int end = smaller(sums.rights, sums.lefts - start);
#pragma unroll 1
    for (int step = larger(1 - start - shape.results(), 0); step < end; step += shape.steps) {
      const int steps = smaller(shape.steps, end - step);
      if (has_sums_) {
        __syncthreads();
        static_for<kBlock>([&](int i) CONVKIT_FLATTENED {
          Value part = recent_[i].sum();
          fold(totals_[i], part);
          recent_[i] = Sum::of_sum(part);
        });
      }
      has_sums_ = true;
      stage(0, steps, right, step, sums.rights);
      stage(shape.steps, steps + shape.results() - 1, left, start + step, sums.lefts);
      close_copies();
      await_copies<0>();
      __syncthreads();
      const int own_left = start + step + own_;
      const int first = larger(1 - kBlock - own_left, 0);
      if (count() > 0) add_steps(first, smaller(steps, sums.lefts - own_left) - first);
    }
  }

  CONVKIT_DEVICE void store(int64_t offset, const TermLines<Value>& lines) {
    const DepthSums& sums = job_.sums;
    if (count() <= 0) return;
    static_for<kBlock>([&](int i)
                           CONVKIT_FLATTENED { totals_[i] = totals_[i] + recent_[i].sum(); });
    offset += (first_ + own_) * job_.bins + bin();
    Value* const result = static_cast<Value*>(job_.result) + offset;
    Value* const carries = static_cast<Value*>(job_.carries);
    if (!sums.is_first_part || carries != nullptr) {
      static_for<kBlock>([&](int i) CONVKIT_FLATTENED {
        if (i >= count()) return;
        add_part(*slice_of(result, i), carries == nullptr ? nullptr : slice_of(carries + offset, i),
                 totals_[i], sums.is_first_part);
      });
      return;
    }
    static_for<kBlock>([&](int i) CONVKIT_FLATTENED {
      if (i < count()) store_global(slice_of(result, i), totals_[i]);
    });
    // A zero in place of a left operand spreads a non-finite tap over slices that it misses. Such
    // a tap is in all of the block's sums, and only their imaginary parts hold all three products.
    if (!sums.is_weight && !is_finite(totals_[0].im)) sum_plainly(result, lines);
  }

 private:
  using Sum = Triple<Real>;
  static constexpr int kRowBytes = kDepthBins * sizeof(Value);

  // Of the results from this team's first on.
  CONVKIT_DEVICE int count() const { return job_.sums.results - first_ - own_; }

  template <class T>
  CONVKIT_DEVICE T* slice_of(T* first, int slice) const {
    auto* const bytes = const_cast<char*>(reinterpret_cast<const char*>(first));
    return reinterpret_cast<T*>(stepped(bytes, slice, job_.slice_bytes));
  }

  // Of `slices`, those from `first` on, with zeros for any that do not exist.
  CONVKIT_DEVICE void stage(int first_row, int rows, const Value* values, int first,
                            int slices) const {
    constexpr unsigned kRowPackets = kRowBytes / kVectorBytes;
    const auto at_once = static_cast<int>(workgroup_size() / kRowPackets);
    SharedAddress to = shared_start() + first_row * kRowBytes + thread_index() * kVectorBytes;
    const Packet* const own =
        reinterpret_cast<const Packet*>(values) + thread_index() % kRowPackets;
#pragma unroll 1
    for (int slice = first + static_cast<int>(thread_index() / kRowPackets); slice < first + rows;
         slice += at_once, to += workgroup_size() * kVectorBytes) {
      copy_words<sizeof(Packet) / sizeof(uint32_t)>(to, slice_of(own, slice),
                                                    is_within(slice, slices));
    }
  }

  // At a turn's j-th step, result i meets ring[(i + j) % kBlock].
  CONVKIT_DEVICE void add_steps(int first, int steps) {
    if (steps <= 0) return;
    const Value* rights = &shared_at<Value>(shared_start()) + first * kDepthBins + bin();
    const Value* lefts = rights + (job_.shape.steps + own_) * kDepthBins;
    Sum ring[kBlock];
    static_for<kBlock - 1>(
        [&](int i) CONVKIT_FLATTENED { ring[i] = Sum::of_left(lefts[i * kDepthBins]); });
    const auto add = [&](int j) CONVKIT_FLATTENED {
      ring[(j + kBlock - 1) % kBlock] = Sum::of_left(lefts[(j + kBlock - 1) * kDepthBins]);
      const Sum right = Sum::of_conjugate(rights[j * kDepthBins]);
      static_for<kBlock>([&](int i)
                             CONVKIT_FLATTENED { recent_[i].add(ring[(i + j) % kBlock], right); });
    };
#pragma unroll 1
    for (; steps >= kBlock; steps -= kBlock) {
      static_for<kBlock>(add);
      rights += kBlock * kDepthBins;
      lefts += kBlock * kDepthBins;
    }
#pragma unroll
    for (int j = 0; j < kBlock - 1; ++j) {
      if (j == steps) return;
      add(j);
    }
  }

  CONVKIT_DEVICE void sum_plainly(Value* result, const TermLines<Value>& lines) const {
    const DepthSums& sums = job_.sums;
#pragma unroll 1
    for (int i = 0; i < smaller(count(), kBlock); ++i) {
      const int index = first_ + own_ + i;
      const Span lefts = sums.lefts_of(index, 1);
      Value total{};
      Value recent{};
#pragma unroll 1
      for (int term = 0; term < sums.terms; ++term) {
#pragma unroll 1
        for (int slice = lefts.first; slice < lefts.first + lefts.count; ++slice) {
          add_times_conjugate(recent, *slice_of(lines.left(term) + bin(), slice),
                              *slice_of(lines.right(term) + bin(), slice - index + sums.shift));
          fold(total, recent);
        }
      }
      *slice_of(result, i) = total;
    }
  }

  const DepthJob& job_;
  int own_;  // of the workgroup's results, this team's first
  int first_;
  bool has_sums_ = false;
  Value totals_[kBlock] = {};
  Sum recent_[kBlock] = {};
};

template <class Real>
CONVKIT_KERNEL(kDepthThreads, kResidentDepthSums)
sum_along_depth(CONVKIT_PARAMETERS(DepthJob) job, int64_t first_workgroup) {
  const DepthSums& sums = job.sums;
  // Backwards, as the cache still holds the spectra that were made last, and will hold the results
  // that are inverted first.
  int group = job.last_workgroup - static_cast<int>(workgroup_index(first_workgroup));
  DepthTeam<Real> team(job, job.by_part.take_digit(group) * job.shape.results());
  // Rows read the same left lines, so they run together.
  const int row = job.by_row.take_digit(group);
  // Where the bins do not come out even, the last team moves back, and repeats some.
  const int first_new_bin = job.by_bins.take_digit(group) * kDepthBins;
  const int bin = smaller(first_new_bin, static_cast<int>(job.bins) - kDepthBins);
  const int column = job.by_column.take_digit(group);
  const TermLines<Complex<Real>> lines{job, sums.left_lines.line(group, column, 0),
                                       sums.right_lines.line(group, row, 0), bin};
#pragma unroll 1
  for (int term = 0; term < sums.terms; ++term) team.add_term(lines.left(term), lines.right(term));
  if (bin + team.bin() < first_new_bin) return;
  team.store(sums.result_line(group, row, column) * sums.results * job.bins + bin, lines);
}

}  // namespace

// A chunk has fewer than 2^31 spectra, and no memory holds as many workgroups' results.
void launch_depth_sums(const DepthSums& sums, const DepthOperands& operands, DType real,
                       const Queue& queue) {
  const DepthShape shape(sums.results, sums.rights, real);
  const int64_t teams_of_bins = ceil_div(operands.bins, kDepthBins);
  const int64_t workgroups = teams_of_bins * shape.parts * sums.groups * sums.rows * sums.columns;
  const DepthJob job{operands,
                     sums,
                     shape,
                     static_cast<int>(operands.bins * 2 * element_bytes(real)),
                     static_cast<int>(workgroups - 1),
                     Divider(shape.parts),
                     Divider(sums.rows),
                     Divider(teams_of_bins),
                     Divider(sums.columns)};
  with_arithmetic(real, [&](auto value) {
    launch(sum_along_depth<decltype(value)>, {workgroups, shape.teams * kDepthBins, shape.bytes},
           queue, job);
  });
}

}  // namespace convkit::gpu
