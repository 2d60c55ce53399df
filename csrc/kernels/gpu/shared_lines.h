// Transforms of lines in shared memory, each by a team of threads.
#pragma once

#include "common/large_tiles.h"
#include "gpu/divider.h"
#include "gpu/platform.h"

namespace convkit::gpu {

// The passes over a line: the outer ones, then one of kInnerRadix.
struct LinePasses {
  struct Pass {
    Divider radix;
    Divider part;  // the length of the factors that it leaves
    int blocks;
  };

  int length;
  int outer;
  Pass pass[Radices::kMost];

  explicit LinePasses(int line_length) : length(line_length), pass{} {
    const Radices radices = factorize(OuterRadices{}, length / kInnerRadix);
    outer = radices.count;
    int blocks = 1;
    for (int i = 0; i < outer; blocks *= radices.radix[i++]) {
      pass[i] = {Divider(radices.radix[i]), Divider(length / blocks / radices.radix[i]), blocks};
    }
  }

  // After `passes` outer passes there are n blocks, and this one's modulus has the twist
  // (twist of the line + frequency) / n.
  CONVKIT_DEVICE int frequency(int passes, int block) const {
    int reversed = 0;
    for (int i = passes - 1; i >= 0; --i) {
      reversed =
          reversed * static_cast<int>(pass[i].radix.divisor) + pass[i].radix.take_digit(block);
    }
    return reversed;
  }
};

template <class Real>
struct LineTeam {
  using Value = Complex<Real>;

  const LinePasses& passes;
  Value* line;
  int pitch;   // between neighbours in the line
  int member;  // a spare thread has the line's length here
  int members;
  Real twist;  // of the line's modulus, in turns

  CONVKIT_DEVICE Value& at(int position) const { return line[padded_position(position) * pitch]; }

  // These two begin and end with a barrier.
  CONVKIT_DEVICE void split_outer() const {
    __syncthreads();
    for (int pass = 0; pass < passes.outer; ++pass) outer_pass<true>(pass);
  }
  CONVKIT_DEVICE void merge_outer() const {
    __syncthreads();
    for (int pass = passes.outer - 1; pass >= 0; --pass) outer_pass<false>(pass);
  }

  // Takes one inner block from the line to store(bin, value).
  template <class Store>
  CONVKIT_DEVICE void split_inner(int block, const Store& store) const {
    Value twiddles[kInnerRadix];
    fill_twiddles(passes.outer, block, passes.length, twiddles);
    const Value* first = &at(block * kInnerRadix);
    split_block<kInnerRadix>(
        twiddles, [&](int i) CONVKIT_FLATTENED { return first[i * pitch]; }, store);
  }

  // Takes one inner block from load(bin) to the line.
  template <class Load>
  CONVKIT_DEVICE void merge_inner(int block, const Load& load) const {
    Value twiddles[kInnerRadix];
    fill_twiddles(passes.outer, block, passes.length, twiddles);
    Value* first = &at(block * kInnerRadix);
    merge_block<kInnerRadix>(
        twiddles, load, [&](int i, Value value) CONVKIT_FLATTENED { first[i * pitch] = value; });
  }

 private:
  // Each power is the product of two about half as high, which keeps rounding error low.
  template <int kRadix>
  CONVKIT_DEVICE void fill_twiddles(int pass, int block, int parts, Value (&powers)[kRadix]) const {
    powers[1] =
        turn((twist + static_cast<Real>(passes.frequency(pass, block))) / static_cast<Real>(parts));
    static_for<kRadix - 2>([&](int i) CONVKIT_FLATTENED {
      const int power = i + 2;
      powers[power] = powers[power / 2] * powers[power - power / 2];
    });
  }

  template <bool kSplit>
  CONVKIT_DEVICE void outer_pass(int index) const {
    const LinePasses::Pass& pass = passes.pass[index];
    const auto part = static_cast<int>(pass.part.divisor);
    const int step = padded_position(part) * pitch;
    with_constant(
        OuterRadices{}, static_cast<int>(pass.radix.divisor), [&](auto radix) CONVKIT_FLATTENED {
          constexpr int kRadix = decltype(radix)::value;
          Value twiddles[kRadix] = {};
          int twiddled_block = -1;
#pragma unroll 1
          for (int butterfly = member; butterfly < pass.blocks * part; butterfly += members) {
            int block = butterfly;
            const int offset = pass.part.take_digit(block);
            if (block != twiddled_block)
              fill_twiddles(index, block, pass.blocks * kRadix, twiddles);
            twiddled_block = block;
            Value* first = &at(block * part * kRadix + offset);
            const auto load = [&](int i) CONVKIT_FLATTENED { return first[i * step]; };
            const auto store = [&](int i, Value value)
                                   CONVKIT_FLATTENED { first[i * step] = value; };
            if constexpr (kSplit) {
              split_block<kRadix>(twiddles, load, store);
            } else {
              merge_block<kRadix>(twiddles, load, store);
            }
          }
        });
    __syncthreads();
  }
};

}  // namespace convkit::gpu
