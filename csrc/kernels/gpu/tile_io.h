// Moves the columns of a chip tile between device memory and registers.
#pragma once

#include "common/chip_tiles.h"
#include "gpu/samples.h"

namespace convkit::gpu {

constexpr int kWordBits = 32;

// Where the samples of one tile are. Threads look this up, so that the index arithmetic is done
// once for each tile.
struct alignas(kVectorBytes) TileView {
  uint32_t row_bits[kLargestChipTile / kWordBits];  // the tile rows that hold samples
  char* data;                                       // the first sample
  int row_stride;  // the planner sees that a tile's rows span less than 2^31 elements
  uint8_t first_column;
  uint8_t columns;
  uint8_t rows;
};
static_assert(sizeof(TileView) == kTileViewBytes);

CONVKIT_DEVICE TileView view_of(const TileSet& set, int64_t group, int64_t major, int64_t minor) {
  const Window window = set.window(group, major, minor);
  TileView view{{},
                static_cast<char*>(set.data) + window.offset * element_bytes(set.dtype),
                static_cast<int>(set.y.stride),
                static_cast<uint8_t>(window.x.position),
                static_cast<uint8_t>(window.x.count),
                static_cast<uint8_t>(window.y.count)};
  const int first = window.y.position;
  const int stop = first + window.y.count * set.y.step;
  const auto bits_below = [](int row) {
    return row >= kWordBits ? ~0U : (1U << larger(row, 0)) - 1;
  };
  static_for<kLargestChipTile / kWordBits>([&](int word) CONVKIT_FLATTENED {
    view.row_bits[word] =
        bits_below(stop - word * kWordBits) & ~bits_below(first - word * kWordBits);
  });
  if (set.y.step == 1) return view;
  uint32_t comb[kLargestChipTile / kWordBits] = {};
#pragma unroll 1
  for (int row = first; row < stop; row += set.y.step) {
    static_for<kLargestChipTile / kWordBits>([&](int word) CONVKIT_FLATTENED {
      comb[word] |= row / kWordBits == word ? 1U << row % kWordBits : 0;
    });
  }
  static_for<kLargestChipTile / kWordBits>(
      [&](int word) CONVKIT_FLATTENED { view.row_bits[word] = comb[word]; });
  return view;
}

// The samples of one column of a tile.
template <int kSide>
struct TileColumn {
  static constexpr int kHalf = kSide / 2;
  static constexpr int kWords = ceil_div(kSide, kWordBits);

  char* data;
  bool is_empty;
  int stride;
  DType dtype;
  uint32_t row_bits[kWords];

  CONVKIT_DEVICE TileColumn(const TileSet& set, const TileView& view, int column)
      : stride(view.row_stride), dtype(set.dtype) {
    static_for<kWords>([&](int word) CONVKIT_FLATTENED { row_bits[word] = view.row_bits[word]; });
    const int index = sample_index(column - view.first_column, set.x.step);
    is_empty = index < 0 || index >= view.columns;
    data = view.data + (is_empty ? 0 : index) * set.x.stride * element_bytes(dtype);
  }

  // Row r of the column is the real part of z[r], and row r + kHalf its imaginary part.
  CONVKIT_DEVICE static float& at(Complex<float> (&z)[kHalf], int row) {
    return row < kHalf ? z[row].re : z[row - kHalf].im;
  }

  CONVKIT_DEVICE void load(Complex<float> (&z)[kHalf]) const {
    uint32_t bits[kSide] = {};
    if (dtype == DType::kFloat32) {
      load_bits<uint32_t>(bits);
      static_for<kSide>([&](int row)
                            CONVKIT_FLATTENED { at(z, row) = same_bits<float>(bits[row]); });
      return;
    }
    load_bits<uint16_t>(bits);
    if (dtype == DType::kBFloat16) {
      widen_all<BFloat16>(bits, z);
    } else {
      widen_all<Float16>(bits, z);
    }
  }

  CONVKIT_DEVICE void store(Complex<float> (&z)[kHalf]) const {
    with_element<float>(dtype, [&](auto element) CONVKIT_FLATTENED {
      using Element = decltype(element);
      for_each_sample<Element>([&](int row, Element* address) CONVKIT_FLATTENED {
        store_global(address, narrowed<Element>(at(z, row)));
      });
    });
  }

 private:
  // Padding fills up to half of a tile, so rows are skipped in groups.
  static constexpr int kRowGroup = kSide > kWordBits ? 8 : 4;

  CONVKIT_DEVICE bool has_any(int first_row, int rows) const {
    return (row_bits[first_row / kWordBits] & ((1U << rows) - 1) << first_row % kWordBits) != 0;
  }

  template <class Element, class Visit>
  CONVKIT_DEVICE void for_each_sample(const Visit& visit) const {
    int offset = 0;
    static_for<ceil_div(kSide, kRowGroup)>([&](auto group) CONVKIT_FLATTENED {
      constexpr int kFirst = decltype(group)::value * kRowGroup;
      if (!has_any(kFirst, kRowGroup)) return;
      static_for<smaller(kRowGroup, kSide - kFirst)>([&](int i) CONVKIT_FLATTENED {
        Element* const address = reinterpret_cast<Element*>(data) + offset;
        if (has_any(kFirst + i, 1)) {
          visit(kFirst + i, address);
          offset += stride;
        }
      });
    });
  }

  // Nothing here uses a loaded value, so all loads are in flight together.
  template <class Bits>
  CONVKIT_DEVICE void load_bits(uint32_t (&bits)[kSide]) const {
    for_each_sample<Bits>([&](int row, const Bits* address)
                              CONVKIT_FLATTENED { bits[row] = load_global(address); });
  }

  template <class Element>
  CONVKIT_DEVICE static void widen_all(const uint32_t (&bits)[kSide], Complex<float> (&z)[kHalf]) {
    static_for<kSide>([&](int row) CONVKIT_FLATTENED {
      at(z, row) = widen(Element{static_cast<uint16_t>(bits[row])});
    });
  }
};

// Asks the cache for one row of a tile that a later round will load.
CONVKIT_DEVICE void prefetch_row(const TileSet& set, const TileView& view, int row) {
  constexpr int kFetchBytes = 64;
  if (row >= view.rows || set.x.stride != 1) return;
  const int size = element_bytes(set.dtype);
  const char* first = view.data + row * set.y.stride * size;
#pragma unroll 1
  for (int offset = 0; offset < view.columns * size; offset += kFetchBytes)
    prefetch(first + offset);
}

// Gives each thread a column of one slot. Columns [first, first + count) are those that usually
// hold samples; they go to the first threads, so that whole wavefronts skip the empty ones.
struct ColumnShare {
  int first;
  int count;

  static ColumnShare of(const Comb& comb) {
    if (comb.tiles > 1) return {0, comb.span};
    const Run run = comb.in_tile(0);
    return {run.position, larger((run.count - 1) * comb.step + 1, 1)};
  }
};

struct ColumnTask {
  int slot;  // at least `slots` for a spare thread
  int column;
};

CONVKIT_DEVICE ColumnTask column_task(const ColumnShare& share, int side, int slots) {
  const int thread = thread_index();
  if (thread >= slots * side) return {slots, 0};
  const bool busy = thread < slots * share.count;
  const int index = busy ? thread : thread - slots * share.count;
  const int width = busy ? share.count : side - share.count;
  const int column = share.first + index % width + (busy ? 0 : share.count);
  return {index / width, column < side ? column : column - side};
}

}  // namespace convkit::gpu
