// A wavefront's tile of 16-bit samples: from device memory to shared memory to folded blocks, and
// back.
#pragma once

#include "gpu/matrix_tiles/bases.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/exponents.h"
#include "gpu/shared/samples.h"
#include "mending/troubles.h"

namespace convkit::gpu {

template <class Body>
CONVKIT_DEVICE void with_half_element(DType dtype, const Body& body) {
  if (dtype == DType::kFloat16) {
    body(Float16{});
  } else {
    body(BFloat16{});
  }
}

// The largest of all lanes' results of larger_magnitudes().
CONVKIT_DEVICE uint16_t largest_of_pairs(const uint32_t (&most)[kQuarters]) {
  const uint32_t pair =
      larger_magnitudes(larger_magnitudes(most[0], most[1]), larger_magnitudes(most[2], most[3]));
  return static_cast<uint16_t>(
      largest_of_lanes(larger<uint32_t>(pair >> kHalfBits, static_cast<uint16_t>(pair))));
}

// Of one tile: the samples at its first place, times their steps.
struct TilePlace {
  int plane;  // in elements
  int y;
  int x;
};

// The tiles of one tensor.
struct TileTensor : Windows {
  uint16_t* data;
  int group_stride;
  int sample_stride;
  int channel_stride;
  int moved;  // samples at once
  Divider by_column;
  Divider by_row;

  TileTensor(const Windows& windows, const TileSet& set)
      : Windows(windows),
        data(static_cast<uint16_t*>(set.data)),
        group_stride(static_cast<int>(set.group_stride)),
        sample_stride(static_cast<int>(set.tiled == TileSet::Tiled::kMajor ? set.major_stride
                                                                           : set.minor_stride)),
        channel_stride(static_cast<int>(set.tiled == TileSet::Tiled::kMajor ? set.minor_stride
                                                                            : set.major_stride)),
        moved(width(set)),
        by_column(set.x.tiles),
        by_row(set.y.tiles) {}

  CONVKIT_DEVICE TilePlace place(int group, int channel, int tile) const {
    const int column = by_column.take_digit(tile);
    const int row = by_row.take_digit(tile);
    return {group * group_stride + channel * channel_stride + tile * sample_stride,
            y.start + row * y.advance, x.start + column * x.advance};
  }

  CONVKIT_DEVICE bool is_dense() const { return y.step * x.step == 1; }

  // Negative if that place holds none.
  CONVKIT_DEVICE static int sample_at(const WindowAxis& axis, int first, int place) {
    const int sample = sample_index(first + place, axis.step);
    return both(place < axis.limit, sample < axis.count) ? sample : -1;
  }

  // The places that hold samples, if those are dense.
  CONVKIT_DEVICE static Span held(const WindowAxis& axis, int first) {
    const int begin = larger(-first, 0);
    return {begin, larger(smaller(axis.count - first, axis.limit) - begin, 0)};
  }
};

// Folded, as float16. Blocks count down, then across.
template <int kSide>
struct Folded {
  Block at[kQuarters][kSide][kSide];
};

// The rows of a tile in shared memory.
template <int kSide>
class StagedTile {
 public:
  static constexpr int kSamples = kSide * kFoldedSide;
  static constexpr int kRowBytes = kSamples * sizeof(uint16_t);
  static constexpr int kLineWords = kBlockWords / kLaneLines;

  // What a lane holds of one line of a row of blocks.
  using Stretch = Values<uint32_t, kSide * kLineWords>;

  // Quarters here are the mirror images.
  struct Samples {
    Stretch at[kQuarters][kSide][kLaneLines];
  };

  SharedAddress first;

  // Rows that are read together have their halves the other way round, to lie in other banks.
  CONVKIT_DEVICE SharedAddress address(int row, int column) const {
    constexpr int kRowsAlike = kSide == 1 ? 4 : 1;
    const auto swap = static_cast<unsigned>(row) / kRowsAlike % 2 * (kRowBytes / 2);
    return first + row * kRowBytes + (column * static_cast<unsigned>(sizeof(uint16_t)) ^ swap);
  }

