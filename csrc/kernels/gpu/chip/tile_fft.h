// The 2-D transform of chip tiles: columns in registers, then rows, meeting in shared memory.
//
// The real transform of the N columns leaves N / 2 complex rows of N values. A row a, read modulo
// X^N + 1, splits into a[j] + i a[j + N/2] and conj(a[j]) + i conj(a[j + N/2]), both modulo
// X^(N/2) - i. Two threads take one each, with the very transform that the columns had.
#pragma once

#include "gpu/chip/tile_io.h"
#include "gpu/shared/screening.h"
#include "spectral/fft.h"

namespace convkit::gpu {

// A line is half a row: line 2 k + h is half h of row k.
struct LineTask {
  int slot;
  int line;
};

// For results without margins. The others have a TileFold.
struct NoFold {
  static constexpr bool kFolds = false;
};

template <int kSide>
struct TileFft {
  static constexpr int kHalf = kSide / 2;
  static constexpr int kPitch = ChipLayout::row_pitch(kSide);
  // inverse() undoes the gain of both transforms, kSide^2 / 2, in its row pass. Any earlier, small
  // values would underflow. Any later, the column pass could overflow in some results and not in
  // the one that is tested. Passes that share their code must divide alike, so there products take
  // a factor that keeps the row pass the first to overflow.
  static constexpr bool kSharesPasses = kSide > kLargestUnrolledTile;
  static constexpr int kRowDivisor = kSharesPasses ? 2 * kSide : kSide * kHalf;
  static constexpr int kColumnDivisor = kSharesPasses ? kRowDivisor : 1;
  static constexpr float kProductFactor = float{kRowDivisor * kColumnDivisor} / (kSide * kHalf);
  using Line = Complex<float>[kHalf];
  using Fft = RealFft<kHalf>;

  ChipLayout layout;

  CONVKIT_DEVICE Complex<float>* slot_start(int slot) const {
    return reinterpret_cast<Complex<float>*>(shared_memory()) + slot * layout.slot_pitch;
  }

  CONVKIT_DEVICE Complex<float>* line_start(const LineTask& task) const {
    return slot_start(task.slot) + task.line / 2 * kPitch + task.line % 2 * layout.half_pitch;
  }

  // The whole workgroup transforms its tiles, and each thread with `has_line` ends with that
  // line's spectrum in `z`. A task's slot may be in use until the first barrier in here. If it
  // `screens` the samples for `flag`, listen(rows) first sees them in `z`.
  // after_loads() is the place for prefetches: there they delay no load, and the transform hides
  // them.
  template <class Listen, class AfterLoads, class Samples = DenseSamples>
  CONVKIT_DEVICE void forward(const TileColumn<kSide>& samples, bool screens, int* flag,
                              const Listen& listen, bool has_column, const ColumnTask& column,
                              bool has_line, const LineTask& line, Line& z,
                              const AfterLoads& after_loads, const Samples& lying = {}) const {
    if (kSide > kLargestDriftingTile) __syncthreads();
    static_for<kHalf>([&](int k) CONVKIT_FLATTENED { z[k] = {opaque_zero(), opaque_zero()}; });
    for_both_passes([&](bool is_first) CONVKIT_FLATTENED {
      if (is_first) {
        // Read from shared memory now, as later it would wait behind the prefetches.
        typename TileColumn<kSide>::Rows present{};
        if (!samples.is_empty()) {
          present = samples.rows();
          samples.load(lying, z);
        }
        after_loads();
        if (screens) {
          listen(present);
          if (!samples.is_empty() && is_suspect(z)) screen_line(z, flag);
        }
      } else if (has_line) {
        get_line(line, z);
      }
      if (is_first ? !samples.is_empty() : has_line) Fft::forward(z);
      if (!is_first) return;
      if (kSide <= kLargestDriftingTile) __syncthreads();
      if (has_column) put_column(column, z);
      __syncthreads();
    });
  }

  // The way back, for the whole workgroup: from the lines in `z` to the samples. `has_line` is
  // the same in a whole wavefront, and `keeps_line` says that this lane's is a real one.
  // Non-finite results set `flag`.
  template <class Fold = NoFold>
  CONVKIT_DEVICE void inverse(bool has_line, bool keeps_line, const LineTask& line, Line& z,
                              const ColumnTask& column, const TileColumn<kSide>& samples,
                              float bias, int* flag, const Fold& fold = {}) const {
    for_both_passes([&](bool is_first) CONVKIT_FLATTENED {
      if constexpr (Fold::kFolds) {
        if (!is_first && !samples.is_empty()) get_folded_column(column, fold, z);
        if (!is_first && fold.has_rows()) __syncthreads();
      }
      if (is_first ? has_line : !samples.is_empty()) {
        if (!Fold::kFolds && !is_first) get_column(column, z);
        if (kSharesPasses || is_first) {
          Fft::template inverse<kRowDivisor>(z);
        } else {
          Fft::inverse(z);
        }
        if (is_first) {
          put_line(keeps_line, line, z);
        } else {
          if constexpr (Fold::kFolds) {
            if (fold.exists()) finish_fold(column, fold, z, flag);
          }
          if (!is_finite(size_of(z[0]))) atomicOr(flag, kOverflow);
          if (bias != 0) {
            static_for<kHalf>([&](int k)
                                  CONVKIT_FLATTENED { z[k] = z[k] + Complex<float>{bias, bias}; });
          }
          samples.store(z);
        }
      }
      if (is_first) __syncthreads();
    });
  }

