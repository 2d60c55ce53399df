// The inverse column pass of large tiles, from the workspace to a tensor.
#include "gpu/large_tiles/column.h"

namespace convkit::gpu {
namespace {

// As a parameter, the scale takes no register, of which the kernel is short.
template <class Real>
struct ScaledJob : InverseColumnJob {
  Real scale;
};

// Adds to a column's spectrum those of the margins that repeat it, in any slice. Each thread takes
// the blocks that it will invert, and none writes to a margin.
template <class Stored, class Real = Arithmetic<Stored>>
CONVKIT_DEVICE void fold_columns(const Column<Stored>& column, const ColumnWork& work) {
  using Value = Complex<Real>;
  if (column.own_rows.count == 0) return;
  const auto own_slice = static_cast<int>(column.place.minor);
  const int pitch = work.spectra.held.pitch;
  const int64_t slice_pitch = int64_t{column.team.passes.length} * pitch;
#pragma unroll 1
  for (int block = column.team.member; block < column.team.inner_blocks();
       block += column.team.members) {
    Value* const own = column.spectrum + block * kInnerRadix * pitch;
    work.slices.for_repeats(own_slice, /*itself=*/true, [&](int slice) CONVKIT_FLATTENED {
      work.set.x.echoes.for_repeats(
          column.own_column, /*itself=*/slice != own_slice, [&](int index) CONVKIT_FLATTENED {
            const Value* const echo =
                own + ((slice - own_slice) * slice_pitch + index - column.own_column);
            constexpr int kInFlight = kInnerRadix / 2;
            static_for<kInnerRadix / kInFlight>([&](int part) CONVKIT_FLATTENED {
              const int first = part * kInFlight * pitch;
              Value sums[kInFlight];
              static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
                sums[i] = own[first + i * pitch] + echo[first + i * pitch];
              });
              static_for<kInFlight>([&](int i)
                                        CONVKIT_FLATTENED { own[first + i * pitch] = sums[i]; });
            });
          });
    });
  }
}

// Calls store(row, value) anew for the rows that a margin repeats. The line holds all of them.
template <class Stored, class Store, class Real = Arithmetic<Stored>>
CONVKIT_DEVICE void fold_rows(const Column<Stored>& column, const Echoes& echoes, Real scale,
                              const Store& store) {
  const LineTeam<Real, true>& team = column.team;
#pragma unroll 1
  for (int side = 0; side < 2; ++side) {
    const Span margin = echoes.margin(side != 0);
    const int repeated = echoes.slope == 0 ? smaller(margin.count, 1) : margin.count;
#pragma unroll 1
    for (int i = team.member; i < repeated; i += team.members) {
      const int sample = echoes.sample_at(margin.first + i);
      if (!is_within(sample - column.own_rows.first, column.own_rows.count)) continue;
      Real sum = 0;
      echoes.for_repeats(sample, /*itself=*/true, [&](int index) CONVKIT_FLATTENED {
        const int row = column.row_of(index);
        const int length = team.passes.length;
        sum += scale * (row < length ? team.at(row).re : team.at(row - length).im);
      });
      store(column.row_of(sample), sum);
    }
  }
}

template <class Stored, bool kFolds, class Real = Arithmetic<Stored>>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
invert_columns(CONVKIT_PARAMETERS(ScaledJob<Real>) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  const Column<Stored> column(job.tile, job.columns, job.result, workgroup_index(first_workgroup));
  const LineTeam<Real, true>& team = column.team;
  const int pitch = job.result.spectra.held.pitch;
  await_turn();
  if constexpr (kFolds) {
    if (!is_within(static_cast<int>(column.place.minor), job.result.slices.samples)) return;
    fold_columns(column, job.result);
  }
  team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    const Value* const first = column.spectrum + block * kInnerRadix * pitch;
    team.merge_inner(block, twiddles,
                     [&](int bin) CONVKIT_FLATTENED { return first[bin * pitch]; });
  });
  const Real bias = bias_of<Real>(job.bias, column.place.group, column.place.minor * job.bias_step);
  team.merge_outer([&](int offset, auto& z) CONVKIT_FLATTENED {
    // The values are largest here, before they are scaled, so any of them may have overflowed.
    Real nothing = 0;
    for (const Value& value : z) nothing = nothing + value.re * 0 + value.im * 0;
    if (nothing != 0) atomicOr(job.overflow_flag, kOverflow);
    if (column.is_plain) {
      with_sample_type<Stored>(job.result.set.dtype, [&](auto element) CONVKIT_FLATTENED {
        using Element = decltype(element);
        column.template for_plain_samples<Element>(
            offset, z, [&](Real value, Element* sample) CONVKIT_FLATTENED {
              store_global(sample, narrowed<Element>(value * job.scale + bias));
            });
      });
    }
    if (kFolds || !column.is_plain) team.stop_over(offset, z);
  });
  if (!kFolds && column.is_plain) return;
  __syncthreads();
  with_sample_type<Stored>(job.result.set.dtype, [&](auto element) CONVKIT_FLATTENED {
    using Element = decltype(element);
    const auto store = [&](int row, Real value) CONVKIT_FLATTENED {
      if (Element* sample = column.template sample<Element>(row)) narrow(value + bias, *sample);
    };
#pragma unroll 1
    for (int row = team.member; !column.is_plain && row < team.passes.length; row += team.members) {
      const Value value = team.at(row);
      store(row, value.re * job.scale);
      store(row + team.passes.length, value.im * job.scale);
    }
    if constexpr (kFolds) {
      if (!column.is_plain) __syncthreads();
      fold_rows(column, job.result.set.y.echoes, job.scale, store);
    }
  });
}

}  // namespace

void launch_column_inverses(const InverseColumnJob& job, const Queue& queue) {
  with_stored_type(job.result.set.dtype, [&](auto stored) {
    using Stored = decltype(stored);
    using Real = Arithmetic<Stored>;
    launch(job.result.is_bounded() ? invert_columns<Stored, true> : invert_columns<Stored, false>,
           column_launch(job.tile, job.columns, job.result.workgroups,
                         start_of(job.result.workgroups, queue)),
           queue, ScaledJob<Real>{job, 1 / static_cast<Real>(job.tile.values())});
  });
}

}  // namespace convkit::gpu
