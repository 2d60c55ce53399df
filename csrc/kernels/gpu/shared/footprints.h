// Bit maps of footprints (mending/footprints.h) in shared memory. A word is one vote of a
// wavefront, whose lanes go along a row.
#pragma once

#include "gpu/shared/samples.h"
#include "mending/footprints.h"
#include "spectral/depth.h"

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

// Slices of a volume's result that are mended together, so that the source slices which they share
// are read once. Each has a map of its own.
struct Layers {
  static constexpr int kMost = kWordBits;

  int count = 1;
  int first_slice = 0;
  int first_source = 0;
  Depth depth;

  // Those of the first layer.
  CONVKIT_DEVICE SliceTerms terms() const { return {&depth, first_slice, first_source}; }

  // A bit for each layer.
  CONVKIT_DEVICE uint32_t readers_of(int term) const {
    const int tap = terms().tap_of(term);
    return bits_below(tap + 1) & ~bits_below(tap + 1 - depth.taps);
  }
};

// The maps of one piece of a region. Spare ones follow them.
template <bool kIsBounded, class Terms>
class Footprint {
 public:
  CONVKIT_DEVICE Footprint(const Correlation& correlation, const Mending& mending,
                           const Region& region, const Team& team, const Span& rows,
                           const Span& columns, LaneBits* maps, const Terms& lying)
      : correlation_(correlation),
        mending_(mending),
        region_(region),
        team_(team),
        y_(correlation, &TileSet::y, mending.y, rows, 1),
        x_(correlation, &TileSet::x, mending.x, columns, kWavefrontSize),
        maps_(maps),
        lying_(lying) {}

  // Sets the bits of the samples that matter for `trouble`, and returns whether this thread has.
  template <class Real>
  CONVKIT_DEVICE bool find(Trouble trouble) const {
    if (!clear(1)) return false;
    const Strips strips = sample_strips();
    bool has_met = false;
#pragma unroll 1
    for (Turns turn(team_.wavefront, strips.count()); turn.set < correlation_.extents.terms;
         turn.advance(team_.wavefronts)) {
      const Strips::Strip strip = strips.at(turn.item);
      const Loads loads = loads_of(strips, strip);
      LaneBits bits = 0;
      with_bits<Real>(correlation_.left.dtype, [&](auto zero) CONVKIT_FLATTENED {
        using Bits = decltype(zero);
        Bits values[Strips::kLength] = {};
        load(loads, turn.set, values);
        prefetch_next<Bits>(loads, turn.set);
        const Magnitudes<Bits> magnitudes(trouble, correlation_.left.dtype);
        Bits any = 0;
        static_for<Strips::kLength>([&](int i) CONVKIT_FLATTENED { any |= values[i]; });
        if (any_lane(any != 0))
          bits = vote([&](int i) CONVKIT_FLATTENED { return magnitudes.holds(values[i]); });
      });
      if (bits == 0) continue;
      has_met = true;
      atomicOr(&maps_[word_of(strips, strip)], bits);
    }
    return has_met;
  }

  template <class Real>
  CONVKIT_DEVICE bool find(Trouble trouble, const Layers& layers) const {
    if (!clear(layers.count)) return false;
    const Strips strips = sample_strips();
    // Wavefronts share the terms of a strip if strips are few.
    const auto terms = static_cast<int>(correlation_.extents.terms);
    const int shares = larger(team_.wavefronts / strips.count(), 1);
    bool has_met = false;
#pragma unroll 1
    for (Turns turn(team_.wavefront, strips.count()); turn.set < shares;
         turn.advance(team_.wavefronts)) {
      const Strips::Strip strip = strips.at(turn.item);
      const Loads loads = loads_of(strips, strip);
      uint32_t readers[Strips::kLength] = {};
      with_bits<Real>(correlation_.left.dtype, [&](auto zero) CONVKIT_FLATTENED {
        using Bits = decltype(zero);
        const Magnitudes<Bits> magnitudes(trouble, correlation_.left.dtype);
#pragma unroll 1
        for (int term = turn.set; term < terms; term += shares) {
          Bits values[Strips::kLength] = {};
          load(loads, term, values);
          const uint32_t of_term = layers.readers_of(term);
          static_for<Strips::kLength>([&](int i) CONVKIT_FLATTENED {
            if (magnitudes.holds(values[i])) readers[i] |= of_term;
          });
        }
      });
      uint32_t any = 0;
      static_for<Strips::kLength>([&](int i) CONVKIT_FLATTENED { any |= readers[i]; });
      if (!any_lane(any != 0)) continue;
      has_met = true;
      const int word = word_of(strips, strip);
#pragma unroll 1
      for (int layer = 0; layer < layers.count; ++layer) {
        const LaneBits bits =
            vote([&](int i) CONVKIT_FLATTENED { return (readers[i] >> layer & 1U) != 0; });
        if (bits != 0) atomicOr(&map_of(layer)[word], bits);
      }
    }
    return has_met;
  }

