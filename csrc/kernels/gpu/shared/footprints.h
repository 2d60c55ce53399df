// Bit maps of footprints (mending/footprints.h) in shared memory. A word is one vote of a
// wavefront, whose lanes go along a row.
#pragma once

#include "gpu/shared/samples.h"
#include "mending/footprints.h"

namespace convkit::gpu {

// One wavefront, or the whole workgroup.
struct Team {
  int wavefront;
  int wavefronts;

  CONVKIT_DEVICE int thread() const { return wavefront * kWavefrontSize + lane_index(); }
  CONVKIT_DEVICE int threads() const { return wavefronts * kWavefrontSize; }

  CONVKIT_DEVICE void wait() const {
    if (wavefronts == 1) {
      sync_wavefront();
    } else {
      __syncthreads();
    }
  }

  // Also waits. `word` is in shared memory.
  CONVKIT_DEVICE bool any(bool condition, int* word) const {
    if (wavefronts == 1) {
      sync_wavefront();
      return any_lane(condition);
    }
    __syncthreads();
    if (thread_index() == 0) *word = 0;
    __syncthreads();
    if (any_lane(condition) && lane_index() == 0) atomicOr(word, 1);
    __syncthreads();
    return *word != 0;
  }
};

// One taker's turns at items that come in sets of `size`. Their count may not fit 32 bits.
struct Turns {
  int set = 0;
  int item = 0;
  int size;

  CONVKIT_DEVICE Turns(int first, int set_size) : size(set_size) { advance(first); }

  CONVKIT_DEVICE void advance(int takers) {
    int sets = item + takers;
    item = take_digit(sets, size);
    set += sets;
  }
};

// Cuts a rectangle of words into strips, down the rows or along them.
struct Strips {
  static constexpr int kLength = 16;  // the loads that a lane has in flight

  struct Strip {
    int row;
    int word;
    int count;
  };

  bool goes_down;
  int rows;
  int words;
  int word_step;
  int across;

  // Along a row, a strip takes every `step`-th word.
  CONVKIT_DEVICE Strips(int height, int width, int step)
      : goes_down(height >= kLength || int64_t{height} * step >= width),
        rows(height),
        words(width),
        word_step(step),
        across(goes_down ? words : multiples_below(words, kLength * step) * step) {}

  CONVKIT_DEVICE int count() const { return (goes_down ? ceil_div(rows, kLength) : rows) * across; }

  CONVKIT_DEVICE Strip at(int row) const {
    int word = take_digit(row, across);
    if (goes_down) return {row * kLength, word, smaller(rows - row * kLength, kLength)};
    const int phase = take_digit(word, word_step);
    return {row, phase + word * kLength * word_step, kLength};
  }
};

// The map of one piece of a region.
class Footprint {
 public:
  CONVKIT_DEVICE Footprint(const Correlation& correlation, const Mending& mending,
                           const Region& region, const Team& team, const Span& rows,
                           const Span& columns, LaneBits* maps)
      : correlation_(correlation),
        mending_(mending),
        region_(region),
        team_(team),
        y_(correlation, &TileSet::y, mending.y, rows, 1),
        x_(correlation, &TileSet::x, mending.x, columns, kWavefrontSize),
        maps_(maps) {}

  // Sets the bits of the samples that matter for `trouble`, and returns whether this thread has.
  template <class Real>
  CONVKIT_DEVICE bool find(Trouble trouble) const {
    team_.wait();
    for (int i = team_.thread(); i < y_.lines * x_.lines; i += team_.threads()) maps_[i] = 0;
    team_.wait();
    const TileSet& left = correlation_.left;
    const Meeting& down = y_.samples;
    const Meeting& across = x_.samples;
    if (down.count == 0 || across.count == 0) return false;
    const Strips strips(down.count, (across.count - 1) * across.right_step / kWavefrontSize + 1,
                        across.right_step);
    bool has_met = false;
#pragma unroll 1
    for (Turns turn(team_.wavefront, strips.count()); turn.set < correlation_.extents.terms;
         turn.advance(team_.wavefronts)) {
      const Strips::Strip strip = strips.at(turn.item);
      const int column =
          sample_index(strip.word * kWavefrontSize + lane_index(), across.right_step);
      const int words_left =
          column < 0 ? 0 : multiples_below(across.count - column, kWavefrontSize);
      const int count = strips.goes_down && words_left > 0 ? strip.count : words_left;
      const int64_t first =
          region_.source_offset(left) + turn.set * left.minor_stride +
          (down.left + strip.row * down.left_step) * left.y.stride +
          (across.left + (count > 0 ? column : 0) * across.left_step) * left.x.stride;
      const int64_t jump = strips.goes_down ? down.left_step * left.y.stride
                                            : across.left_step * left.x.stride * kWavefrontSize;
      LaneBits bits = 0;
      with_bits<Real>(left.dtype, [&](auto zero) CONVKIT_FLATTENED {
        using Bits = decltype(zero);
        bits = vote(static_cast<const Bits*>(left.data) + first, jump, count,
                    Magnitudes<Bits>(trouble, left.dtype));
      });
      if (bits == 0) continue;
      has_met = true;
      const int row = strip.row + (strips.goes_down ? lane_index() : 0);
      const int word = strip.word + (strips.goes_down ? 0 : lane_index() * across.right_step);
      atomicOr(&maps_[y_.line_of(down.right + row * down.right_step) * x_.lines +
                      x_.line_of(across.right / kWavefrontSize + word)],
               bits);
    }
    return has_met;
  }

