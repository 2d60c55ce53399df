// The column passes of large tiles, between a tensor and the workspace.
#include "gpu/large_tiles/passes.h"
#include "gpu/shared/samples.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {
namespace {

// 16-bit samples have kernels of their own, as each launch must fetch its code.
template <class Stored, class Body>
CONVKIT_DEVICE void with_sample_type(DType dtype, const Body& body) {
  if constexpr (!std::is_same_v<Stored, uint16_t>) {
    body(Stored{});
  } else if (dtype == DType::kBFloat16) {
    body(BFloat16{});
  } else {
    body(Float16{});
  }
}

template <class Body>
void with_stored_type(DType dtype, const Body& body) {
  if (element_bytes(dtype) == sizeof(uint16_t)) return body(uint16_t{});
  with_arithmetic(dtype, body);
}

// One thread's column of one tile: its team, its samples and its spectrum.
template <class Stored, bool kIsBounded = false>
struct Column {
  using Real = Arithmetic<Stored>;

  LineTeam<Real, true> team;
  Complex<Real>* spectrum;
  TileBox::Place place;
  // Plain samples are in every row, and within 32 bits of one another. They go straight to or from
  // the first pass; others stop over in the line.
  bool is_plain;
  bool starts_line;  // a wound line lies in many columns
  // In its plane. Without samples, a column has no rows.
  int own_column;
  Span own_rows;

  CONVKIT_DEVICE Column(const LargeTile& tile, int columns, const ColumnWork& work,
                        int64_t workgroup)
      : team{tile.column_passes,
             reinterpret_cast<Complex<Real>*>(shared_memory()) + (thread_index() & (columns - 1)),
             columns, thread_index() >> exponent_of(columns),
             kLargeTileThreads >> exponent_of(columns)} {
    const TileSet& set = work.set;
    const Span& used = work.spectra.held.used;
    const int held =
        static_cast<int>(take_digit(workgroup, used.count >> exponent_of(columns))) * columns +
        (thread_index() & (columns - 1));
    spectrum = work.spectra.row<Real>(tile, workgroup, 0) + held;
    place = work.box.at(workgroup);

    // The column keeps one place across the image, and its rows step along the other axis.
    const Window window =
        set.window(place.group, place.major,
                   kIsBounded ? work.slices.sample_of(static_cast<int>(place.minor)) : place.minor);
    const Comb& along = tile.winds_x ? set.x : set.y;
    const Comb& across = tile.winds_x ? set.y : set.x;
    const Run run_along = tile.winds_x ? window.x : window.y;
    const Run run_across = tile.winds_x ? window.y : window.x;
    const int x = used.first + held;
    const bool is_wound = tile.across > 0;
    const int index =
        sample_index((is_wound ? x & (tile.across - 1) : x) - run_across.position, across.step);
    const bool present = index >= 0 && index < run_across.count;
    const int turn = is_wound ? x >> exponent_of(tile.across) : 0;
    starts_line = turn == 0;
    top_ = turn - run_along.position;
    row_step_ = is_wound ? tile.width() >> exponent_of(tile.across) : 1;
    own_column = run_across.first + index;
    own_rows = {run_along.first, present ? run_along.count : 0};
    stride_ = along.stride;
    step_ = along.step;
    int64_t echo = 0;  // NOLINT(misc-const-correctness): it changes only under a boundary
    if constexpr (kIsBounded) {
      echo = (present ? across.echoes.sample_of(own_column) - own_column : 0) * across.stride -
             run_along.first * stride_;
      echoes_ = along.echoes;
    }
    first_ =
        static_cast<char*>(set.data) +
        (window.offset + echo + (present ? index * across.stride : 0)) * element_bytes(set.dtype);
    is_plain =
        step_ == 1 && larger(stride_, -stride_) * row_step_ * 2 * team.passes.length < kMaxExtent;
  }

  // The sample in a row of the tile, or null.
  template <class Element>
  CONVKIT_DEVICE Element* sample(int row) const {
    const int index = sample_index(top_ + row * row_step_, step_);
    return has(index) ? static_cast<Element*>(first_) + steps_to(index) * stride_ : nullptr;
  }