  // Of one map.
  CONVKIT_DEVICE int words() const { return y_.lines * x_.lines; }

  // Of some of all `layers`, after the team has found all samples. The outcome may lie in the spare
  // maps.
  CONVKIT_DEVICE const LaneBits* spread(const Span& some, int layers) const {
    return spread_bits(
        y_, x_, map_of(some.first), map_of(layers), team_.thread(), team_.threads(),
        [&]() CONVKIT_FLATTENED { team_.wait(); }, some.count);
  }

  // Calls visit(column, offset, jump, marks) for this thread's strips of results. The i-th result
  // lies at offset + i * jump, and bit i of `marks` says whether its own in `map` is `wanted`. A
  // null `map` has no bit set.
  template <class Visit>
  CONVKIT_DEVICE void for_strips(const LaneBits* map, const Span& layers, bool wanted,
                                 const Visit& visit) const {
    const TileSet& result = correlation_.result;
    const Strips strips(y_.results.count, ceil_div(x_.results.count, kWavefrontSize), 1);
#pragma unroll 1
    for (Turns turn(team_.wavefront, strips.count()); turn.set < region_.columns * layers.count;
         turn.advance(team_.wavefronts)) {
      const Strips::Strip strip = strips.at(turn.item);
      const int across = strip.word * kWavefrontSize + lane_index();
      const int words_left = multiples_below(x_.results.count - across, kWavefrontSize);
      const int count =
          strips.goes_down && words_left > 0 ? strip.count : smaller(words_left, strip.count);
      const unsigned position = x_.lead + across * mending_.x.advance;
      int own_column = turn.set;
      const int layer = take_digit(own_column, layers.count);
      const int first = layer * words() + strip.row * mending_.y.advance * x_.lines +
                        static_cast<int>(position / kWavefrontSize);
      const int step = strips.goes_down ? mending_.y.advance * x_.lines : mending_.x.advance;
      unsigned marks = 0;
#pragma unroll 4
      for (int i = 0; i < (map == nullptr ? 0 : count); ++i)
        marks |= static_cast<unsigned>(map[first + i * step] >> position % kWavefrontSize & 1U)
                 << i;
      if (!wanted) marks ^= (1U << count) - 1;
      if (marks == 0) continue;
      const int64_t column = region_.first_column + own_column;
      visit(column,
            region_.offset_in(result, column) + lying_.to_later_slice(layers.first + layer) +
                (y_.results.first + strip.row * mending_.y.period) * result.y.stride +
                (x_.results.first + across * mending_.x.period) * result.x.stride,
            strips.goes_down ? mending_.y.period * result.y.stride
                             : mending_.x.period * result.x.stride * kWavefrontSize,
            marks);
    }
  }

 private:
  // A lane's samples in a strip of the first term. Counts elements.
  struct Loads {
    int64_t first;
    int64_t jump;
    int count;
    // The same in rows and columns, which echoes need.
    int row;
    int column;
    int row_jump;
    int column_jump;
  };

  CONVKIT_DEVICE LaneBits* map_of(int layer) const { return maps_ + layer * words(); }

