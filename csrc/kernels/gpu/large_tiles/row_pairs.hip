// The row passes of large tiles whose spectra are each used once: a workgroup transforms rows of
// both operands side by side, so that no finished spectrum reaches device memory.
//
// Its lines are pairs of a left and a right row: for each of its rows, a few terms. If that is not
// all terms, one more line for each row keeps the sum.
#include "gpu/large_tiles/row.h"

namespace convkit::gpu {
namespace {

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
correlate_rows(CONVKIT_PARAMETERS(RowJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  const RowTeams& teams = job.teams;
  const auto terms = static_cast<int>(job.size.terms);
  const int operand_lines = 2 * teams.terms * teams.rows;
  int64_t result = workgroup_from_last(job, first_workgroup);
  const int first_row = Row<Real>::take_first_row(job, result);
  const FirstTerms first(job.size, result);

  const int line = Row<Real>::team_index(operand_lines);
  const bool is_right = line % 2 != 0;
  const int own_term = line / 2 & (teams.terms - 1);
  const Row<Real> operand(job.tile, first_row + (line / 2 >> exponent_of(teams.terms)),
                          operand_lines, line);
  const LargeSpectra& spectra = is_right ? job.right : job.left;
  const int local_row = Row<Real>::team_index(teams.rows);
  const int first_line = 2 * teams.terms * local_row;
  const Row<Real> sum(job.tile, first_row + local_row, teams.rows,
                      teams.lines > operand_lines ? operand_lines + local_row : first_line);

#pragma unroll 1
  for (int term = 0; term < terms; term += teams.terms) {
    const int pairs = smaller(teams.terms, terms - term);
    operand.split_outer(
        operand.in(spectra, (is_right ? first.right : first.left) + term + own_term),
        own_term < pairs ? spectra.held.used : Span{0, 0});
    operand.team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
      Value* const bins = &operand.team.at(block * kInnerRadix);
      operand.team.split_inner(block, twiddles,
                               [&](int bin, Value value) CONVKIT_FLATTENED { bins[bin] = value; });
    });
    __syncthreads();
    const int line_pitch = padded_position(job.tile.width());
    // A team has whole inner blocks of threads, so its steps through a line are even.
    const int step = padded_position(sum.team.members);
    const Value* bins =
        Row<Real>::line_start(job.tile, first_line) + padded_position(sum.team.member);
#pragma unroll 1
    for (Value* total = &sum.team.at(sum.team.member); total < sum.team.line + line_pitch;
         total += step, bins += step) {
      Value products{0, 0};
      add_times_conjugate(products, bins[0], bins[line_pitch]);
#pragma unroll 1
      for (int pair = 1; pair < pairs; ++pair)
        add_times_conjugate(products, bins[2 * pair * line_pitch],
                            bins[(2 * pair + 1) * line_pitch]);
      *total = term == 0 ? products : *total + products;
    }
    __syncthreads();
  }

  sum.team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    const Value* const bins = &sum.team.at(block * kInnerRadix);
    sum.team.merge_inner(block, twiddles, [&](int bin) CONVKIT_FLATTENED { return bins[bin]; });
  });
  sum.merge_outer(job, result);
}

}  // namespace

void launch_row_pairs(const RowJob& job, const Queue& queue) {
  with_arithmetic(job.tile.real, [&](auto real) {
    launch(correlate_rows<decltype(real)>, row_launch(job), queue, job);
  });
}

}  // namespace convkit::gpu