  // Starts to fetch a tile: into shared memory if its samples move by words, else into the cache.
  CONVKIT_DEVICE void fetch(const TileTensor& tensor, const TilePlace& place) const {
    if (tensor.moved == 1) {
      const int column = larger(place.x, 0) / tensor.x.step;
      for (int row = own_lane(); row < kSamples; row += kWavefrontSize) {
        const int y = TileTensor::sample_at(tensor.y, place.y, row);
        if (y >= 0 && column < tensor.x.count)
          prefetch(tensor.data + (place.plane + y * tensor.y.stride + column * tensor.x.stride));
      }
      return;
    }
    for_moves(tensor, place, [&](auto* from, SharedAddress to, bool present) CONVKIT_FLATTENED {
      copy_words<sizeof(*from) / sizeof(uint32_t)>(to, from, present);
    });
  }

  // After fetch(), and once its copies have arrived.
  CONVKIT_DEVICE void finish(const TileTensor& tensor, const TilePlace& place) const {
    static_assert(kMostMatrixStride == 2);
#pragma unroll 1
    for (int top = 0; tensor.moved == 1 && top < kSamples; top += kFoldedSide) {
      const auto rows = static_cast<uint32_t>(
          lanes_where(TileTensor::sample_at(tensor.y, place.y, top + own_lane()) >= 0));
      // Where every other place holds a sample, two neighbours have the address of that one.
      const int is_sparse = tensor.y.step - 1;
      const int strides[] = {is_sparse ? 0 : tensor.y.stride, tensor.y.stride};
      const int first_row = (place.y + top + is_sparse) >> is_sparse;
#pragma unroll 1
      for (int column = own_lane(); column < kSamples; column += kWavefrontSize) {
        const int x = TileTensor::sample_at(tensor.x, place.x, column);
        const uint32_t present = x < 0 ? 0 : rows;
        const uint16_t* from = tensor.data + (place.plane + int64_t{first_row} * tensor.y.stride +
                                              x * tensor.x.stride);
        uint32_t values[kFoldedSide] = {};
        static_for<kFoldedSide>([&](int i) CONVKIT_FLATTENED {
          if (present >> i & 1) values[i] = load_word(from);
          from = strided<const uint16_t>(from, 1, strides[i % 2]);
        });
        static_for<kFoldedSide>([&](int i) CONVKIT_FLATTENED {
          shared_at<uint16_t>(address(i, column) + top * kRowBytes) =
              static_cast<uint16_t>(values[i]);
        });
      }
    }
    sync_wavefront();
  }

  CONVKIT_DEVICE void write(const TileTensor& tensor, const TilePlace& place) const {
    sync_wavefront();
    if (tensor.moved > 1) {
      for_moves(tensor, place, [&](auto* to, SharedAddress from, bool present) CONVKIT_FLATTENED {
        const auto values = shared_at<std::remove_pointer_t<decltype(to)>>(from);
        if (present) store_to_global(to, values);
      });
      return;
    }
    const int top = multiples_below(place.y, tensor.y.step);
    const int end =
        smaller(multiples_below(place.y + tensor.y.limit, tensor.y.step), tensor.y.count);
#pragma unroll 1
    for (int column = own_lane(); column < kSamples; column += kWavefrontSize) {
      const int x = TileTensor::sample_at(tensor.x, place.x, column);
#pragma unroll 4
      for (int y = x < 0 ? end : top; y < end; ++y) {
        tensor.data[place.plane + y * tensor.y.stride + x * tensor.x.stride] =
            shared_at<uint16_t>(address(y * tensor.y.step - place.y, column));
      }
    }
  }