  // For a whole wavefront, whose lanes must all have read their rows.
  CONVKIT_DEVICE void put_line(bool keeps_line, const LineTask& task, const Line& z) const {
    sync_wavefront();
    if (!keeps_line) return;
    Complex<float>* start = line_start(task);
    static_for<kHalf>([&](int j) CONVKIT_FLATTENED { start[j] = z[j]; });
  }

 private:
  // Four copies of a long transform would overflow the instruction cache, so its passes share two.
  template <class Body>
  CONVKIT_DEVICE static void for_both_passes(const Body& body) {
    if constexpr (kSharesPasses) {
#pragma unroll 1
      for (int pass = 0; pass < 2; ++pass) body(pass == 0);
    } else {
      body(true);
      body(false);
    }
  }

  CONVKIT_DEVICE void put_column(const ColumnTask& task, const Line& z) const {
    Complex<float>* top =
        slot_start(task.slot) +
        (task.column < kHalf ? task.column : task.column - kHalf + layout.half_pitch);
    static_for<kHalf>([&](int k) CONVKIT_FLATTENED { top[k * kPitch] = z[k]; });
  }

  // Reads both halves of the line's row.
  CONVKIT_DEVICE void get_line(const LineTask& task, Line& z) const {
    const Complex<float>* low = slot_start(task.slot) + task.line / 2 * kPitch;
    const Complex<float>* high = low + layout.half_pitch;
    const float sign = task.line % 2 == 0 ? 1.0F : -1.0F;
    static_for<kHalf>([&](int j) CONVKIT_FLATTENED {
      const Complex<float> a = low[j];
      const Complex<float> b = high[j];
      z[j] = {a.re - sign * b.im, b.re + sign * a.im};
    });
  }

  // Joins the halves of the inverted lines, for take(k, bin).
  template <class Take>
  CONVKIT_DEVICE void read_column(const ColumnTask& task, const Take& take) const {
    const bool is_low = task.column < kHalf;
    const Complex<float>* plain =
        slot_start(task.slot) + (is_low ? task.column : task.column - kHalf);
    const Complex<float>* conjugated = plain + layout.half_pitch;
    static_for<kHalf>([&](int k) CONVKIT_FLATTENED {
      const Complex<float> u = plain[k * kPitch];
      const Complex<float> v = conjugated[k * kPitch];
      take(k, {is_low ? u.re + v.re : u.im + v.im, is_low ? u.im - v.im : v.re - u.re});
    });
  }

  CONVKIT_DEVICE void get_column(const ColumnTask& task, Line& z) const {
    read_column(task, [&](int k, Complex<float> bin) CONVKIT_FLATTENED { z[k] = bin; });
  }

  // Columns are added while they are spectra, so that those of the margins need no inverse.
  template <class Fold>
  CONVKIT_DEVICE void get_folded_column(const ColumnTask& task, const Fold& fold, Line& z) const {
    get_column(task, z);
    fold.for_echoes(task.column, [&](int column) CONVKIT_FLATTENED {
      read_column({task.slot, column},
                  [&](int k, Complex<float> bin) CONVKIT_FLATTENED { z[k] = z[k] + bin; });
    });
  }

  template <class Fold>
  CONVKIT_DEVICE void finish_fold(const ColumnTask& task, const Fold& fold, Line& z,
                                  int* flag) const {
    if (fold.has_rows()) fold_rows(task, fold, z);
    // A sum with its echoes may overflow by itself.
    Complex<float> nothing{0, 0};
    static_for<kHalf>([&](int k) CONVKIT_FLATTENED { nothing = nothing + scaled(z[k], 0.0F); });
    if (size_of(nothing) != 0) atomicOr(flag, kOverflow);
  }

  // Registers have no index, so the column stops over in its slot, which all have read by now.
  template <class Fold>
  CONVKIT_DEVICE void fold_rows(const ColumnTask& task, const Fold& fold, Line& z) const {
    const bool is_low = task.column < kHalf;
    float* const top =
        reinterpret_cast<float*>(slot_start(task.slot) + (is_low ? 0 : layout.half_pitch)) +
        (is_low ? task.column : task.column - kHalf);
    const auto at = [&](int row)
                        CONVKIT_FLATTENED -> float& { return TileColumn<kSide>::at(z, row); };
    static_for<kSide>([&](int row) CONVKIT_FLATTENED { top[row * kHalf] = at(row); });
    fold.fold_rows(top, kHalf);
    static_for<kSide>([&](int row) CONVKIT_FLATTENED { at(row) = top[row * kHalf]; });
  }
};

}  // namespace convkit::gpu
