// The row passes of large tiles whose finished spectra are used again. A finished row holds bin 0
// of all its inner blocks, then bin 1, and so on, as its team's threads have them.
#include "gpu/large_tiles/row.h"

namespace convkit::gpu {
namespace {

// Leaves the spectrum's index in `workgroup`.
template <class Real>
CONVKIT_DEVICE Row<Real> take_row(const RowJob& job, int64_t& workgroup) {
  const int line = Row<Real>::team_index(job.teams.rows);
  return {job.tile, Row<Real>::take_first_row(job, workgroup) + line, job.teams.rows, line};
}

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
transform_rows(CONVKIT_PARAMETERS(RowJob) job, int64_t first_workgroup) {
  allow_early_launch();
  int64_t spectrum = workgroup_from_last(job, first_workgroup);
  const Row<Real> row = take_row<Real>(job, spectrum);
  Complex<Real>* const values = row.in(job.result, spectrum);
  await_previous_launch();
  row.split_outer(values, job.result.held.used);
  row.team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    row.team.split_inner(block, twiddles, [&](int bin, Complex<Real> value) CONVKIT_FLATTENED {
      values[block + bin * row.team.inner_blocks()] = value;
    });
  });
}

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
multiply_rows(CONVKIT_PARAMETERS(RowJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  int64_t result = workgroup_from_last(job, first_workgroup);
  const Row<Real> row = take_row<Real>(job, result);
  const LineTeam<Real, false>& team = row.team;
  const FirstTerms first(job.size, result);
  const Value* const left = row.in(job.left, first.left);
  const Value* const right = row.in(job.right, first.right);
  await_turn();
  if (!job.left_is_finished) row.split_outer(left, job.left.held.used);
  team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    const Value* a = left + block;
    const Value* b = right + block;
    const int pitch = team.inner_blocks();
    Value sums[kInnerRadix];
    if (job.left_is_finished) {
      const int64_t values = job.tile.values();
      static_for<kInnerRadix>([&](int bin) CONVKIT_FLATTENED { sums[bin] = {0, 0}; });
#pragma unroll 1
      for (int term = 0; term < job.size.terms; ++term, a += values, b += values) {
        static_for<kInnerRadix>([&](int bin) CONVKIT_FLATTENED {
          add_times_conjugate(sums[bin], a[bin * pitch], b[bin * pitch]);
        });
      }
    } else {
      static_for<kInnerRadix>([&](int bin) CONVKIT_FLATTENED { sums[bin] = b[bin * pitch]; });
      team.split_inner(block, twiddles, [&](int bin, Value value) CONVKIT_FLATTENED {
        sums[bin] = times_conjugate(value, sums[bin]);
      });
    }
    team.merge_inner(block, twiddles, [&](int bin) CONVKIT_FLATTENED { return sums[bin]; });
  });
  row.merge_outer(job, result);
}

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
invert_rows(CONVKIT_PARAMETERS(RowJob) job, int64_t first_workgroup) {
  int64_t spectrum = workgroup_from_last(job, first_workgroup);
  const Row<Real> row = take_row<Real>(job, spectrum);
  const Complex<Real>* const values = row.in(job.result, spectrum);
  row.team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    row.team.merge_inner(block, twiddles, [&](int bin) CONVKIT_FLATTENED {
      return values[block + bin * row.team.inner_blocks()];
    });
  });
  row.merge_outer(job, spectrum);
}

}  // namespace

void launch_row_inverses(const RowJob& job, const Queue& queue) {
  with_arithmetic(job.tile.real, [&](auto real) {
    launch(invert_rows<decltype(real)>, row_launch(job), queue, job);
  });
}

void launch_row_transforms(const RowJob& job, Start start, const Queue& queue) {
  with_arithmetic(job.tile.real, [&](auto real) {
    launch(transform_rows<decltype(real)>, row_launch(job, start), queue, job);
  });
}

void launch_row_products(const RowJob& job, const Queue& queue) {
  with_arithmetic(job.tile.real, [&](auto real) {
    launch(multiply_rows<decltype(real)>, row_launch(job, start_of(job.workgroups, queue)), queue,
           job);
  });
}

}  // namespace convkit::gpu
