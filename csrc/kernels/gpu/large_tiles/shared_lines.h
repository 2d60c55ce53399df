// Transforms of lines in shared memory, each by a team of threads.
#pragma once

#include "gpu/large_tiles/layout.h"
#include "gpu/shared/divider.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {

// The passes over a line: the outer ones, of which the first is special, then one of kInnerRadix.
struct LinePasses {
  struct Pass {
    Divider radix;
    Divider part;  // the length of the factors that it leaves
    int blocks;
  };

  int length;
  int outer;
  Pass pass[Radices::kMost];

  LinePasses(int line_length, DType real) : length(line_length), pass{} {
    const Radices radices = outer_radices(length, real);
    if (radices.count < 0) throw_not_compiled(length);
    outer = radices.count;
    int blocks = 1;
    for (int i = 0; i < outer; blocks *= radices.radix[i++]) {
      pass[i] = {Divider(radices.radix[i]), Divider(length / blocks / radices.radix[i]), blocks};
    }
  }

  CONVKIT_DEVICE int first_part() const { return static_cast<int>(pass[0].part.divisor); }

  // After `passes` outer passes there are n blocks, and this one's modulus has the twist
  // (twist of the line + frequency) / n.
  CONVKIT_DEVICE int frequency(int passes, int block) const {
    int reversed = 0;
#pragma unroll 1
    for (int i = passes - 1; i > 0; --i) {
      reversed =
          reversed * static_cast<int>(pass[i].radix.divisor) + pass[i].radix.take_digit(block);
    }
    return reversed * static_cast<int>(pass[0].radix.divisor) + block;
  }
};

// Packed real lines (kIsReal) or complex ones.
template <class Real, bool kIsReal>
struct LineTeam {
  using Value = Complex<Real>;
  using Twiddles = Value[kInnerRadix];

  const LinePasses& passes;
  Value* line;
  int pitch;  // between neighbours in the line
  int member;
  int members;  // a power of two

  CONVKIT_DEVICE Value& at(int position) const { return line[padded_position(position) * pitch]; }
  CONVKIT_DEVICE int inner_blocks() const { return passes.length / kInnerRadix; }

  // The first pass has values offset, offset + first_part(), ... in an array, for each offset.
  // split_outer() gets them from load(offset, array), and merge_outer() hands them to
  // store(offset, array). The barriers against the inner pass are in here.
  template <class Load>
  CONVKIT_DEVICE void split_outer(const Load& load) const {
    split_first(load);
    split_middle();
  }

  // Touches no other thread's values. Returns the size of one bin from each of its transforms.
  template <class Load>
  CONVKIT_DEVICE Real split_first(const Load& load) const {
    Real probe = 0;
    first_pass([&](auto fft, auto& z, int offset, const auto& part_of) CONVKIT_FLATTENED {
      load(offset, z);
      fft.forward(z);
      probe += size_of(z[0]);
      static_for<sizeof(z) / sizeof(Value)>([&](auto slot)
                                                CONVKIT_FLATTENED { part_of(slot) = z[slot]; });
    });
    return probe;
  }

  CONVKIT_DEVICE void split_middle() const {
    __syncthreads();
    for (int pass = 1; pass < passes.outer; ++pass) middle_pass<true>(pass);
  }

  template <class Store>
  CONVKIT_DEVICE void merge_outer(const Store& store) const {
    __syncthreads();
    for (int pass = passes.outer - 1; pass > 0; --pass) middle_pass<false>(pass);
    first_pass([&](auto fft, auto& z, int offset, const auto& part_of) CONVKIT_FLATTENED {
      static_for<sizeof(z) / sizeof(Value)>([&](auto slot)
                                                CONVKIT_FLATTENED { z[slot] = part_of(slot); });
      fft.inverse(z);
      store(offset, z);
    });
  }

  // Where the first pass's values cannot go straight to or from device memory, they stop over at
  // their own places in the line.
  template <int kRadix>
  CONVKIT_DEVICE void stop_over(int offset, const Value (&z)[kRadix]) const {
    Value* const first = &at(offset);
    static_for<kRadix>([&](int i) CONVKIT_FLATTENED { first[i * first_step()] = z[i]; });
  }
  template <int kRadix>
  CONVKIT_DEVICE void pick_up(int offset, Value (&z)[kRadix]) const {
    const Value* const first = &at(offset);
    static_for<kRadix>([&](int i) CONVKIT_FLATTENED { z[i] = first[i * first_step()]; });
  }