  // Returns whether the piece has samples.
  CONVKIT_DEVICE bool clear(int layers) const {
    team_.wait();
    for (int i = team_.thread(); i < layers * words(); i += team_.threads()) maps_[i] = 0;
    team_.wait();
    return y_.samples.count > 0 && x_.samples.count > 0;
  }

  CONVKIT_DEVICE Strips sample_strips() const {
    const Meeting& across = x_.samples;
    return {y_.samples.count, (across.count - 1) * across.right_step / kWavefrontSize + 1,
            across.right_step};
  }

  CONVKIT_DEVICE Loads loads_of(const Strips& strips, const Strips::Strip& strip) const {
    const TileSet& left = correlation_.left;
    const Meeting& down = y_.samples;
    const Meeting& across = x_.samples;
    const int column = sample_index(strip.word * kWavefrontSize + lane_index(), across.right_step);
    const int words_left = column < 0 ? 0 : multiples_below(across.count - column, kWavefrontSize);
    const int count = strips.goes_down && words_left > 0 ? strip.count : words_left;
    const int y = down.left + strip.row * down.left_step;
    const int x = across.left + (count > 0 ? column : 0) * across.left_step;
    const int y_jump = strips.goes_down ? down.left_step : 0;
    // Only a strip that stays within the row takes a jump.
    const auto x_jump = static_cast<int>(
        strips.goes_down ? 0 : smaller(int64_t{across.left_step} * kWavefrontSize, kMaxGridExtent));
    return {region_.source_offset(left) + (kIsBounded ? 0 : left.offset_of<false>(y, x)),
            left.offset_of<false>(y_jump, x_jump),
            count,
            y,
            x,
            y_jump,
            x_jump};
  }

  template <class Bits>
  CONVKIT_DEVICE void load(const Loads& loads, int term, Bits (&values)[Strips::kLength]) const {
    const TileSet& left = correlation_.left;
    const Bits* const first =
        static_cast<const Bits*>(left.data) + (loads.first + lying_.in_left(left, term));
    static_for<Strips::kLength>([&](int i) CONVKIT_FLATTENED {
      if (i >= loads.count) return;
      values[i] = load_global(
          first + (kIsBounded ? left.offset_of<true>(loads.row + i * loads.row_jump,
                                                     loads.column + i * loads.column_jump)
                              : i * loads.jump));
    });
  }

  // Along a long row, a wavefront would otherwise wait for memory in each of many strips.
  template <class Bits>
  CONVKIT_DEVICE void prefetch_next(const Loads& loads, int term) const {
    const TileSet& left = correlation_.left;
    const int word = team_.wavefronts * Strips::kLength + lane_index();
    if (kIsBounded || word >= loads.count) return;
    prefetch(static_cast<const Bits*>(left.data) +
             (loads.first + lying_.in_left(left, term) + word * loads.jump));
  }

  // Lane i gets the word of a strip's i-th samples.
  template <class IsSet>
  CONVKIT_DEVICE static LaneBits vote(const IsSet& is_set) {
    LaneBits own = 0;
    static_for<Strips::kLength>([&](int i) CONVKIT_FLATTENED {
      const LaneBits bits = lanes_where(is_set(i));
      own = lane_index() == i ? bits : own;
    });
    return own;
  }

  // Where that lies in a map.
  CONVKIT_DEVICE int word_of(const Strips& strips, const Strips::Strip& strip) const {
    const Meeting& down = y_.samples;
    const Meeting& across = x_.samples;
    const int row = strip.row + (strips.goes_down ? lane_index() : 0);
    const int word = strip.word + (strips.goes_down ? 0 : lane_index() * across.right_step);
    return y_.line_of(down.right + row * down.right_step) * x_.lines +
           x_.line_of(across.right / kWavefrontSize + word);
  }

  const Correlation& correlation_;
  const Mending& mending_;
  const Region& region_;
  const Team& team_;
  MapAxis y_;
  MapAxis x_;
  LaneBits* maps_;
  Terms lying_;
};

}  // namespace convkit::gpu