  // Adds the tensor's values. Returns whether this lane has met an infinite sum.
  template <class Element>
  CONVKIT_DEVICE bool add(const TileTensor& tensor, const TilePlace& place) const {
    float largest_sum = 0;
    const auto sum = [&](float own, float other) CONVKIT_FLATTENED {
      largest_sum = fmaxf(largest_sum, magnitude_of(own + other));
      return own + other;
    };
    if (tensor.moved == 1) {
      const Span all{0, kSamples};
      for_each<Element>(all, all, [&](Element& own, int row, int column) CONVKIT_FLATTENED {
        const int y = TileTensor::sample_at(tensor.y, place.y, row);
        const int x = TileTensor::sample_at(tensor.x, place.x, column);
        if (y < 0 || x < 0) return;
        const uint16_t other = tensor.data[place.plane + y * tensor.y.stride + x * tensor.x.stride];
        narrow(sum(widen(own), widen(Element{other})), own);
      });
    } else {
      sync_wavefront();
      for_moves(tensor, place, [&](auto* from, SharedAddress to, bool present) CONVKIT_FLATTENED {
        using Words = std::remove_pointer_t<decltype(from)>;
        // Without a branch, all loads are in flight together.
        const Words others = load_whole(present ? from : reinterpret_cast<Words*>(tensor.data));
        Words own = shared_at<Words>(to);
        static_for<sizeof(Words) / sizeof(uint32_t)>([&](int i) CONVKIT_FLATTENED {
          const auto half = [&](int which) CONVKIT_FLATTENED {
            return sum(half_of<Element>(own.at[i], which),
                       half_of<Element>(present ? others.at[i] : 0, which));
          };
          own.at[i] = pair_of<Element>(half(0), half(1));
        });
        shared_at<Words>(to) = own;
      });
    }
    return !is_finite(widen(narrowed<Element>(largest_sum)));
  }

  CONVKIT_DEVICE void read(Samples& samples) const {
    static_for<kQuarters * kSide * kLaneLines>([&](int i) CONVKIT_FLATTENED {
      const int quarter = i % kQuarters;
      const int block = i / kQuarters % kSide;
      const int line = i / kQuarters / kSide;
      samples.at[quarter][block][line] = stretch(quarter, block, line);
    });
  }

  // The bits of the largest magnitude; or any bits from float16's infinity on, if those are.
  CONVKIT_DEVICE static uint16_t largest(const Samples& samples) {
    uint32_t most[kQuarters] = {};
    static_for<kQuarters * kSide * kLaneLines>([&](int i) CONVKIT_FLATTENED {
      for (const uint32_t word :
           samples.at[i % kQuarters][i / kQuarters % kSide][i / kQuarters / kSide].at)
        most[i % kQuarters] = larger_magnitudes(most[i % kQuarters], word);
    });
    return largest_of_pairs(most);
  }

