// The column passes of large tiles, between a tensor and the workspace.
#include "gpu/large_passes.h"
#include "gpu/samples.h"

namespace convkit::gpu {
namespace {

// One thread's column of one tile: its team, its samples and its spectrum.
template <class Real>
struct Column {
  LineTeam<Real, true> team;
  Complex<Real>* spectrum;
  int64_t group;
  int64_t minor;
  // Plain samples are of type Real, in every row and within 32 bits of one another. They go
  // straight to or from the first pass; others stop over in the line.
  bool is_plain;

  CONVKIT_DEVICE Column(const ColumnJob& job, int64_t workgroup)
      : team{job.tile.column_passes, reinterpret_cast<Complex<Real>*>(shared_memory()) + lane(job),
             job.tile.columns, thread_index() >> exponent_of(job.tile.columns),
             kLargeTileThreads >> exponent_of(job.tile.columns)} {
    const LargeTile& tile = job.tile;
    const int x =
        static_cast<int>(take_digit(workgroup, tile.width() >> exponent_of(tile.columns))) *
            tile.columns +
        lane(job);
    spectrum = static_cast<Complex<Real>*>(job.spectra) + workgroup * tile.values() + x;
    minor = job.box.first_minor + take_digit(workgroup, job.box.minors);
    const int64_t major = job.box.first_major + take_digit(workgroup, job.box.majors);
    group = job.box.first_group + workgroup;

    const Window window = job.set.window(group, major, minor);
    const Comb& comb = tile.wound ? job.set.x : job.set.y;
    int64_t offset = window.offset;
    stride_ = comb.stride;
    step_ = comb.step;
    if (tile.wound) {
      top_ = x - window.x.position;
      row_step_ = tile.width();
      count_ = window.y.count == 0 ? 0 : window.x.count;
    } else {
      const int index = sample_index(x - window.x.position, job.set.x.step);
      const bool present = index >= 0 && index < window.x.count;
      offset += present ? index * job.set.x.stride : 0;
      top_ = -window.y.position;
      row_step_ = 1;
      count_ = present ? window.y.count : 0;
    }
    first_ = static_cast<char*>(job.set.data) + offset * element_bytes(job.set.dtype);
    is_plain = element_bytes(job.set.dtype) == sizeof(Real) && step_ == 1 &&
               larger(stride_, -stride_) * row_step_ * 2 * team.passes.length < kMaxExtent;
  }

  // The sample in a row of the tile, or null.
  template <class Element>
  CONVKIT_DEVICE Element* sample(int row) const {
    const int index = sample_index(top_ + row * row_step_, step_);
    return has(index) ? static_cast<Element*>(first_) + index * stride_ : nullptr;
  }

  // Calls visit(value, sample) for the values of the first pass that have a plain sample.
  template <int kRadix, class Visit>
  CONVKIT_DEVICE void for_plain_samples(int offset, Complex<Real> (&z)[kRadix],
                                        const Visit& visit) const {
    const int first = top_ + offset * row_step_;
    const int step = team.passes.first_part() * row_step_;
    static_for<2 * kRadix>([&](int i) CONVKIT_FLATTENED {
      const int index = first + i * step;
      Real* const sample = static_cast<Real*>(first_) + index * static_cast<int>(stride_);
      if (has(index)) visit(i < kRadix ? z[i].re : z[i - kRadix].im, sample);
    });
  }

  // Calls visit(value, its stopover in the line) for the values of the first pass.
  template <int kRadix, class Visit>
  CONVKIT_DEVICE void for_stopovers(int offset, Complex<Real> (&z)[kRadix],
                                    const Visit& visit) const {
    Complex<Real>* const first = &team.at(offset);
    const int step = padded_position(team.passes.first_part()) * team.pitch;
    static_for<kRadix>([&](int i) CONVKIT_FLATTENED { visit(z[i], first[i * step]); });
  }

 private:
  CONVKIT_DEVICE static int lane(const ColumnJob& job) {
    return thread_index() & (job.tile.columns - 1);
  }
  CONVKIT_DEVICE bool has(int index) const {
    return static_cast<unsigned>(index) < static_cast<unsigned>(count_);
  }

