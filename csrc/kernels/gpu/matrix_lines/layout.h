// Sizes and layout, for the planner and the kernels.
//
// A tile is a packed real line (spectral/fft.h): its first half is the real part, and its second
// half the imaginary one. Each half is cut into rows of 256 values. The outer pass transforms the
// columns of those rows, and the inner passes take each row for a block of 16 x 16.
//
// A workgroup holds at least 32 rows, and so may have slots for several tiles. Each slot works
// through a share of its own. A weight gradient's second half of the slots has the inputs.
#pragma once

#include "gpu/matrix_lines/algorithm.h"

namespace convkit::gpu {

constexpr int kRowValues = 256;
constexpr int kRowSide = 16;
constexpr int kRowWavefronts = 8;
constexpr int kFewestTileRows = 4;
constexpr int kFewestHeldRows = kRowWavefronts * kFewestTileRows;
constexpr int kMostLineSlots = kFewestHeldRows / kFewestTileRows;
// The blocks of 16 rows that the outer pass joins.
using OuterBlocks = std::integer_sequence<int, 1, 2, 4, 8>;
constexpr int kMostTileRows = 8 * kRowSide;

constexpr int kRealBlockBytes = kRowValues * sizeof(uint16_t);
constexpr int kComplexBlockBytes = 2 * kRealBlockBytes;
// One spare packet spreads a column over the banks.
constexpr int kRowPitch = kRealBlockBytes + kVectorBytes;

// What the wavefronts tell one another, for each slot.
struct SlotNotes {
  uint32_t largest[2];  // the bits of its samples' largest magnitude, in even and odd rounds
  uint32_t peak;        // likewise of its kept spectrum, as a float
  int troubles;
  float scale;  // of its results; for a weight gradient, of a round's products until the last
  float bias;
  int filter_exponent;  // by which the kept spectrum is scaled
};

// Shared memory holds the real parts of all rows, the imaginary parts, the tables, and the notes.
struct RowLayout {
  int outer;
  bool is_weight;

  CONVKIT_INLINE constexpr int rows() const {
    return larger(kFewestHeldRows, outer * kRowSide * (is_weight ? 2 : 1));
  }
  CONVKIT_INLINE constexpr int result_rows() const { return is_weight ? rows() / 2 : rows(); }
  CONVKIT_INLINE constexpr int part_bytes() const { return rows() * kRowPitch; }
  CONVKIT_INLINE constexpr int inner_roots() const { return 2 * part_bytes(); }
  CONVKIT_INLINE constexpr int inner_twiddles() const { return inner_roots() + kComplexBlockBytes; }
  CONVKIT_INLINE constexpr int outer_roots() const { return inner_twiddles() + kComplexBlockBytes; }
  CONVKIT_INLINE constexpr int notes() const {
    return outer_roots() + outer * outer * kComplexBlockBytes;
  }
  constexpr int bytes() const {
    return notes() + kMostLineSlots * static_cast<int>(sizeof(SlotNotes));
  }
  // The workgroups that a processor's registers hold.
  constexpr int resident() const { return rows() > 2 * kFewestHeldRows ? 1 : 2; }
};

struct RowTiling {
  int tile_rows;
  RowLayout layout;
  // A lone tile leaves out the zeros before its samples, and the taps move so far instead. Then a
  // causal line has no second half.
  int lag;
  int signal_halves;
  int image_halves;  // of the results; for a weight gradient, of the output's gradient

  RowTiling(const Correlation& correlation, int width)
      : tile_rows(width / (2 * kRowValues)),
        layout{ceil_div(tile_rows, kRowSide), correlation.is_weight_gradient()} {
    const Comb& signal = correlation.left.x;
    const Span used = signal.used();
    lag = signal.tiles > 1 ? 0 : clamped(signal.offset, 0, signal.span);
    signal_halves = used.first + used.count - lag > width / 2 ? 2 : 1;
    const Comb& image = (layout.is_weight ? correlation.right : correlation.result).x;
    image_halves = image.span > width / 2 ? 2 : 1;
  }

  int shares_at_once() const { return layout.result_rows() / tile_rows; }
};

}  // namespace convkit::gpu
