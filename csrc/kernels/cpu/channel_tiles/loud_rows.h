// Which results of a tile hear a sample other than zero: for each column, a bit for each row.
#pragma once

#include <algorithm>

#include "cpu/channel_tiles/algorithm.h"
#include "cpu/shared/screening.h"

namespace convkit::cpu::CONVKIT_ISA {

template <class Real>
class LoudRows {
 public:
  using Vector = Simd<Real>;
  using Mask = LaneMask<Real>;

  LoudRows(void* memory, Tile tile, const TileSet& filter)
      : words_(static_cast<Mask*>(memory)), tile_(tile), filter_(filter) {}

  void clear() const { std::fill_n(words_, ChannelTileLayout::loud_words(tile_), Mask{}); }

  // `samples(i)` lies in this row of the tile, and in column `columns.first + i * step`.
  template <class Samples>
  CONVKIT_INLINE void hear(int row, const Span& columns, int step, const Samples& samples) const {
    const int highest = larger(row + 1 - filter_.y.extent(), 0);
    while (row >= highest) {
      const int word = row / kWordBits;
      uint32_t readers = 0;
      for (const int last = larger(word * kWordBits, highest); row >= last; row -= filter_.y.step)
        readers |= 1U << row % kWordBits;
      Mask* const first = words_ + word * tile_.width + columns.first;
      for (int i = 0; i < columns.count; ++i)
        first[i * step] |= (samples(i) != 0) & static_cast<Lane<Mask>>(readers);
    }
  }

  // After all rows were heard. Then a bit stands for a whole window.
  void spread_along_rows() const {
    const Comb& taps = filter_.x;
    for (int word = 0; word * kWordBits < tile_.height; ++word) {
      Mask* const row = words_ + word * tile_.width;
      for (int reach = 1; reach < taps.count; reach *= 2) {
        const int step = smaller(reach, taps.count - reach) * taps.step;
        for (int x = 0; x + step < tile_.width; ++x) row[x] |= row[x + step];
      }
    }
  }

  // Then the lanes in which a result among these may be silent.
  Mask quiet_lanes(const Span& rows, const Span& columns) const {
    Mask quiet{};
    const int stop = rows.first + rows.count;
    for (int word = rows.first / kWordBits; word * kWordBits < stop; ++word) {
      const uint32_t wanted =
          bits_below(stop - word * kWordBits) & ~bits_below(rows.first - word * kWordBits);
      const Mask* const first = words_ + word * tile_.width + columns.first;
      for (int i = 0; i < columns.count; ++i) quiet |= ~first[i] & static_cast<Lane<Mask>>(wanted);
    }
    return quiet;
  }

  // As hear(), for results, of which the silent ones become zero.
  template <class Results>
  CONVKIT_INLINE void silence(int row, const Span& columns, int step,
                              const Results& results) const {
    const Mask* const first = words_ + row / kWordBits * tile_.width + columns.first;
    const uint32_t place = 1U << row % kWordBits;
    const auto bit = static_cast<Lane<Mask>>(place);
    for (int i = 0; i < columns.count; ++i) {
      Vector& values = results(i);
      // Zero times a non-finite weight is NaN.
      values = (first[i * step] & bit) != 0 ? values : values * 0 + 0;
    }
  }

 private:
  Mask* words_;
  Tile tile_;
  const TileSet& filter_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
