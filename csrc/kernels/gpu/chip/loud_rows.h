// Which results of a chip tile are silent, found while its samples are in registers.
//
// A thread has a bit for each row of its column, and spreads those of samples other than zero back
// over the filter's height. A result is silent if none of the columns under its window has its bit.
#pragma once

#include "gpu/chip/tile_io.h"

namespace convkit::gpu {

struct ColumnTest {
  ZeroTest zeros = ZeroTest::kNone;
  int taps = 0;
  int dilation = 0;
  int results = 0;  // the rows from a tile's first result to its last

  static ColumnTest of(const Correlation& work) {
    return {zero_test(work), work.right.y.count, work.right.y.step, work.result.y.span};
  }
};

template <int kSide>
class alignas(row_words(kSide) * sizeof(uint32_t)) LoudRows {
 public:
  using Line = Complex<float>[kSide / 2];
  using Rows = typename TileColumn<kSide>::Rows;

  // `z` holds what `samples` has loaded, in `rows`. Returns whether some result hears nothing of a
  // column that has samples, which most data is cleared of by a few rows.
  CONVKIT_DEVICE bool listen(const TileColumn<kSide>& samples, const Rows& rows, Line& z,
                             const ColumnTest& test) {
    if (samples.is_empty()) return false;
    const uint32_t* const present = rows.at;
    LoudRows zeros;
    zeros.mark_zeros(z, ZeroTest::kFewRows);
    const auto goes_on = [&](ZeroTest done) CONVKIT_FLATTENED {
      return test.zeros > done || zeros.any_of(present) != 0;
    };
    if (goes_on(ZeroTest::kFewRows)) {
      zeros.mark_zeros(z, ZeroTest::kSomeRows);
      if (goes_on(ZeroTest::kSomeRows)) zeros.mark_zeros(z, ZeroTest::kAllRows);
    }
    if (zeros.any_of(present) == 0) {
      for_words([&](int i) CONVKIT_FLATTENED { words_[i] = ~0U; });
      return false;
    }
    for_words([&](int i) CONVKIT_FLATTENED { words_[i] = present[i] & ~zeros.words_[i]; });
    spread(test);
    uint32_t quiet = 0;
    for_words([&](int i) CONVKIT_FLATTENED {
      quiet |= ~words_[i] & bits_below(test.results - i * kWordBits);
    });
    return quiet != 0;
  }

  // Puts `bias` in the place of the silent results in one column of `target`, which this thread has
  // stored. `columns` are those of the whole tile, and `flag` has the troubles of its results.
  CONVKIT_DEVICE static void silence(const LoudRows* columns, const Comb& filter, int column,
                                     const TileColumn<kSide>& target, float bias, int* flag) {
    const Rows stored = target.rows();
    LoudRows silent;
    for_words([&](int i) CONVKIT_FLATTENED { silent.words_[i] = stored.at[i]; });
    const int stop = smaller(column + filter.extent(), kSide);
#pragma unroll 2
    for (; column < stop; column += filter.step) {
      const LoudRows loud = columns[column];
      for_words([&](int i) CONVKIT_FLATTENED { silent.words_[i] &= ~loud.words_[i]; });
      if (silent.any_of(silent.words_) == 0) return;
    }
    const bool may_be_non_finite = (atomicOr(flag, 0) & kOverflow) != 0;
    char* address = target.top();
    const int row_bytes = target.row_bytes();
    for_words([&](int i) CONVKIT_FLATTENED {
#pragma unroll 1
      for (uint32_t rows = stored.at[i]; rows != 0; rows &= rows - 1, address += row_bytes) {
        auto* const result = reinterpret_cast<float*>(address);
        if ((rows & (0 - rows) & silent.words_[i]) == 0) continue;
        // Zero times a non-finite weight is NaN.
        if (!may_be_non_finite || is_finite(*result)) store_global(result, bias);
      }
    });
  }

 private:
  static constexpr int kWords = ceil_div(kSide, kWordBits);

  template <class Body>
  CONVKIT_DEVICE static void for_words(const Body& body) {
    static_for<kWords>(body);
  }

  // In the rows that `test` adds to the one before it.
  CONVKIT_DEVICE void mark_zeros(Line& z, ZeroTest test) {
    static_for<kSide>([&](int row) CONVKIT_FLATTENED {
      const ZeroTest first = row % kRowsPerZeroTest != 0         ? ZeroTest::kAllRows
                             : row % (2 * kRowsPerZeroTest) != 0 ? ZeroTest::kSomeRows
                                                                 : ZeroTest::kFewRows;
      if (first == test && TileColumn<kSide>::at(z, row) == 0)
        words_[row / kWordBits] |= 1U << row % kWordBits;
    });
  }

  // The words fall on one another.
  CONVKIT_DEVICE uint32_t any_of(const uint32_t* rows) const {
    uint32_t any = 0;
    for_words([&](int i) CONVKIT_FLATTENED { any |= words_[i] & rows[i]; });
    return any;
  }

  CONVKIT_DEVICE void spread(const ColumnTest& test) {
#pragma unroll 1
    for (int reach = 1; reach < test.taps; reach *= 2) {
      LoudRows moved = *this;
      int rest = smaller(reach, test.taps - reach) * test.dilation;
#pragma unroll 1
      do {
        const int shift = kWords == 1 ? rest : smaller(rest, kWordBits - 1);
        rest -= shift;
        for_words([&](int i) CONVKIT_FLATTENED {
          const uint32_t next = i + 1 < kWords ? moved.words_[(i + 1) % kWords] : 0;
          moved.words_[i] = moved.words_[i] >> shift | next << (kWordBits - shift);
        });
      } while (rest > 0);
      for_words([&](int i) CONVKIT_FLATTENED { words_[i] |= moved.words_[i]; });
    }
  }

  uint32_t words_[row_words(kSide)] = {};  // with padding, a copy would go byte by byte
};

// For a kernel that leaves silence to mending.
template <int kSide>
CONVKIT_DEVICE void note_silence(const TileColumn<kSide>& samples,
                                 const typename TileColumn<kSide>::Rows& rows,
                                 Complex<float> (&z)[kSide / 2], const ColumnTest& test,
                                 int* flag) {
  if (test.zeros != ZeroTest::kNone && LoudRows<kSide>().listen(samples, rows, z, test))
    atomicOr(flag, kZero);
}

}  // namespace convkit::gpu
