// One thread's sums along the depth (spectral/stack_pass.h), for a few neighbouring bins at a time.
#pragma once

#include <algorithm>

#include "cpu/shared/simd.h"
#include "cpu/tiles/stack_layout.h"

namespace convkit::cpu::CONVKIT_ISA {

template <class Real>
class DepthLines {
 public:
  using Value = Complex<Simd<Real>>;

  DepthLines(const StackLayout& layout, const DepthSums& sums, char* workspace, Value* scratch)
      : layout_(layout), sums_(sums), workspace_(workspace), scratch_(scratch) {}

  // Each line is gathered once.
  void sum(int group, int64_t first_bin) {
    first_bin_ = first_bin;
    bins_ = smaller(layout_.bins - first_bin, kGatheredBins);
    sums_.is_weight ? sum_filters(group) : sum_targets(group);
  }

 private:
  using Lines = StackLayout::Lines;

  void sum_targets(int group) const {
    for (int row = 0; row < sums_.rows; ++row) {
      for (int term = 0; term < sums_.terms; ++term)
        gather_right(sums_.right_lines.line(group, row, term), row * sums_.terms + term);
    }
    for (int column = 0; column < sums_.columns; ++column) {
      for (int term = 0; term < sums_.terms; ++term)
        gather_left(sums_.left_lines.line(group, column, term), term);
      for (int row = 0; row < sums_.rows; ++row) {
        for (int term = 0; term < sums_.terms; ++term)
          add_term(term, row * sums_.terms + term, 0, term == 0);
        scatter(0, sums_.result_line(group, row, column));
      }
    }
  }

  void sum_filters(int group) const {
    for (int term = 0; term < sums_.terms; ++term) {
      for (int column = 0; column < sums_.columns; ++column)
        gather_left(sums_.left_lines.line(group, column, term), column);
      for (int row = 0; row < sums_.rows; ++row) {
        gather_right(sums_.right_lines.line(group, row, term), 0);
        for (int column = 0; column < sums_.columns; ++column)
          add_term(column, 0, sums_.result_line(0, row, column), term == 0);
      }
    }
    for (int pair = 0; pair < sums_.rows * sums_.columns; ++pair)
      scatter(pair, sums_.result_line(group, 0, 0) + pair);
  }

  // A right one has a block of zeros on both sides. Zeros beside a left one would spread a
  // non-finite tap over slices that it misses.
  Value* line(const Lines& lines, int index, int64_t bin) const {
    return scratch_ + lines.first + (int64_t{index} * kGatheredBins + bin) * lines.pitch +
           kDepthBlock;
  }

  Value* first_tile(int64_t section, int64_t index, int slices) const {
    return reinterpret_cast<Value*>(workspace_ + section) + index * slices * layout_.tile_pitch +
           first_bin_;
  }

  void gather(const Value* from, int slices, const Lines& lines, int index) const {
    Value* const to = line(lines, index, 0);
    for (int slice = 0; slice < slices; ++slice, from += layout_.tile_pitch) {
      for (int64_t bin = 0; bin < bins_; ++bin) {
        __builtin_prefetch(from + bin + kGatheredBins, 0, 2);
        to[bin * lines.pitch + slice] = from[bin];
      }
    }
  }

  void gather_left(int from, int to) const {
    gather(first_tile(layout_.left, from, sums_.lefts), sums_.lefts, layout_.left_lines, to);
  }

  void gather_right(int from, int to) const {
    gather(first_tile(layout_.right, from, sums_.rights), sums_.rights, layout_.right_lines, to);
    for (int64_t bin = 0; bin < bins_; ++bin) {
      Value* const right = line(layout_.right_lines, to, bin);
      std::fill_n(right - kDepthBlock, kDepthBlock, Value{});
      std::fill_n(right + sums_.rights, kDepthBlock, Value{});
    }
  }

  void scatter(int from, int index) const {
    Value* to = first_tile(layout_.result, index, sums_.results);
    const int64_t to_carry = (layout_.carries - layout_.result) / int64_t{sizeof(Value)};
    for (int slice = 0; slice < sums_.results; ++slice, to += layout_.tile_pitch) {
      for (int64_t bin = 0; bin < bins_; ++bin) {
        add_part(to[bin], layout_.carries < 0 ? nullptr : to + bin + to_carry,
                 line(layout_.total_lines, from, bin)[slice], sums_.is_first_part);
      }
    }
  }

  void add_term(int left, int right, int total, bool starts) const {
    for (int64_t bin = 0; bin < bins_; ++bin) {
      for (int first = 0; first < sums_.results; first += kDepthBlock) {
        add_block(line(layout_.left_lines, left, bin), line(layout_.right_lines, right, bin),
                  line(layout_.total_lines, total, bin) + first,
                  line(layout_.carry_lines, total, bin) + first, first, starts);
      }
    }
  }

  void add_block(const Value* left, const Value* right, Value* totals, Value* carries, int first,
                 bool starts) const {
    const Span read = sums_.lefts_of(first, kDepthBlock);
    const bool is_long = read.count > kLongestPlainSum || sums_.is_weight;
    // A block that reads nothing still takes one turn, which writes its zeros.
    for (int done = 0; done == 0 || done < read.count; done += kLongestPlainSum) {
      Value recent[kDepthBlock];
      static_for<kDepthBlock>([&](int i) CONVKIT_FLATTENED { recent[i] = Value{}; });
      const int stop = read.first + smaller(read.count, done + kLongestPlainSum);
      for (int64_t slice = read.first + done; slice < stop; ++slice) {
        const Value value = left[slice];
        const Value* const taps = right + (slice - first + sums_.shift);
        static_for<kDepthBlock>(
            [&](int i) CONVKIT_FLATTENED { add_times_conjugate(recent[i], value, taps[-i]); });
      }
      static_for<kDepthBlock>([&](int i) CONVKIT_FLATTENED {
        add_part(totals[i], is_long ? carries + i : nullptr, recent[i], starts && done == 0);
      });
    }
  }

  const StackLayout& layout_;
  const DepthSums sums_;
  char* workspace_;
  Value* scratch_;
  int64_t first_bin_ = 0;
  int64_t bins_ = 0;
};

}  // namespace convkit::cpu::CONVKIT_ISA
