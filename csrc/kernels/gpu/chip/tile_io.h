// Moves the columns of a chip tile between device memory and registers. The index arithmetic is
// done once for each tile and each tensor, into tables in shared memory.
#pragma once

#include "gpu/chip/layout.h"
#include "gpu/shared/samples.h"
#include "mending/mending.h"

namespace convkit::gpu {

// Where the samples of one tile are.
struct alignas(kVectorBytes) TileView {
  uint32_t row_bits[kLargestChipTile / kWordBits];  // the tile rows that hold samples
  char* data;                                       // the first sample
  uint8_t first_column;
  uint8_t columns;
  uint8_t rows;
  int may_be_silent = 0;  // in places; see loud_rows.h
};
static_assert(sizeof(TileView) == kTileViewBytes);

// What all tiles of one tensor share. The planner sees that the strides fit.
struct alignas(kVectorBytes) TileStrides {
  int row_bytes;
  int column_bytes;
  int column_step;
  DType dtype;

  CONVKIT_DEVICE static TileStrides of(const TileSet& set) {
    return {static_cast<int>(set.y.stride) * element_bytes(set.dtype),
            static_cast<int>(set.x.stride) * element_bytes(set.dtype), set.x.step, set.dtype};
  }
};
static_assert(sizeof(TileStrides) == kTileStridesBytes);

// Where a kernel with one tensor keeps these: in shared memory, after its spectra.
struct TileTable {
  TileStrides strides;

  CONVKIT_DEVICE static TileTable& after(const ChipLayout& layout) {
    return *reinterpret_cast<TileTable*>(shared_memory() + layout.bytes());
  }

  CONVKIT_DEVICE TileView* views() { return reinterpret_cast<TileView*>(this + 1); }
  CONVKIT_DEVICE int& flag(int slots) { return *reinterpret_cast<int*>(views() + slots); }

