// A boundary in the tiles on the chip. A load finds the sample that a margin repeats; an
// input's gradient has its margins in the tile, and adds them to those samples before it is stored.
#pragma once

#include "gpu/chip/tile_fft.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {

// A tile's first position on the grid of its correlation.
struct TileOrigin {
  int y;
  int x;
};

class TileOrigins {
 public:
  explicit TileOrigins(const TileSet& set)
      : by_column_(set.x.tiles), by_row_(set.y.tiles), advance_{set.y.advance, set.x.advance} {}

  // Tiles are counted over all samples.
  CONVKIT_DEVICE TileOrigin of(int tile) const {
    const int column = by_column_.take_digit(tile);
    return {by_row_.take_digit(tile) * advance_.y, column * advance_.x};
  }

 private:
  Divider by_column_;
  Divider by_row_;
  TileOrigin advance_;
};

// As DenseSamples, for a set that may have margins. Its views take their places for samples.
struct EchoedSamples {
  static constexpr bool kHasTable = true;

  const int* rows;  // for each row of the tile, the steps from the view's first to its sample
  const Echoes& x;
  int first_place;  // along x

  CONVKIT_DEVICE char* column(char* in_view, const TileStrides& strides, int index) const {
    const int place = first_place + index;
    return stepped(in_view, x.sample_of(place) - place, strides.column_bytes);
  }

  template <int kCount>
  CONVKIT_DEVICE Values<int, kCount> rows_from(int first) const {
    constexpr int kAtOnce = kVectorBytes / sizeof(int);
    const auto* const packets = reinterpret_cast<const Values<int, kAtOnce>*>(rows + first);
    Values<int, kCount> all;
    static_for<kCount / kAtOnce>([&](int index) CONVKIT_FLATTENED {
      const Values<int, kAtOnce> packet = packets[index];
      static_for<kAtOnce>([&](int i)
                              CONVKIT_FLATTENED { all.at[index * kAtOnce + i] = packet.at[i]; });
    });
    return all;
  }
};

// Of the rows that hold samples, those above this one.
template <int kSide>
CONVKIT_DEVICE int rows_above(const TileView& view, int row) {
  int count = 0;
  static_for<ceil_div(kSide, kWordBits)>([&](int word) CONVKIT_FLATTENED {
    count += __popc(view.row_bits[word] & bits_below(row - word * kWordBits));
  });
  return count;
}

// Its entry in EchoedSamples::rows.
template <int kSide>
CONVKIT_DEVICE int steps_to_row(const Echoes& y, TileOrigin origin, const TileView& view, int row) {
  return y.sample_of(origin.y + rows_above<kSide>(view, row)) - origin.y;
}

// One row of a tile that the next round will load. Each of the tile's threads takes one.
template <int kSide>
CONVKIT_DEVICE void prepare_row(const TileSet& set, TileOrigin origin, const TileStrides& strides,
                                TileView view, int row, int* rows) {
  const int index = rows_above<kSide>(view, row);
  const int shift = set.y.echoes.sample_of(origin.y + index) - origin.y - index;
  rows[row] = index + shift;
  // What the margins repeat is mostly in the same tile.
  const Echoes& x = set.x.echoes;
  const int first = larger(origin.x - x.before, 0);
  view.data =
      stepped(stepped(view.data, shift, strides.row_bytes), first - origin.x, strides.column_bytes);
  view.columns = static_cast<uint8_t>(clamped(x.samples - first, 0, view.columns));
  prefetch_row<kSide>(strides, view, index, strides.column_bytes);
}

// The margins of a result, each of which lies in one tile with the samples that it repeats.
struct TileFold {
  static constexpr bool kFolds = true;

  const TileSet& set;
  TileOrigin origin;

  CONVKIT_DEVICE bool exists() const { return set.has_echoes(); }
  CONVKIT_DEVICE bool has_rows() const { return set.y.echoes.exist(); }

  // Calls visit(column) for those of the margins that repeat a column of samples.
  template <class Visit>
  CONVKIT_DEVICE void for_echoes(int column, const Visit& visit) const {
    const int first = origin.x - set.x.offset;
    set.x.echoes.for_repeats(first + column, /*itself=*/false,
                             [&](int index) CONVKIT_FLATTENED { visit(index - first); });
  }

  // Of one column, whose rows lie `pitch` apart.
  CONVKIT_DEVICE void fold_rows(float* top, int pitch) const {
    const Echoes& y = set.y.echoes;
    const int first = origin.y - set.y.offset;
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const Span margin = y.margin(side != 0);
      if (margin.first < first || margin.first - first >= set.y.span) continue;
      const int from = (margin.first - first) * pitch;
      const int to = (y.sample_at(margin.first) - first) * pitch;
#pragma unroll 2
      for (int i = 0; i < margin.count; ++i) top[to + i * y.slope * pitch] += top[from + i * pitch];
    }
  }
};

template <bool kIsBounded>
CONVKIT_DEVICE auto fold_of(const TileSet& result, TileOrigin origin) {
  if constexpr (kIsBounded) {
    return TileFold{result, origin};
  } else {
    return NoFold{};
  }
}

}  // namespace convkit::gpu