  // The row of the tile in which an index of the plane lies, if samples are in every row.
  CONVKIT_DEVICE int row_of(int index) const { return index - own_rows.first - top_; }

  // Puts the samples of this thread's first pass at their places in the line. Returns the
  // troubles of those that it has screened.
  CONVKIT_DEVICE int stage_samples(DType dtype, bool screens) const {
    constexpr int kInFlight = 4;
    int troubles = 0;
    const int length = team.passes.length;
    const int part = team.passes.first_part();
    with_sample_type<Stored>(dtype, [&](auto element) CONVKIT_FLATTENED {
      using Element = decltype(element);
#pragma unroll 1
      for (int offset = team.member; offset < part; offset += team.members) {
#pragma unroll 1
        for (int first = offset; first < length; first += kInFlight * part) {
          Element samples[kInFlight][2] = {};
          static_for<2 * kInFlight>([&](int i) CONVKIT_FLATTENED {
            const Element* found = sample<Element>(first + i / 2 * part + i % 2 * length);
            if (found != nullptr) samples[i / 2][i % 2] = *found;
          });
          static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
            Complex<Real> value{widen(samples[i][0]), widen(samples[i][1])};
            if (first + i * part >= length) return;
            if (screens && is_suspect(size_of(value))) troubles |= screen_parts(value);
            team.at(first + i * part) = value;
          });
        }
      }
    });
    return troubles;
  }

  // Into zeros. No loaded value is used before the last load, so all are in flight together.
  template <int kRadix>
  CONVKIT_DEVICE void load_plain(DType dtype, int offset, Complex<Real> (&z)[kRadix]) const {
    constexpr bool kIsNarrow = std::is_same_v<Stored, uint16_t>;
    for_plain_samples<Stored>(offset, z, [](Real& value, const Stored* sample) CONVKIT_FLATTENED {
      if constexpr (kIsNarrow) {
        value = same_bits<float>(load_word(sample));
      } else {
        value = load_global(sample);
      }
    });
    if constexpr (kIsNarrow)
      with_sample_type<Stored>(
          dtype, [&](auto element) CONVKIT_FLATTENED { widen_all<decltype(element)>(z); });
  }

  // Calls visit(value, sample) for the values of the first pass that have a plain sample.
  template <class Element, int kRadix, class Visit>
  CONVKIT_DEVICE void for_plain_samples(int offset, Complex<Real> (&z)[kRadix],
                                        const Visit& visit) const {
    const int first = top_ + offset * row_step_;
    const int step = team.passes.first_part() * row_step_;
    static_for<2 * kRadix>([&](int i) CONVKIT_FLATTENED {
      const int index = first + i * step;
      auto* const sample =
          static_cast<Element*>(first_) + steps_to(index) * static_cast<int>(stride_);
      if (has(index)) visit(i < kRadix ? z[i].re : z[i - kRadix].im, sample);
    });
  }

  // The team tests every `spacing`th sample for zero. Returns one where this thread has none left.
  CONVKIT_DEVICE Real tested_sample(int spacing, int turn) const {
    const int index = (team.member + turn * team.members) * spacing;
    return has(index) ? load_global(static_cast<const Real*>(first_) + steps_to(index) * stride_)
                      : 1;
  }
  CONVKIT_DEVICE bool has_later_zero(int spacing) const {
    bool found = false;
#pragma unroll 1
    for (int turn = 1; has(turn * team.members * spacing); ++turn)
      found |= tested_sample(spacing, turn) == 0;
    return found;
  }

 private:
  CONVKIT_DEVICE bool has(int index) const { return is_within(index, own_rows.count); }

  // From first_ to a sample.
  CONVKIT_DEVICE int steps_to(int index) const {
    if constexpr (kIsBounded) return echoes_.sample_of(own_rows.first + (has(index) ? index : 0));
    return index;
  }

  Echoes echoes_;
  void* first_;
  int64_t stride_;
  int top_;
  int row_step_;
  int step_;
};

