// One column of a large tile, between a tensor and the workspace.
#pragma once

#include "gpu/large_tiles/passes.h"
#include "gpu/shared/samples.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {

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

inline LaunchShape column_launch(const LargeTile& tile, int columns, int64_t workgroups,
                                 Start start) {
  return {workgroups, kLargeTileThreads, columns * line_bytes(tile.column_passes.length, tile.real),
          start};
}

}  // namespace convkit::gpu
