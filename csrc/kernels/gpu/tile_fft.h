// The 2-D transform of chip tiles: columns in registers, then rows, meeting in shared memory.
//
// The real transform of the N columns leaves N / 2 complex rows of N values. A row a, read modulo
// X^N + 1, splits into a[j] + i a[j + N/2] and conj(a[j]) + i conj(a[j + N/2]), both modulo
// X^(N/2) - i. Two threads take one each, with the very transform that the columns had.
#pragma once

#include "common/fft.h"
#include "gpu/tile_io.h"

namespace convkit::gpu {

template <int kSide>
struct TileFft {
  static constexpr int kHalf = kSide / 2;
  static constexpr int kPitch = ChipLayout::row_pitch(kSide);
  // Undoes the gain of a transform and its inverse.
  static constexpr float kScale = 2.0F / (kSide * kSide);
  using Line = Complex<float>[kHalf];
  using Fft = RealFft<kHalf>;

  ChipLayout layout;

  CONVKIT_DEVICE Complex<float>* slot_start(int slot) const {
    return reinterpret_cast<Complex<float>*>(shared_memory()) + slot * layout.slot_pitch;
  }

  // A line is half a row: line 2 k + h is half h of row k.
  CONVKIT_DEVICE Complex<float>* line_start(int slot, int line) const {
    return slot_start(slot) + line / 2 * kPitch + line % 2 * layout.half_pitch;
  }

  // The column pass of one task. With `flag`, non-finite samples count as zero and set it.
  CONVKIT_DEVICE void transform_column(const ColumnTask& task, const TileSet& set,
                                       const TileView& view, int* flag) const {
    const TileColumn<kSide> column(set, view, task.column);
    Complex<float>* top =
        slot_start(task.slot) +
        (task.column < kHalf ? task.column : task.column - kHalf + layout.half_pitch);
    if (column.is_empty) {
      static_for<kHalf>([&](int k) CONVKIT_FLATTENED { top[k * kPitch] = {0, 0}; });
      return;
    }
    Line z;
    column.load(z);
    zero_non_finite(z, flag);
    Fft::forward(z);
    static_for<kHalf>([&](int k) CONVKIT_FLATTENED { top[k * kPitch] = z[k]; });
  }

  // Reads both halves of the line's row.
  CONVKIT_DEVICE void transform_line(int slot, int line, Line& z) const {
    const Complex<float>* low = slot_start(slot) + line / 2 * kPitch;
    const Complex<float>* high = low + layout.half_pitch;
    const float sign = line % 2 == 0 ? 1.0F : -1.0F;
    static_for<kHalf>([&](int j) CONVKIT_FLATTENED {
      const Complex<float> a = low[j];
      const Complex<float> b = high[j];
      z[j] = {a.re - sign * b.im, b.re + sign * a.im};
    });
    Fft::forward(z);
  }

  CONVKIT_DEVICE void put_line(int slot, int line, const Line& z) const {
    Complex<float>* start = line_start(slot, line);
    static_for<kHalf>([&](int j) CONVKIT_FLATTENED { start[j] = z[j]; });
  }

  // After the inverse of the lines: joins their halves, inverts one column and stores it.
  CONVKIT_DEVICE void finish_column(const ColumnTask& task, const TileSet& set,
                                    const TileView& view, float bias) const {
    const TileColumn<kSide> column(set, view, task.column);
    if (column.is_empty) return;
    const bool is_low = task.column < kHalf;
    const Complex<float>* plain =
        slot_start(task.slot) + (is_low ? task.column : task.column - kHalf);
    const Complex<float>* conjugated = plain + layout.half_pitch;
    Line z;
    static_for<kHalf>([&](int k) CONVKIT_FLATTENED {
      const Complex<float> u = plain[k * kPitch];
      const Complex<float> v = conjugated[k * kPitch];
      z[k] = {is_low ? u.re + v.re : u.im + v.im, is_low ? u.im - v.im : v.re - u.re};
    });
    Fft::inverse(z);
    if (bias != 0) {
      static_for<kHalf>([&](int k) CONVKIT_FLATTENED { z[k] = z[k] + Complex<float>{bias, bias}; });
    }
    column.store(z);
  }
};

}  // namespace convkit::gpu
