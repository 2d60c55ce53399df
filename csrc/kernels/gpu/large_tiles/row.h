// One row of a large tile's spectrum, in the hands of a team.
#pragma once

#include "gpu/large_tiles/passes.h"

namespace convkit::gpu {

template <class Real>
struct Row {
  using Value = Complex<Real>;

  const LargeTile& tile;
  LineTeam<Real, false> team;
  int index;

  // The workgroup forms `teams` teams, and this thread's works on line `line` of shared memory.
  CONVKIT_DEVICE Row(const LargeTile& of, int row, int teams, int line)
      : tile(of),
        team{of.row_passes, line_start(of, line), 1, thread_index() & (members(teams) - 1),
             members(teams)},
        index(row) {
    if (tile.across == 0) return;
    // The row is a polynomial modulo X^width - (its root of the columns); scaling X makes that 1.
    const LinePasses& columns = tile.column_passes;
    const int frequency = columns.frequency(columns.outer, row / kInnerRadix) +
                          row % kInnerRadix * (columns.length / kInnerRadix);
    winding_ = (static_cast<Real>(frequency) + Real{kRealTwist}) / static_cast<Real>(tile.values());
  }

  CONVKIT_DEVICE static int team_index(int teams) {
    return thread_index() >> exponent_of(members(teams));
  }

  CONVKIT_DEVICE static Value* line_start(const LargeTile& of, int line) {
    return reinterpret_cast<Value*>(shared_memory()) + line * padded_position(of.width());
  }

  // Removes the workgroup's place among a spectrum's rows from `workgroup`.
  CONVKIT_DEVICE static int take_first_row(const RowJob& job, int64_t& workgroup) {
    const int rows = job.teams.rows;
    return static_cast<int>(
               take_digit(workgroup, job.tile.column_passes.length >> exponent_of(rows))) *
           rows;
  }

  CONVKIT_DEVICE Value* in(const LargeSpectra& spectra, int64_t spectrum) const {
    return spectra.row<Real>(tile, spectrum, index);
  }

  // From the columns `held`, which start at `values`.
  CONVKIT_DEVICE void split_outer(const Value* values, const Span& held) const {
    team.split_outer([&](int offset, auto& z) CONVKIT_FLATTENED {
      const int first = offset - held.first;
      static_for<sizeof(z) / sizeof(Value)>([&](int i) CONVKIT_FLATTENED {
        const int at = first + i * team.passes.first_part();
        z[i] = {0, 0};
        if (static_cast<unsigned>(at) < static_cast<unsigned>(held.count)) z[i] = values[at];
      });
      wind(offset, z, 1);
    });
  }

  // Into the job's result, whose columns start at zero.
  CONVKIT_DEVICE void merge_outer(const RowJob& job, int64_t spectrum) const {
    Value* const values = in(job.result, spectrum);
    const int count = job.result.held.used.count;
    const bool is_part = job.adds || job.carries != nullptr;
    team.merge_outer([&](int offset, auto& z) CONVKIT_FLATTENED {
      wind(offset, z, -1);
      if (is_part) return team.stop_over(offset, z);
      static_for<sizeof(z) / sizeof(Value)>([&](int i) CONVKIT_FLATTENED {
        const int at = offset + i * team.passes.first_part();
        if (at < count) values[at] = z[i];
      });
    });
    if (!is_part) return;
    __syncthreads();
    Value* const carries =
        job.carries == nullptr ? nullptr : in({job.carries, job.result.held}, spectrum);
#pragma unroll 4
    for (int at = team.member; at < count; at += team.members)
      add_part(values[at], carries == nullptr ? nullptr : carries + at, team.at(at), !job.adds);
  }

 private:
  CONVKIT_DEVICE static int members(int teams) { return kLargeTileThreads >> exponent_of(teams); }

  // Scales the first pass's values for a wound tile; `direction` -1 undoes it.
  template <int kRadix>
  CONVKIT_DEVICE void wind(int offset, Value (&z)[kRadix], Real direction) const {
    if (tile.across == 0) return;
    // Long steps among the short ones keep the chains of products, and their rounding, short.
    constexpr int kShortSteps = 6;
    const Real step = direction * winding_ * static_cast<Real>(team.passes.first_part());
    const Value short_step = turn(step);
    const Value long_step = turn(step * kShortSteps);
    Value anchor = turn(direction * winding_ * static_cast<Real>(offset));
    Value factor = anchor;
    static_for<kRadix>([&](int i) CONVKIT_FLATTENED {
      z[i] = z[i] * factor;
      factor = (i + 1) % kShortSteps == 0 ? anchor = anchor * long_step : factor * short_step;
    });
  }

  Real winding_ = 0;  // turns for each position
};

// The first terms of the operands that one result sums, as indices of spectra.
struct FirstTerms {
  int64_t left;
  int64_t right;

  CONVKIT_DEVICE FirstTerms(const Extents& size, int64_t result) {
    const int64_t column = take_digit(result, size.columns);
    left = result * size.terms;
    take_digit(result, size.rows);
    right = (result * size.columns + column) * size.terms;
  }
};

// The row pass goes backwards, and so starts with what the column pass has left in the cache.
CONVKIT_DEVICE int64_t workgroup_from_last(const RowJob& job, int64_t first_workgroup) {
  return job.workgroups - 1 - workgroup_index(first_workgroup);
}

inline LaunchShape row_launch(const RowJob& job, Start start = Start::kInTurn) {
  return {job.workgroups, kLargeTileThreads,
          job.teams.lines * line_bytes(job.tile.width(), job.tile.real), start};
}

}  // namespace convkit::gpu
