// The last pass along the rows, between a tile and the spectra in memory.
#pragma once

#include "gpu/kept_spectra/sweeps.h"

namespace convkit::gpu {

// Where one line of a tile lies. Those past the last repeat it, so that they hold numbers.
struct RowLine {
  bool exists;
  int image;
  int in_image;     // rows
  int row;          // among those of all images
  bool has_second;  // part: a real line's second row may lie below its slice
  Complex<float>* spectrum;

  CONVKIT_DEVICE RowLine(const RowSweep& sweep, int tile, int line) {
    const int index = tile * sweep.lines.count + line;
    exists = index < sweep.all_lines;
    int slice = smaller(index, sweep.all_lines - 1);
    const int y = sweep.by_line.take_digit(slice) * (sweep.is_real ? 2 : 1);
    image = slice;
    const int z = sweep.by_slice.take_digit(image);
    in_image = z * sweep.height + y;
    row = slice * sweep.height + y;
    has_second = !sweep.is_real || y + 1 < sweep.height;
    spectrum = sweep.spectra + (image * sweep.image_pitch + z * sweep.slice_pitch + 2 * y);
  }
};

// A thread keeps to one line.
class ComplexRows {
 public:
  CONVKIT_DEVICE ComplexRows(const RowSweep& sweep, int tile)
      : sweep_(sweep), line_(sweep, tile, thread_index() & (sweep.lines.count - 1)) {}

  CONVKIT_DEVICE void load(const SweepLines::LastBlock& block, SweepLines::Bins& bins) const {
    static_for<kPairs>([&](int i) CONVKIT_FLATTENED { set_bin_pair(bins, i, *pair(block, i)); });
  }

  CONVKIT_DEVICE void store(const SweepLines::LastBlock& block,
                            const SweepLines::Bins& bins) const {
    if (!line_.exists) return;
    static_for<kPairs>(
        [&](int i) CONVKIT_FLATTENED { store_to_global(pair(block, i), bin_pair(bins, i)); });
  }

 private:
  static constexpr int kPairs = kLastRadix / 2;

  CONVKIT_DEVICE ValuePair* pair(const SweepLines::LastBlock& block, int index) const {
    return reinterpret_cast<ValuePair*>(line_.spectrum +
                                        (block.index * kPairs + index) * sweep_.pair_pitch);
  }

  const RowSweep& sweep_;
  RowLine line_;
};

// The bins Z of a line a + ib give twice those of its rows: Z[k] + conj(Z[-k]), and the difference
// over i. A column holds the lower half of a block's bins. A thread keeps to one line.
class RealRows {
 public:
  CONVKIT_DEVICE RealRows(const RowSweep& sweep, int tile)
      : sweep_(sweep),
        index_(thread_index() >> 1 & (sweep.lines.count - 1)),
        line_(sweep, tile, index_),
        first_(thread_index() >> exponent_of(2 * sweep.lines.count) << 1 | (thread_index() & 1)),
        step_(workgroup_size() >> exponent_of(sweep.lines.count)) {}

  // A barrier follows.
  CONVKIT_DEVICE void tangle() const {
    constexpr int kInFlight = 8;
    const int columns = sweep_.lines.length / 2 + 1;
#pragma unroll 1
    for (int first = first_; first < columns; first += kInFlight * step_) {
      ValuePair rows[kInFlight] = {};
      const auto for_each = [&](const auto& visit) CONVKIT_FLATTENED {
        static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
          if (first + i * step_ < columns) visit(first + i * step_, rows[i], i);
        });
      };
      const ValuePair* const from = pair(first);
      for_each([&](int /*column*/, ValuePair& own, int i)
                   CONVKIT_FLATTENED { own = from[i * pair_step()]; });
      for_each([&](int column, const ValuePair& own, int /*i*/) CONVKIT_FLATTENED {
        const Complex<float> a{own.at[0], own.at[1]};
        const Complex<float> b{own.at[2], own.at[3]};
        const Places places = places_of(column);
        places.negative = {a.re + b.im, b.re - a.im};
        places.positive = a + times_i(b);
      });
    }
  }

  // After a barrier.
  CONVKIT_DEVICE void untangle() const {
    const int columns = line_.exists ? sweep_.lines.length / 2 + 2 : 0;
    ValuePair* to = pair(first_);
#pragma unroll 4
    for (int column = first_; column < columns; column += step_, to += pair_step()) {
      const Places places = places_of(column);
      const Complex<float> up = places.positive;
      const Complex<float> down = places.negative;
      store_to_global(to, {up.re + down.re, up.im - down.im, up.im + down.im, down.re - up.re});
    }
  }

 private:
  struct Places {
    Complex<float>& positive;
    Complex<float>& negative;
  };

  CONVKIT_DEVICE ValuePair* pair(int column) const {
    return reinterpret_cast<ValuePair*>(line_.spectrum + (column >> 1) * sweep_.pair_pitch) +
           (column & 1);
  }
  CONVKIT_DEVICE int pair_step() const { return (step_ >> 1) * (sweep_.pair_pitch >> 1); }

  // The first block mirrors itself, one bin further on. It also has the highest frequency.
  CONVKIT_DEVICE Places places_of(int column) const {
    constexpr int kHalf = kLastRadix / 2;
    const SweepLines& lines = sweep_.lines;
    const bool is_highest = column >= lines.length / 2;
    const int block = is_highest ? 0 : static_cast<int>(static_cast<unsigned>(column) / kHalf);
    const int bin = is_highest ? kHalf : column & (kHalf - 1);
    const int mirrored = ((block == 0 ? 0 : -1) - bin) & (kLastRadix - 1);
    Complex<float>* const line = &lines.at(index_, 0);
    return {line[block * (kLastRadix + 1) + bin],
            line[lines.mirrors()[block] * (kLastRadix + 1) + mirrored]};
  }

  const RowSweep& sweep_;
  int index_;
  RowLine line_;
  int first_;  // column
  int step_;   // even
};

}  // namespace convkit::gpu
