// Bit maps of footprints (common/footprints.h) in shared memory. A word is one vote of a wavefront,
// whose lanes go along a row.
#pragma once

#include "common/footprints.h"
#include "gpu/samples.h"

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

// Deals the words of `planes` rectangles to wavefronts, in strips down the rows or along them.
class Strips {
 public:
  static constexpr int kLength = 16;  // the loads that a lane has in flight

  struct Strip {
    int64_t plane;
    int row;
    int word;
    int count;
  };

  // Along a row, a strip takes every `word_step`-th word.
  CONVKIT_DEVICE Strips(int64_t planes, int rows, int words, int word_step)
      : goes_down(rows >= kLength || rows * word_step >= words),
        rows_(rows),
        words_(words),
        word_step_(goes_down ? 1 : word_step),
        down_(goes_down ? ceil_div(rows, kLength) : rows),
        across_(goes_down ? words : multiples_below(words, kLength * word_step) * word_step),
        count(planes * down_ * across_) {}

  CONVKIT_DEVICE Strip at(int64_t index) const {
    auto word = static_cast<int>(take_digit(index, across_));
    const auto row = static_cast<int>(take_digit(index, down_));
    if (goes_down) return {index, row * kLength, word, smaller(rows_ - row * kLength, kLength)};
    const int phase = take_digit(word, word_step_);
    word = phase + word * kLength * word_step_;
    return {index, row, word, smaller(multiples_below(words_ - word, word_step_), kLength)};
  }

  const bool goes_down;

 private:
  int rows_;
  int words_;
  int word_step_;
  int down_;
  int across_;

 public:
  const int64_t count;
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

  // Sets the bits of the samples among `magnitudes`, and returns whether this wavefront met any.
  template <class Bits>
  CONVKIT_DEVICE bool find(const Magnitudes<Bits>& magnitudes) const {
    team_.wait();
    for (int i = team_.thread(); i < y_.lines * x_.lines; i += team_.threads()) maps_[i] = 0;
    team_.wait();
    const TileSet& left = correlation_.left;
    const Meeting& down = y_.samples;
    const Meeting& across = x_.samples;
    if (across.count == 0) return false;
    const int64_t row_step = down.left_step * left.y.stride;
    const int64_t column_step = across.left_step * left.x.stride;
    const Bits* const corner = static_cast<const Bits*>(left.data) + region_.source_offset(left) +
                               down.left * left.y.stride + across.left * left.x.stride;
    const Strips strips(correlation_.extents.terms, down.count,
                        (across.count - 1) * across.right_step / kWavefrontSize + 1,
                        across.right_step);
    const int64_t jump = strips.goes_down ? row_step : kWavefrontSize * column_step;
    bool has_met = false;
#pragma unroll 1
    for (int64_t index = team_.wavefront; index < strips.count; index += team_.wavefronts) {
      const Strips::Strip strip = strips.at(index);
      const int column =
          sample_index(strip.word * kWavefrontSize + lane_index(), across.right_step);
      const int words_left =
          column < 0 ? 0 : multiples_below(across.count - column, kWavefrontSize);
      const int count = strips.goes_down && words_left > 0 ? strip.count : words_left;
      const LaneBits bits = vote(corner + strip.plane * left.minor_stride + strip.row * row_step +
                                     larger(column, 0) * column_step,
                                 jump, count, magnitudes);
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

  // For each result whose bit in `map` is `wanted`, calls start(column)(y, x, offset).
  template <class Start>
  CONVKIT_DEVICE void for_results(const LaneBits* map, bool wanted, const Start& start) const {
    const TileSet& result = correlation_.result;
    const Strips strips(region_.columns, y_.results.count,
                        ceil_div(x_.results.count, kWavefrontSize), 1);
    const int dy = strips.goes_down ? mending_.y.period : 0;
    const int dx = strips.goes_down ? 0 : kWavefrontSize * mending_.x.period;
    const int64_t jump = dy * result.y.stride + dx * result.x.stride;
    const int word_step = strips.goes_down ? mending_.y.advance * x_.lines : mending_.x.advance;
#pragma unroll 1
    for (int64_t index = team_.wavefront; index < strips.count; index += team_.wavefronts) {
      const Strips::Strip strip = strips.at(index);
      const int across = strip.word * kWavefrontSize + lane_index();
      if (across >= x_.results.count) continue;
      const int count =
          strips.goes_down
              ? strip.count
              : smaller(ceil_div(x_.results.count - across, kWavefrontSize), strip.count);
      const unsigned position = x_.lead + across * mending_.x.advance;
      const LaneBits* word =
          map + strip.row * mending_.y.advance * x_.lines + position / kWavefrontSize;
      const LaneBits bit = LaneBits{1} << position % kWavefrontSize;
      const int64_t column = region_.first_column + strip.plane;
      const int y = y_.results.first + strip.row * mending_.y.period;
      const int x = x_.results.first + across * mending_.x.period;
      int64_t offset =
          region_.offset_in(result, column) + y * result.y.stride + x * result.x.stride;
      const auto visit = start(column);
#pragma unroll 1
      for (int i = 0; i < count; ++i, word += word_step, offset += jump) {
        if (((*word & bit) != 0) == wanted) visit(y + i * dy, x + i * dx, offset);
      }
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