  // After the team has found all samples.
  CONVKIT_DEVICE const LaneBits* spread() const {
    return spread_bits(y_, x_, maps_, maps_ + mending_.map_words, team_.thread(), team_.threads(),
                       [&]() CONVKIT_FLATTENED { team_.wait(); });
  }

  // Calls visit(column, offset, jump, marks) for this thread's strips of results. The i-th result
  // lies at offset + i * jump, and bit i of `marks` says whether its own in `map` is `wanted`. A
  // null `map` has no bit set.
  template <class Visit>
  CONVKIT_DEVICE void for_strips(const LaneBits* map, bool wanted, const Visit& visit) const {
    const TileSet& result = correlation_.result;
    const Strips strips(y_.results.count, ceil_div(x_.results.count, kWavefrontSize), 1);
#pragma unroll 1
    for (Turns turn(team_.wavefront, strips.count()); turn.set < region_.columns;
         turn.advance(team_.wavefronts)) {
      const Strips::Strip strip = strips.at(turn.item);
      const int across = strip.word * kWavefrontSize + lane_index();
      const int words_left = multiples_below(x_.results.count - across, kWavefrontSize);
      const int count =
          strips.goes_down && words_left > 0 ? strip.count : smaller(words_left, strip.count);
      const unsigned position = x_.lead + across * mending_.x.advance;
      const int first =
          strip.row * mending_.y.advance * x_.lines + static_cast<int>(position / kWavefrontSize);
      const int step = strips.goes_down ? mending_.y.advance * x_.lines : mending_.x.advance;
      unsigned marks = 0;
#pragma unroll 4
      for (int i = 0; i < (map == nullptr ? 0 : count); ++i)
        marks |= static_cast<unsigned>(map[first + i * step] >> position % kWavefrontSize & 1U)
                 << i;
      if (!wanted) marks ^= (1U << count) - 1;
      if (marks == 0) continue;
      const int64_t column = region_.first_column + turn.set;
      visit(column,
            region_.offset_in(result, column) +
                (y_.results.first + strip.row * mending_.y.period) * result.y.stride +
                (x_.results.first + across * mending_.x.period) * result.x.stride,
            strips.goes_down ? mending_.y.period * result.y.stride
                             : mending_.x.period * result.x.stride * kWavefrontSize,
            marks);
    }
  }

 private:
  // Lane i gets the word of a strip's i-th samples, of which this lane has `count`.
  template <class Bits>
  CONVKIT_DEVICE static LaneBits vote(const Bits* first, int64_t jump, int count,
                                      const Magnitudes<Bits>& magnitudes) {
    Bits values[Strips::kLength] = {};
    static_for<Strips::kLength>([&](int i) CONVKIT_FLATTENED {
      if (i < count) values[i] = load_global(first + i * jump);
    });
    LaneBits own = 0;
    static_for<Strips::kLength>([&](int i) CONVKIT_FLATTENED {
      const LaneBits bits = lanes_where(magnitudes.holds(values[i]));
      own = lane_index() == i ? bits : own;
    });
    return own;
  }

  const Correlation& correlation_;
  const Mending& mending_;
  const Region& region_;
  const Team& team_;
  MapAxis y_;
  MapAxis x_;
  LaneBits* maps_;
};

}  // namespace convkit::gpu