  void* first_;
  int64_t stride_;
  int top_;
  int row_step_;
  int step_;
  int count_;
};

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
transform_columns(CONVKIT_PARAMETERS(ColumnJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  const int64_t workgroup = workgroup_index(first_workgroup);
  if (job.flag_to_clear != nullptr && workgroup == 0 && thread_index() == 0) *job.flag_to_clear = 0;
  const Column<Real> column(job, workgroup);
  const LineTeam<Real, true>& team = column.team;
  const int length = team.passes.length;
  if (!column.is_plain) {
    with_element<Real>(job.set.dtype, [&](auto element) CONVKIT_FLATTENED {
      using Element = decltype(element);
      constexpr int kInFlight = 4;
#pragma unroll 1
      for (int first = team.member; first < length; first += kInFlight * team.members) {
        Element samples[kInFlight][2] = {};
        static_for<2 * kInFlight>([&](int i) CONVKIT_FLATTENED {
          const Element* sample =
              column.template sample<Element>(first + i / 2 * team.members + i % 2 * length);
          if (sample != nullptr) samples[i / 2][i % 2] = *sample;
        });
        static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
          const int row = first + i * team.members;
          if (row < length) team.at(row) = {widen(samples[i][0]), widen(samples[i][1])};
        });
      }
    });
    __syncthreads();
  }
  team.split_outer([&](int offset, auto& z) CONVKIT_FLATTENED {
    constexpr int kRadix = sizeof(z) / sizeof(Value);
    if (column.is_plain) {
      static_for<kRadix>([&](int i) CONVKIT_FLATTENED { z[i] = {0, 0}; });
      column.for_plain_samples(offset, z, [](Real& value, const Real* sample) CONVKIT_FLATTENED {
        value = load_global(sample);
      });
    } else {
      column.for_stopovers(offset, z, [](Value& value, const Value& stopover) CONVKIT_FLATTENED {
        value = stopover;
      });
    }
    zero_non_finite(z, job.flag_to_set);
  });
  const int width = job.tile.width();
  team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    Value* const first = column.spectrum + block * kInnerRadix * width;
    team.split_inner(block, twiddles,
                     [&](int bin, Value value) CONVKIT_FLATTENED { first[bin * width] = value; });
  });
}

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResidentLargeTiles<Real>)
invert_columns(CONVKIT_PARAMETERS(ColumnJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  const Column<Real> column(job, workgroup_index(first_workgroup));
  const LineTeam<Real, true>& team = column.team;
  const int width = job.tile.width();
  team.for_inner_blocks([&](int block, const auto& twiddles) CONVKIT_FLATTENED {
    const Value* const first = column.spectrum + block * kInnerRadix * width;
    team.merge_inner(block, twiddles,
                     [&](int bin) CONVKIT_FLATTENED { return first[bin * width]; });
  });
  const Real scale = 1 / static_cast<Real>(job.tile.values());
  const Real bias = bias_of<Real>(job.correlation, column.group, column.minor);
  team.merge_outer([&](int offset, auto& z) CONVKIT_FLATTENED {
    if (column.is_plain) {
      column.for_plain_samples(offset, z, [&](Real value, Real* sample) CONVKIT_FLATTENED {
        store_global(sample, value * scale + bias);
      });
    } else {
      column.for_stopovers(offset, z, [](const Value& value, Value& stopover) CONVKIT_FLATTENED {
        stopover = value;
      });
    }
  });
  if (column.is_plain) return;
  __syncthreads();
  with_element<Real>(job.set.dtype, [&](auto element) CONVKIT_FLATTENED {
    using Element = decltype(element);
    const auto store = [&](int row, Real value) CONVKIT_FLATTENED {
      if (Element* sample = column.template sample<Element>(row))
        narrow(value * scale + bias, *sample);
    };
#pragma unroll 1
    for (int row = team.member; row < team.passes.length; row += team.members) {
      const Value value = team.at(row);
      store(row, value.re);
      store(row + team.passes.length, value.im);
    }
  });
}

LaunchShape shape_of(const ColumnJob& job) {
  const LargeTile& tile = job.tile;
  return {job.box.count() * (tile.width() / tile.columns), kLargeTileThreads,
          tile.columns * line_bytes(tile.column_passes.length, tile.real)};
}

}  // namespace

void launch_column_transforms(const ColumnJob& job, const Queue& queue) {
  with_arithmetic(job.tile.real, [&](auto real) {
    launch(transform_columns<decltype(real)>, shape_of(job), queue, job);
  });
}

void launch_column_inverses(const ColumnJob& job, const Queue& queue) {
  with_arithmetic(job.tile.real, [&](auto real) {
    launch(invert_columns<decltype(real)>, shape_of(job), queue, job);
  });
}

}  // namespace convkit::gpu