  // Calls take(quarter, down, across, block).
  template <class Element, class Take>
  CONVKIT_DEVICE static void fold(const Samples& samples, float scale, const Take& take) {
    static_for<kSide * kSide>([&](int i) CONVKIT_FLATTENED {
      const int across = i % kSide;
      const int down = i / kSide;
      Block blocks[kQuarters];
      static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
        float sums[2][kQuarters];
        static_for<2>([&](int half) CONVKIT_FLATTENED {
          static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
            const int index = place_in_stretch(quarter, across, w, half);
            sums[half][quarter] = half_of<Element>(
                samples.at[quarter][down][w % kLaneLines].at[index / 2], index % 2);
          });
          mirror(sums[half], scale, 0);
        });
        static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
          blocks[quarter].words[w] = pair_of<Float16>(sums[0][quarter], sums[1][quarter]);
        });
      });
      static_for<kQuarters>(
          [&](int quarter) CONVKIT_FLATTENED { take(quarter, down, across, blocks[quarter]); });
    });
  }

  // One row of blocks.
  template <class Element>
  CONVKIT_DEVICE void unfold(int down, const BlockSums (&folded)[kQuarters][kSide], float scale,
                             float bias) const {
    static_for<kLaneLines>([&](int line) CONVKIT_FLATTENED {
      Stretch samples[kQuarters];
      static_for<kSide * kLineWords>([&](int i) CONVKIT_FLATTENED {
        const int across = i / kLineWords;
        const int w = i % kLineWords * kLaneLines + line;
        float sums[2][kQuarters];
        static_for<2>([&](int half) CONVKIT_FLATTENED {
          static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
            sums[half][quarter] = folded[quarter][across].at[2 * w + half];
          });
          mirror(sums[half], scale, bias);
        });
        static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
          const int left = quarter % 2;
          samples[quarter].at[place_in_stretch(quarter, across, w, 0) / 2] =
              pair_of<Element>(sums[left][quarter], sums[1 - left][quarter]);
        });
      });
      static_for<kQuarters>(
          [&](int quarter) CONVKIT_FLATTENED { stretch(quarter, down, line) = samples[quarter]; });
    });
  }

  // Calls visit(sample, row, column) for the places in these spans.
  template <class Element, class Visit>
  CONVKIT_DEVICE void for_each(const Span& rows, const Span& columns, const Visit& visit) const {
    sync_wavefront();
#pragma unroll 1
    for (int x = columns.first + own_lane(); x < columns.first + columns.count;
         x += kWavefrontSize) {
#pragma unroll 2
      for (int y = rows.first; y < rows.first + rows.count; ++y)
        visit(shared_at<Element>(address(y, x)), y, x);
    }
    sync_wavefront();
  }

 private:
  CONVKIT_DEVICE Stretch& stretch(int quarter, int block, int line) const {
    constexpr int kMiddle = kSamples / 2;
    const int y = folded_place<kSide>(block, line_of(line));
    const int x = folded_place<kSide>(0, depth_of(0));
    return shared_at<Stretch>(
        address(quarter / 2 == 0 ? kMiddle + y : kMiddle - 1 - y,
                quarter % 2 == 0 ? kMiddle + x : kMiddle - kSide * kLaneDepths - x));
  }

  CONVKIT_DEVICE static constexpr int place_in_stretch(int quarter, int across, int word,
                                                       int half) {
    const int place = across * kLaneDepths + word / kLaneLines * 2 + half;
    return quarter % 2 == 0 ? place : kSide * kLaneDepths - 1 - place;
  }

  // Calls visit(words in the tensor, their address here, whether the tensor has them).
  template <class Visit>
  CONVKIT_DEVICE void for_moves(const TileTensor& tensor, const TilePlace& place,
                                const Visit& visit) const {
    with_constant(
        std::integer_sequence<int, 1, 2, 4>{}, tensor.moved / 2, [&](auto words) CONVKIT_FLATTENED {
          constexpr int kWidth = 2 * decltype(words)::value;
          constexpr int kRowsAtOnce = kWavefrontSize * kWidth / kSamples;
          const int column = own_lane() * kWidth % kSamples;
          const int top = own_lane() * kWidth / kSamples;
          Span rows = TileTensor::held(tensor.y, place.y);
          if (!both(column < tensor.x.limit, is_within(place.x + column, tensor.x.count)))
            rows.count = 0;
          constexpr int kMovesAtOnce = smaller(kSamples / kRowsAtOnce, 16);
          const uint16_t* from =
              tensor.data +
              (place.plane + int64_t{place.y + top} * tensor.y.stride + place.x + column);
#pragma unroll 1
          for (int row = 0; row < kSamples; row += kMovesAtOnce * kRowsAtOnce) {
            // So many rows apart, they lie the same way round.
            constexpr int kAlike = 8;
            static_for<kMovesAtOnce>([&](int i) CONVKIT_FLATTENED {
              const int down = i * kRowsAtOnce;
              visit(
                  strided<Values<uint32_t, kWidth / 2>>(from, down, tensor.y.stride),
                  address(top + down % kAlike, column) + (row + down / kAlike * kAlike) * kRowBytes,
                  is_within(top - rows.first + row + down, rows.count));
            });
            from = strided<const uint16_t>(from, kMovesAtOnce * kRowsAtOnce, tensor.y.stride);
          }
        });
  }
};

// The exponent by which a tile is scaled into float16's range.
CONVKIT_DEVICE int scale_exponent(uint16_t largest, DType dtype) {
  return exponent_in_range(dtype == DType::kFloat16 ? widen(Float16{largest})
                                                    : widen(BFloat16{largest}));
}

void launch_matrix_sums(const Problem& problem, const MatrixTiling& tiling,
                        const MatrixTiles::Config& config, char* workspace, const Queue& queue);

}  // namespace convkit::gpu
