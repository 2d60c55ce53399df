// Bit maps of footprints (mending/footprints.h), each in the hands of one thread.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "cpu/shared/element_lanes.h"
#include "mending/footprints.h"
#include "spectral/depth.h"

namespace convkit::cpu::CONVKIT_ISA {

using MapWord = uint32_t;

// The map of one piece of a region, for the samples among `magnitudes`.
template <class Bits>
class Footprint {
 public:
  using Word = MapWord;
  static constexpr int kWordBits = 8 * sizeof(Word);

  // Neighbouring slices of a volume read nearly the same terms, so the bits of the last `kept`
  // slices are remembered. `correlation` may move on from slice to slice.
  Footprint(const Correlation& correlation, const Mending& mending, const Region& region,
            const Span& rows, const Span& columns, const Magnitudes<Bits>& magnitudes, int kept,
            std::vector<Word>& maps)
      : correlation_(correlation),
        mending_(mending),
        region_(region),
        magnitudes_(magnitudes),
        y_(correlation, &TileSet::y, mending.y, rows, 1),
        x_(correlation, &TileSet::x, mending.x, columns, kWordBits),
        words_(int64_t{y_.lines} * x_.lines),
        kept_(kept) {
    const auto needed = static_cast<size_t>((kOwnMaps + kept) * words_);
    if (maps.size() < needed) maps.resize(needed);
    maps_ = maps.data();
  }

  // Marks the results that read such a sample, and returns whether there is one. The first term's
  // slice must not go back from call to call.
  bool find(const SliceTerms& lying) {
    std::fill_n(maps_, words_, 0);
    const int channels = lying.depth->channels.count;
    for (int term = 0, slice = lying.first; term < correlation_.extents.terms;
         term += channels, ++slice) {
      if (kept_ == 0) {
        add_term(lying, term, maps_);
        continue;
      }
      Word* const own = maps_ + (kOwnMaps + slice % kept_) * words_;
      if (slice >= unread_slice_) {
        std::fill_n(own, words_, 0);
        for (int channel = 0; channel < channels; ++channel) add_term(lying, term + channel, own);
        unread_slice_ = slice + 1;
      }
      std::transform(own, own + words_, maps_, maps_, std::bit_or<>());
    }
    const bool any = std::any_of(maps_, maps_ + words_, [](Word word) { return word != 0; });
    marks_ = any ? spread_bits(y_, x_, maps_, maps_ + words_, 0, 1, [] {}) : maps_;
    return any;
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
  static constexpr int kOwnMaps = 2;  // between which the bits are spread

  // The first position in [from, end) whose bit is `wanted`, or else `end`.
  static int next_bit(const Word* words, bool wanted, int from, int end) {
    for (; from < end; from = (from | (kWordBits - 1)) + 1) {
      const Word word = words[from / kWordBits];
      const Word rest = (wanted ? word : ~word) >> from % kWordBits;
      if (rest != 0) return smaller(from + __builtin_ctz(rest), end);
    }
    return end;
  }

  void add_term(const SliceTerms& lying, int term, Word* map) const {
    const TileSet& left = correlation_.left;
    const Meeting& down = y_.samples;
    const Bits* const plane = static_cast<const Bits*>(left.data) + region_.source_offset(left) +
                              lying.in_left(left, term);
    for (int row = 0; row < down.count; ++row) {
      add_row(plane + left.y.echoes.sample_of(down.left + row * down.left_step) * left.y.stride,
              map + int64_t{y_.line_of(down.right + row * down.right_step)} * x_.lines);
    }
  }

  void add_row(const Bits* row, Word* line) const {
    const Meeting& across = x_.samples;
    for (int next = 0, position = 0; next < across.count;) {
      const int unit = position / kWordBits;
      const int count =
          smaller(multiples_below(kWordBits - position % kWordBits, across.right_step),
                  across.count - next);
      const Word bits = bits_of(row, across.left + next * across.left_step, count)
                        << position % kWordBits;
      line[x_.line_of(across.right / kWordBits + unit)] |= bits;
      next += count;
      position += count * across.right_step;
    }
  }

  Word bits_of(const Bits* row, int place, int count) const {
    const Comb& x = correlation_.left.x;
    const int apart = x_.samples.left_step;
    const int spacing = x_.samples.right_step;
    Word bits = 0;
    const auto add = [&](const auto& sample_at) CONVKIT_FLATTENED {
      for (int i = 0; i < count; ++i) bits |= Word{magnitudes_.holds(sample_at(i))} << i * spacing;
      return bits;
    };
    if (!x.echoes.are_plain({place, (count - 1) * apart + 1}))
      return add([&](int i) { return row[x.echoes.sample_of(place + i * apart) * x.stride]; });
    const Bits* const samples = row + x.echoes.sample_of(place) * x.stride;
    const int64_t step = apart * x.stride;
    if constexpr (std::is_same_v<Bits, Word>) {
      if (step == 1 && spacing == 1) return bits_of_neighbours(samples, count, magnitudes_);
    }
    return add([&](int i) { return samples[i * step]; });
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
  Magnitudes<Bits> magnitudes_;
  MapAxis y_;
  MapAxis x_;
  int64_t words_;
  int kept_;
  int unread_slice_ = 0;
  Word* maps_;
  const Word* marks_ = nullptr;
};

}  // namespace convkit::cpu::CONVKIT_ISA