  // Calls body(block, twiddles) for this thread's inner blocks.
  template <class Body>
  CONVKIT_DEVICE void for_inner_blocks(const Body& body) const {
#pragma unroll 1
    for (int block = member; block < inner_blocks(); block += members) {
      Twiddles twiddles;
      fill_twiddles(passes.outer, block, passes.length, twiddles);
      body(block, twiddles);
    }
  }

  // Takes one inner block from the line to store(bin, value).
  template <class Store>
  CONVKIT_DEVICE void split_inner(int block, const Twiddles& twiddles, const Store& store) const {
    const Value* first = &at(block * kInnerRadix);
    split_block<kInnerRadix>(
        twiddles, [&](int i) CONVKIT_FLATTENED { return first[i * pitch]; }, store);
  }

  // Takes one inner block from load(bin) to the line.
  template <class Load>
  CONVKIT_DEVICE void merge_inner(int block, const Twiddles& twiddles, const Load& load) const {
    Value* first = &at(block * kInnerRadix);
    merge_block<kInnerRadix>(
        twiddles, load, [&](int i, Value value) CONVKIT_FLATTENED { first[i * pitch] = value; });
  }

 private:
  CONVKIT_DEVICE int first_step() const { return padded_position(passes.first_part()) * pitch; }

  template <int kRadix>
  CONVKIT_DEVICE void fill_twiddles(int pass, int block, int parts, Value (&powers)[kRadix]) const {
    constexpr Real kTwist = kIsReal ? kRealTwist : 0;
    fill_powers(turn((kTwist + static_cast<Real>(passes.frequency(pass, block))) /
                     static_cast<Real>(parts)),
                powers);
  }

  // Calls body(transform, array, offset, part_of), where part_of(slot) is the place in the line
  // of what the transform leaves in that slot of the array.
  template <class Body>
  CONVKIT_DEVICE void first_pass(const Body& body) const {
    const int step = first_step();
    with_constant(FirstRadices{}, static_cast<int>(passes.pass[0].radix.divisor),
                  [&](auto radix) CONVKIT_FLATTENED {
                    constexpr int kRadix = decltype(radix)::value;
                    using Fft = std::conditional_t<kIsReal, RealFft<kRadix>, ComplexFft<kRadix>>;
                    if constexpr (kRadix <= (std::is_same_v<Real, double> ? kLargestDoubleRadix
                                                                          : kLargestFloatRadix)) {
#pragma unroll 1
                      for (int offset = member; offset < passes.first_part(); offset += members) {
                        Value* const first = &at(offset);
                        Value z[kRadix];
                        body(Fft{}, z, offset, [&](auto slot) CONVKIT_FLATTENED -> Value& {
                          // A real line's frequencies count quarters.
                          constexpr int kPart =
                              Fft::template frequency<decltype(slot)::value>() / (kIsReal ? 4 : 1);
                          return first[kPart * step];
                        });
                      }
                    }
                  });
  }

  template <bool kSplit>
  CONVKIT_DEVICE void middle_pass(int index) const {
    const LinePasses::Pass& pass = passes.pass[index];
    const auto part = static_cast<int>(pass.part.divisor);
    const int step = padded_position(part) * pitch;
    // A thread takes neighbouring butterflies, as those of one block share their twiddles.
    const int share = (pass.blocks * part + members - 1) >> exponent_of(members);
    const int stop = smaller((member + 1) * share, pass.blocks * part);
    with_constant(MiddleRadices{}, static_cast<int>(pass.radix.divisor),
                  [&](auto radix) CONVKIT_FLATTENED {
                    constexpr int kRadix = decltype(radix)::value;
                    Value twiddles[kRadix] = {};
                    int twiddled_block = -1;
#pragma unroll 1
                    for (int butterfly = member * share; butterfly < stop; ++butterfly) {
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