template <class Stored, bool kIsBounded, class Real = Arithmetic<Stored>>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
transform_columns(CONVKIT_PARAMETERS(ColumnJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  allow_early_launch();
  const int64_t workgroup = workgroup_index(first_workgroup) - job.right.workgroups;
  const bool is_right = workgroup < 0;
  const ColumnWork& work = is_right ? job.right : job.left;
  const Column<Stored, kIsBounded> column(job.tile, job.columns, work,
                                          is_right ? workgroup + job.right.workgroups : workgroup);
  int* const flag = is_right || job.flags == nullptr ? nullptr : job.flags + workgroup;
  if (job.clears_flags && thread_index() == 0) {
    if (flag != nullptr) *flag = 0;
    if (workgroup == 0) *job.overflow_flag = 0;
  }
  const LineTeam<Real, true>& team = column.team;
  // A thread that has met a suspect sample does its first pass again, and screens them.
  const bool checks = flag != nullptr;
  const bool tests_zeros =
      std::is_same_v<Stored, Real> && checks && column.starts_line && job.rows_per_zero_test > 0;
  const Real tested = tests_zeros ? column.tested_sample(job.rows_per_zero_test, 0) : 1;
  bool stops_over = !column.is_plain;
  if (column.is_plain) {
    const Real probe = team.split_first([&](int offset, auto& z) CONVKIT_FLATTENED {
      static_for<sizeof(z) / sizeof(Value)>([&](int i) CONVKIT_FLATTENED { z[i] = {0, 0}; });
      column.load_plain(work.set.dtype, offset, z);
    });
    stops_over = checks && is_suspect(probe);
  }
  int troubles = 0;
  if (tests_zeros && (tested == 0 || column.has_later_zero(job.rows_per_zero_test)))
    troubles = kZero;
  if (stops_over) {
    troubles |= column.stage_samples(work.set.dtype, checks);
    team.split_first([&](int offset, auto& z) CONVKIT_FLATTENED { team.pick_up(offset, z); });
  }
  team.split_middle();
  if (troubles != 0) atomicOr(flag, troubles);
  const int pitch = work.spectra.held.pitch;
  team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    Value* const first = column.spectrum + block * kInnerRadix * pitch;
    team.split_inner(block, twiddles,
                     [&](int bin, Value value) CONVKIT_FLATTENED { first[bin * pitch] = value; });
  });
  if (blockIdx.x + 1 == gridDim.x) await_previous_launch();
}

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
            constexpr int kInFlight = 32 / sizeof(Real);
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

LaunchShape shape_of(const LargeTile& tile, int columns, int64_t workgroups, Start start) {
  return {workgroups, kLargeTileThreads, columns * line_bytes(tile.column_passes.length, tile.real),
          start};
}

}  // namespace

void launch_column_transforms(const ColumnJob& job, Start start, const Queue& queue) {
  const ColumnWork& work = job.left.workgroups > 0 ? job.left : job.right;
  const LaunchShape shape =
      shape_of(job.tile, job.columns, job.left.workgroups + job.right.workgroups, start);
  with_stored_type(work.set.dtype, [&](auto stored) {
    using Stored = decltype(stored);
    launch(work.is_bounded() ? transform_columns<Stored, true> : transform_columns<Stored, false>,
           shape, queue, job);
  });
}

void launch_column_inverses(const InverseColumnJob& job, const Queue& queue) {
  with_stored_type(job.result.set.dtype, [&](auto stored) {
    using Stored = decltype(stored);
    using Real = Arithmetic<Stored>;
    launch(job.result.is_bounded() ? invert_columns<Stored, true> : invert_columns<Stored, false>,
           shape_of(job.tile, job.columns, job.result.workgroups,
                    start_of(job.result.workgroups, queue)),
           queue, ScaledJob<Real>{job, 1 / static_cast<Real>(job.tile.values())});
  });
}

}  // namespace convkit::gpu
