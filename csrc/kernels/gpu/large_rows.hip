// The row passes of large tiles, and the product between them. A finished row holds bin 0 of all
// its inner blocks, then bin 1, and so on, as its team's threads have them.
#include "gpu/large_passes.h"

namespace convkit::gpu {
namespace {

// One thread's row of a spectrum.
template <class Real>
struct Row {
  using Value = Complex<Real>;

  LineTeam<Real, false> team;
  int64_t start;  // within a spectrum
  bool is_wound;
  Real winding;  // turns for each position

  // Leaves the spectrum's index in `workgroup`.
  CONVKIT_DEVICE Row(const LargeTile& tile, int64_t& workgroup)
      : team{tile.row_passes, nullptr, 1, 0, kLargeTileThreads >> exponent_of(tile.rows)},
        is_wound(tile.wound),
        winding(0) {
    const LinePasses& columns = tile.column_passes;
    const int local = thread_index() >> exponent_of(team.members);
    const int row =
        static_cast<int>(take_digit(workgroup, columns.length >> exponent_of(tile.rows))) *
            tile.rows +
        local;
    team.line = reinterpret_cast<Value*>(shared_memory()) + local * padded_position(tile.width());
    team.member = thread_index() & (team.members - 1);
    start = int64_t{row} * tile.width();
    if (!is_wound) return;
    // The row is a polynomial modulo X^width - (its root of the columns); scaling X makes that 1.
    const int frequency = columns.frequency(columns.outer, row / kInnerRadix) +
                          row % kInnerRadix * (columns.length / kInnerRadix);
    winding = (static_cast<Real>(frequency) + Real{kRealTwist}) / static_cast<Real>(tile.values());
  }

  // Scales the first pass's values for a wound tile; `direction` -1 undoes it.
  template <int kRadix>
  CONVKIT_DEVICE void wind(int offset, Value (&z)[kRadix], Real direction) const {
    if (!is_wound) return;
    // Long steps among the short ones keep the chains of products, and their rounding, short.
    constexpr int kShortSteps = 6;
    const Real step = direction * winding * static_cast<Real>(team.passes.first_part());
    const Value short_step = turn(step);
    const Value long_step = turn(step * kShortSteps);
    Value anchor = turn(direction * winding * static_cast<Real>(offset));
    Value factor = anchor;
    static_for<kRadix>([&](int i) CONVKIT_FLATTENED {
      z[i] = z[i] * factor;
      factor = (i + 1) % kShortSteps == 0 ? anchor = anchor * long_step : factor * short_step;
    });
  }

  CONVKIT_DEVICE void split_outer(const Value* spectrum) const {
    team.split_outer([&](int offset, auto& z) CONVKIT_FLATTENED {
      const Value* const first = spectrum + start + offset;
      static_for<sizeof(z) / sizeof(Value)>(
          [&](int i) CONVKIT_FLATTENED { z[i] = first[i * team.passes.first_part()]; });
      wind(offset, z, 1);
    });
  }
};

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
transform_rows(CONVKIT_PARAMETERS(RowJob) job, int64_t first_workgroup) {
  int64_t index = workgroup_index(first_workgroup);
  const Row<Real> row(job.tile, index);
  Complex<Real>* const spectrum =
      static_cast<Complex<Real>*>(job.result) + index * job.tile.values();
  row.split_outer(spectrum);
  row.team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    Complex<Real>* const first = spectrum + row.start + block;
    row.team.split_inner(block, twiddles, [&](int bin, Complex<Real> value) CONVKIT_FLATTENED {
      first[bin * row.team.inner_blocks()] = value;
    });
  });
}

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
multiply_rows(CONVKIT_PARAMETERS(RowJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  const Extents& size = job.size;
  const int64_t values = job.tile.values();
  int64_t group = workgroup_index(first_workgroup);
  const Row<Real> row(job.tile, group);
  const LineTeam<Real, false>& team = row.team;
  Value* const result = static_cast<Value*>(job.result) + group * values + row.start;
  const int64_t minor = take_digit(group, size.columns);
  const int64_t major = take_digit(group, size.rows);
  const Value* const left =
      static_cast<Value*>(job.left) + (group * size.rows + major) * size.terms * values;
  const Value* const right =
      static_cast<Value*>(job.right) + (group * size.columns + minor) * size.terms * values;

  if (!job.left_is_finished) row.split_outer(left);
  team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    const Value* a = left + row.start + block;
    const Value* b = right + row.start + block;
    const int pitch = team.inner_blocks();
    Value sums[kInnerRadix];
    if (job.left_is_finished) {
      static_for<kInnerRadix>([&](int bin) CONVKIT_FLATTENED { sums[bin] = {0, 0}; });
#pragma unroll 1
      for (int term = 0; term < size.terms; ++term, a += values, b += values) {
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
  team.merge_outer([&](int offset, auto& z) CONVKIT_FLATTENED {
    constexpr int kRadix = sizeof(z) / sizeof(Value);
    Value* const first = result + offset;
    const int part = team.passes.first_part();
    row.wind(offset, z, -1);
    if (job.adds)
      static_for<kRadix>([&](int i) CONVKIT_FLATTENED { z[i] = z[i] + first[i * part]; });
    static_for<kRadix>([&](int i) CONVKIT_FLATTENED { first[i * part] = z[i]; });
  });
}

LaunchShape shape_of(const LargeTile& tile, int64_t spectra) {
  return {spectra * (tile.column_passes.length / tile.rows), kLargeTileThreads,
          tile.rows * line_bytes(tile.width(), tile.real)};
}

}  // namespace

void launch_row_transforms(const RowJob& job, int64_t spectra, const Queue& queue) {
  with_arithmetic(job.tile.real, [&](auto real) {
    launch(transform_rows<decltype(real)>, shape_of(job.tile, spectra), queue, job);
  });
}

void launch_row_products(const RowJob& job, int64_t spectra, const Queue& queue) {
  with_arithmetic(job.tile.real, [&](auto real) {
    launch(multiply_rows<decltype(real)>, shape_of(job.tile, spectra), queue, job);
  });
}

}  // namespace convkit::gpu