  // Only under a boundary.
  CONVKIT_DEVICE int* row_tables(int slots) {
    return reinterpret_cast<int*>(reinterpret_cast<Packet*>(&flag(slots)) + 1);
  }
};

// Adds a workgroup's troubles to `flag`, which the launch before may still have to clear. The last
// workgroup always waits for that one, as an early launch must.
CONVKIT_DEVICE void pass_on_troubles(const int& troubles, int* flag) {
  if (thread_index() != 0 || (troubles == 0 && blockIdx.x + 1 < gridDim.x)) return;
  await_previous_launch();
  if (troubles != 0 && flag != nullptr) atomicOr(flag, troubles);
}

CONVKIT_DEVICE TileView view_of(const TileSet& set, int64_t group, int64_t major, int64_t minor) {
  const Window window = set.window(group, major, minor);
  const int first = window.y.position;
  const int stop = first + window.y.count * set.y.step;
  TileView view{{},
                static_cast<char*>(set.data) + window.offset * element_bytes(set.dtype),
                static_cast<uint8_t>(window.x.position),
                static_cast<uint8_t>(window.x.count),
                static_cast<uint8_t>(window.y.count)};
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

// The samples of a tile that lie as its view says.
struct DenseSamples {
  static constexpr bool kHasTable = false;

  CONVKIT_DEVICE static char* column(char* in_view, const TileStrides& /*strides*/, int /*index*/) {
    return in_view;
  }
  template <int kCount>
  CONVKIT_DEVICE static Values<int, kCount> rows_from(int /*first*/) {
    return {};
  }
};

// The samples of one column of a tile.
template <int kSide>
class TileColumn {
 public:
  static constexpr int kHalf = kSide / 2;
  static constexpr int kWords = ceil_div(kSide, kWordBits);

  // A bit for each that holds a sample.
  struct Rows {
    uint32_t at[kWords];
  };

  // Unless its tile `exists`, it is empty, and `view` is not read.
  CONVKIT_DEVICE TileColumn(const TileStrides& strides, const TileView* view, bool exists,
                            int column)
      : strides_(strides), view_(view) {
    if (!exists) return;
    index_ = sample_index(column - view->first_column, strides.column_step);
    if (index_ >= view->columns) index_ = -1;
  }

  CONVKIT_DEVICE bool is_empty() const { return index_ < 0; }
  CONVKIT_DEVICE Rows rows() const {
    Rows bits;
    static_for<kWords>([&](int i) CONVKIT_FLATTENED { bits.at[i] = view_->row_bits[i]; });
    return bits;
  }
  CONVKIT_DEVICE char* top() const { return stepped(view_->data, index_, strides_.column_bytes); }
  CONVKIT_DEVICE int row_bytes() const { return strides_.row_bytes; }

  // Row r of the column is the real part of z[r], and row r + kHalf its imaginary part.
  CONVKIT_DEVICE static float& at(Complex<float> (&z)[kHalf], int row) {
    return row < kHalf ? z[row].re : z[row - kHalf].im;
  }

  // Into zeros. No loaded value is used before the last load, so all are in flight together.
  template <class Samples>
  CONVKIT_DEVICE void load(const Samples& samples, Complex<float> (&z)[kHalf]) const {
    const DType dtype = strides_.dtype;
    if (dtype == DType::kFloat32) {
      for_each_sample<float>(samples, [&](int row, const float* address)
                                          CONVKIT_FLATTENED { at(z, row) = load_global(address); });
      return;
    }
    for_each_sample<uint16_t>(samples, [&](int row, const uint16_t* address) CONVKIT_FLATTENED {
      at(z, row) = same_bits<float>(load_word(address));
    });
    if (dtype == DType::kBFloat16) {
      widen_all<BFloat16>(z);
    } else {
      widen_all<Float16>(z);
    }
  }

  CONVKIT_DEVICE void store(Complex<float> (&z)[kHalf]) const {
    with_element<float>(strides_.dtype, [&](auto element) CONVKIT_FLATTENED {
      using Element = decltype(element);
      for_each_sample<Element>(DenseSamples{}, [&](int row, Element* address) CONVKIT_FLATTENED {
        store_global(address, narrowed<Element>(at(z, row)));
      });
    });
  }

 private:
  // Padding fills up to half of a tile, so rows are skipped in groups.
  static constexpr int kRowGroup = kSide > kWordBits ? 8 : 4;

  template <class Element, class Samples, class Visit>
  CONVKIT_DEVICE void for_each_sample(const Samples& samples, const Visit& visit) const {
    static_assert(!Samples::kHasTable || kSide % kRowGroup == 0);
    const Rows present = rows();
    char* const first = samples.column(top(), strides_, index_);
    const int pitch = row_bytes();
    int index = 0;
    static_for<ceil_div(kSide, kRowGroup)>([&](auto group) CONVKIT_FLATTENED {
      constexpr int kFirst = decltype(group)::value * kRowGroup;
      constexpr int kRows = smaller(kRowGroup, kSide - kFirst);
      const uint32_t bits = present.at[kFirst / kWordBits] >> kFirst % kWordBits;
      if (bits << (kWordBits - kRows) == 0) return;
      const auto listed = samples.template rows_from<kRowGroup>(kFirst);
      static_for<kRows>([&](int i) CONVKIT_FLATTENED {
        const int steps = Samples::kHasTable ? listed.at[i] : index;
        auto* const address = reinterpret_cast<Element*>(stepped(first, steps, pitch));
        if ((present.at[kFirst / kWordBits] & 1U << (kFirst + i) % kWordBits) != 0) {
          visit(kFirst + i, address);
          ++index;
        }
      });
    });
  }

  const TileStrides& strides_;
  const TileView* view_;
  int index_ = -1;  // among the columns that hold samples
};

// Asks the cache for one row of a tile that a later round will load, if its columns take `unit`
// bytes each. The tiles of interleaved channels share their rows, and each asks for its own piece.
template <int kSide>
CONVKIT_DEVICE void prefetch_row(const TileStrides& strides, const TileView& view, int row,
                                 int unit, int piece = 0) {
  if (row >= view.rows) return;
  const char* first =
      stepped(view.data, row, strides.row_bytes) + piece * (view.columns - 1) * unit;
  const auto lead = static_cast<int>(reinterpret_cast<uintptr_t>(first) % kFetchBytes);
  const int bytes = unit > kFetchBytes ? 0 : lead + view.columns * unit;
  static_for<ceil_div<int>(kSide * sizeof(float), kFetchBytes) + 1>([&](int i) CONVKIT_FLATTENED {
    if (i * kFetchBytes < bytes) prefetch(first - lead + i * kFetchBytes);
  });
}

// True for about half of the workgroups that share a processor.
CONVKIT_DEVICE bool is_odd_workgroup() { return __popc(blockIdx.x) % 2 != 0; }

struct ColumnTask {
  int slot;  // at least `slots` for a spare thread
  int column;
};

// Gives each thread a column of one slot. The used columns go to the first threads, so that whole
// wavefronts skip the empty ones. Each wavefront has a fixed scheduler, so unless some passes count
// `from_last`, a few schedulers get all the work. Neighbouring threads go along a row, or else
// `across_slots`, where those are neighbours in memory.
CONVKIT_DEVICE ColumnTask column_task(const Span& used, int side, int slots, bool from_last,
                                      bool across_slots = false) {
  int index = thread_index();
  if (from_last) index = workgroup_size() - kWavefrontSize * (wavefront_index() + 1) + lane_index();
  if (index >= slots * side) return {slots, 0};
  if (across_slots) {
    const int slot = take_digit(index, slots);
    return {slot, used.first + index - (used.first + index < side ? 0 : side)};
  }
  const bool busy = index < slots * used.count;
  if (!busy) index -= slots * used.count;
  const int column = used.first + take_digit(index, busy ? used.count : side - used.count) +
                     (busy ? 0 : used.count);
  return {index, column < side ? column : column - side};
}

}  // namespace convkit::gpu
