// Bit maps of footprints (mending/footprints.h), each in the hands of one thread.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/shared/simd.h"
#include "mending/footprints.h"

namespace convkit::cpu::CONVKIT_ISA {

// The map of one piece of a region.
class Footprint {
 public:
  using Word = uint32_t;
  static constexpr int kWordBits = 8 * sizeof(Word);

  Footprint(const Correlation& correlation, const Mending& mending, const Region& region,
            const Span& rows, const Span& columns, std::vector<Word>& maps)
      : correlation_(correlation),
        mending_(mending),
        region_(region),
        y_(correlation, &TileSet::y, mending.y, rows, 1),
        x_(correlation, &TileSet::x, mending.x, columns, kWordBits),
        words_(int64_t{y_.lines} * x_.lines) {
    if (static_cast<int64_t>(maps.size()) < 2 * words_) maps.resize(2 * words_);
    maps_ = maps.data();
  }

  // Marks the results that read a sample among `magnitudes`, and returns whether there is one.
  template <class Bits>
  bool find(const Magnitudes<Bits>& magnitudes) {
    std::fill_n(maps_, words_, 0);
    const TileSet& left = correlation_.left;
    const Meeting& down = y_.samples;
    const Bits* plane = static_cast<const Bits*>(left.data) + region_.source_offset(left) +
                        down.left * left.y.stride + x_.samples.left * left.x.stride;
    Word any = 0;
    for (int64_t term = 0; term < correlation_.extents.terms; ++term, plane += left.minor_stride) {
      for (int row = 0; row < down.count; ++row) {
        any |=
            find_in_row(plane + int64_t{row} * down.left_step * left.y.stride, magnitudes,
                        maps_ + int64_t{y_.line_of(down.right + row * down.right_step)} * x_.lines);
      }
    }
    marks_ = any == 0 ? maps_ : spread_bits(y_, x_, maps_, maps_ + words_, 0, 1, [] {});
    return any != 0;
  }

  // Calls visit(y, columns) for each run of results whose mark is `wanted`. Its columns lie a
  // period apart.
  template <class Visit>
  void for_runs(bool wanted, const Visit& visit) const {
    const MendingAxis& across = mending_.x;
    const int end = x_.lead + (x_.results.count - 1) * across.advance + 1;
    for (int row = 0; row < y_.results.count; ++row) {
      const Word* const words = marks_ + int64_t{row} * mending_.y.advance * x_.lines;
      for (int begin = next_bit(words, wanted, x_.lead, end); begin < end;) {
        const int stop = next_bit(words, !wanted, begin, end);
        const int first = multiples_below(begin - x_.lead, across.advance);
        visit(y_.results.first + row * mending_.y.period,
              Span{x_.results.first + first * across.period,
                   multiples_below(stop - x_.lead, across.advance) - first});
        begin = next_bit(words, wanted, stop, end);
      }
    }
  }

 private:
  // The first position in [from, end) whose bit is `wanted`, or else `end`.
  static int next_bit(const Word* words, bool wanted, int from, int end) {
    for (; from < end; from = (from | (kWordBits - 1)) + 1) {
      const Word word = words[from / kWordBits];
      const Word rest = (wanted ? word : ~word) >> from % kWordBits;
      if (rest != 0) return smaller(from + __builtin_ctz(rest), end);
    }
    return end;
  }

  template <class Bits>
  Word find_in_row(const Bits* samples, const Magnitudes<Bits>& magnitudes, Word* line) const {
    const Meeting& across = x_.samples;
    const int64_t step = across.left_step * correlation_.left.x.stride;
    Word any = 0;
    for (int next = 0, position = 0; next < across.count;) {
      const int unit = position / kWordBits;
      const int count =
          smaller(multiples_below(kWordBits - position % kWordBits, across.right_step),
                  across.count - next);
      const Word bits = bits_of(samples + next * step, step, count, magnitudes)
                        << position % kWordBits;
      line[x_.line_of(across.right / kWordBits + unit)] |= bits;
      any |= bits;
      next += count;
      position += count * across.right_step;
    }
    return any;
  }

  template <class Bits>
  Word bits_of(const Bits* samples, int64_t step, int count,
               const Magnitudes<Bits>& magnitudes) const {
    const int spacing = x_.samples.right_step;
    if constexpr (std::is_same_v<Bits, Word>) {
      if (step == 1 && spacing == 1) return bits_of_neighbours(samples, count, magnitudes);
    }
    Word bits = 0;
    for (int i = 0; i < count; ++i)
      bits |= Word{magnitudes.holds(samples[i * step])} << i * spacing;
    return bits;
  }

  static Word bits_of_neighbours(const Word* samples, int count,
                                 const Magnitudes<Word>& magnitudes) {
    constexpr int kWidth = kLanes<Word>;
    Simd<Word> lane_bits;
    static_for<kWidth>([&](int lane) CONVKIT_FLATTENED { lane_bits[lane] = Word{1} << lane; });
    Simd<Word> bits{};
    for (int first = 0; first < count; first += kWidth) {
      const Simd<Word> values = count - first >= kWidth
                                    ? load<Word>(samples + first)
                                    : LaneRange<Word>(0, count - first).load(samples + first);
      const auto holds = (values & magnitudes.kMask) - magnitudes.least <= magnitudes.span;
      bits |= same_bits<Simd<Word>>(holds) & lane_bits << first;
    }
    return sum_of_lanes<Word>(bits);
  }

  const Correlation& correlation_;
  const Mending& mending_;
  const Region& region_;
  MapAxis y_;
  MapAxis x_;
  int64_t words_;
  Word* maps_;
  const Word* marks_ = nullptr;
};

}  // namespace convkit::cpu::CONVKIT_ISA
