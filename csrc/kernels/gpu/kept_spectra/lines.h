// A tile of lines in shared memory, which the whole workgroup transforms pass by pass
// (spectral/line_fft.h).
#pragma once

#include "gpu/device/lanes.h"
#include "gpu/device/short_moves.h"
#include "gpu/kept_spectra/plan.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {

// Two complex values, which move as one.
using ValuePair = Values<float, 4>;

class SweepLines {
 public:
  using Value = Complex<float>;
  using Bins = Value[kLastRadix];

  int length;
  int count;
  int pitch;

  explicit SweepLines(const SweepTile& tile)
      : length(tile.length),
        count(tile.lines),
        pitch(tile.pitch()),
        neighbours_(tile.neighbours()),
        by_length_(length),
        outer_(tile.outer.count),
        roots_(tile.roots()) {
    int blocks = 1;
    int first_root = count * pitch;
    for (int i = 0; i <= outer_; ++i) {
      const int radix = i < outer_ ? tile.outer.radix[i] : kLastRadix;
      if (i < outer_ && !is_among(OuterRadices{}, radix) &&
          !(outer_ == 1 && is_among(LoneRadices{}, radix)))
        throw_not_compiled(radix);
      Pass& pass = i < outer_ ? passes_[i] : last_;
      pass = {Divider(radix), Divider(length / blocks / radix), Divider(blocks), first_root};
      first_root += blocks;
      blocks *= radix;
    }
  }

  bool has_lone_radix() const { return is_among(LoneRadices{}, passes_[0].by_radix.divisor); }

  CONVKIT_DEVICE static int padded(int position) {
    return position + static_cast<int>(static_cast<unsigned>(position) / kLastRadix);
  }
  CONVKIT_DEVICE static Value* values() { return reinterpret_cast<Value*>(shared_memory()); }
  CONVKIT_DEVICE Value& at(int line, int position) const {
    return values()[line * pitch + padded(position)];
  }
  CONVKIT_DEVICE int blocks() const { return static_cast<int>(last_.by_block.divisor); }

  // For each block of the last pass, the one that holds its negative frequencies.
  CONVKIT_DEVICE int* mirrors() const {
    return reinterpret_cast<int*>(values() + count * pitch + roots_);
  }

  // A barrier follows.
  CONVKIT_DEVICE void fill_tables() const {
#pragma unroll 1
    for (int index = thread_index(); index < roots_; index += workgroup_size()) {
      // The passes before this root's have each given its block one digit, the last the lowest. Its
      // frequency has them the other way round.
      int block = index;
      int parts = 1;
      int passes = 0;
      static_for<Radices::kMost>([&](int i) CONVKIT_FLATTENED {
        if (passes < i || i >= outer_ || block < parts) return;
        block -= parts;
        parts *= radix_of(passes_[i]);
        ++passes;
      });
      const int own_block = block;
      int frequency = 0;
      int radix = kLastRadix;
      static_for<Radices::kMost>([&](int back) CONVKIT_FLATTENED {
        const int i = Radices::kMost - 1 - back;
        if (i == passes && i < outer_) radix = radix_of(passes_[i]);
        if (i < passes)
          frequency =
              frequency * radix_of(passes_[i]) + passes_[i].by_radix.take_small_digit(block);
      });
      values()[count * pitch + index] =
          turn(static_cast<float>(frequency) / static_cast<float>(parts * radix));
      if (passes == outer_) mirrors()[own_block] = block_of(parts - frequency);
    }
  }

  // The passes from number `first` to the last but one, of the first `lines`, or their inverses.
  // These start and end with a barrier.
  template <bool kSplits, class Choices = OuterRadices>
  CONVKIT_DEVICE void outer_passes(int lines, int first = 0) const {
    __syncthreads();
#pragma unroll 1
    for (int i = first; i < outer_; ++i) {
      const int index = kSplits ? i : outer_ - 1 - i + first;
      const Pass pass = index == 0 ? passes_[0] : index == 1 ? passes_[1] : passes_[2];
      with_constant(Choices{}, radix_of(pass), [&](auto radix) CONVKIT_FLATTENED {
        outer_pass<kSplits, decltype(radix)::value>(pass, lines);
      });
      __syncthreads();
    }
  }

  // Values of a line that the first pass takes together: at `first`, and then `apart`.
  struct Teeth {
    int line;
    int first;
    int apart;
  };

  // The first pass, on what load(teeth, values) gives.
  template <class Choices, class Load>
  CONVKIT_DEVICE void split_from(int lines, const Load& load) const {
    with_constant(Choices{}, radix_of(passes_[0]), [&](auto radix) CONVKIT_FLATTENED {
      constexpr int kRadix = decltype(radix)::value;
      // So that a small radix too has many loads in flight.
      constexpr int kAtOnce = clamped(kLastRadix / kRadix, 1, 4);
      const int all = lines * static_cast<int>(passes_[0].by_part.divisor);
#pragma unroll 1
      for (int first = thread_index(); first < all; first += kAtOnce * workgroup_size()) {
        Value z[kAtOnce][kRadix] = {};
        const auto for_each = [&](const auto& visit) CONVKIT_FLATTENED {
          static_for<kAtOnce>([&](int i) CONVKIT_FLATTENED {
            const int index = first + i * workgroup_size();
            if (i == 0 || index < all) visit(teeth_of(index), z[i]);
          });
        };
        for_each(load);
        for_each([&](const Teeth& teeth, Value(&own)[kRadix]) CONVKIT_FLATTENED {
          ComplexFft<kRadix>::forward(own);
          static_for<kRadix>([&](auto slot)
                                 CONVKIT_FLATTENED { bin_of<kRadix>(teeth, slot) = own[slot]; });
        });
      }
    });
  }

  // Its inverse, into store(teeth, values).
  template <class Choices, class Store>
  CONVKIT_DEVICE void merge_into(int lines, const Store& store) const {
    with_constant(Choices{}, radix_of(passes_[0]), [&](auto radix) CONVKIT_FLATTENED {
      constexpr int kRadix = decltype(radix)::value;
      const int all = lines * static_cast<int>(passes_[0].by_part.divisor);
#pragma unroll 1
      for (int index = thread_index(); index < all; index += workgroup_size()) {
        const Teeth teeth = teeth_of(index);
        Value z[kRadix];
        static_for<kRadix>([&](auto slot)
                               CONVKIT_FLATTENED { z[slot] = bin_of<kRadix>(teeth, slot); });
        ComplexFft<kRadix>::inverse(z);
        store(teeth, z);
      }
    });
  }

  // Calls visit(line, position) for this thread's in the first `lines`.
  template <class Visit>
  CONVKIT_DEVICE void for_places(int lines, const Visit& visit) const {
#pragma unroll 4
    for (int index = thread_index(); index < lines * length; index += workgroup_size()) {
      int line = index;
      const int position = take_item(line, by_length_);
      visit(line, position);
    }
  }

  // One block of the last pass.
  struct LastBlock {
    int line;
    int index;
    Value* first;
    Bins twiddles;

    CONVKIT_DEVICE void split(Bins& bins) const {
      split_block<kLastRadix>(
          twiddles, [&](int i) CONVKIT_FLATTENED { return first[i]; },
          [&](int i, Value bin) CONVKIT_FLATTENED { bins[i] = bin; });
    }
    CONVKIT_DEVICE void merge(const Bins& bins) const {
      merge_block<kLastRadix>(
          twiddles, [&](int i) CONVKIT_FLATTENED { return bins[i]; },
          [&](int i, Value value) CONVKIT_FLATTENED { first[i] = value; });
    }
  };

  // Calls visit(LastBlock) for this thread's blocks in the first `lines`.
  template <class Visit>
  CONVKIT_DEVICE void for_last_blocks(int lines, const Visit& visit) const {
#pragma unroll 1
    for (int index = thread_index(); index < lines * blocks(); index += workgroup_size()) {
      LastBlock block;
      block.line = index;
      block.index = take_item(block.line, last_.by_block);
      block.first = values() + block.line * pitch + block.index * (kLastRadix + 1);
      fill_powers(values()[last_.first_root + block.index], block.twiddles);
      visit(block);
    }
  }

 private:
  struct Pass {
    Divider by_radix;
    Divider by_part;  // the length of the factors that it leaves
    Divider by_block;
    int first_root;
  };

  CONVKIT_DEVICE static int radix_of(const Pass& pass) {
    return static_cast<int>(pass.by_radix.divisor);
  }

  // Leaves the line in `index`. Neighbouring threads take lines that are neighbours in memory.
  CONVKIT_DEVICE int take_item(int& index, const Divider& by_item) const {
    const int neighbour = index & (neighbours_ - 1);
    index >>= exponent_of(neighbours_);
    const int item = by_item.take_small_digit(index);
    index = index * neighbours_ + neighbour;
    return item;
  }

  CONVKIT_DEVICE Teeth teeth_of(int index) const {
    const int first = take_item(index, passes_[0].by_part);
    return {index, first, static_cast<int>(passes_[0].by_part.divisor)};
  }

  template <int kRadix, class Slot>
  CONVKIT_DEVICE Value& bin_of(const Teeth& teeth, Slot /*slot*/) const {
    constexpr int kPart = ComplexFft<kRadix>::template frequency<Slot::value>();
    return (&at(teeth.line, teeth.first))[kPart * padded(teeth.apart)];
  }

  // Of the last pass. The frequency counts modulo the blocks.
  CONVKIT_DEVICE int block_of(int frequency) const {
    int block = 0;
    static_for<Radices::kMost>([&](int i) CONVKIT_FLATTENED {
      if (i < outer_)
        block = block * radix_of(passes_[i]) + passes_[i].by_radix.take_small_digit(frequency);
    });
    return block;
  }

  template <bool kSplits, int kRadix>
  CONVKIT_DEVICE void outer_pass(const Pass& pass, int lines) const {
    const int step = padded(static_cast<int>(pass.by_part.divisor));
    // The first pass has nothing but ones for twiddles.
    constexpr bool kMayTwist = is_among(OuterRadices{}, kRadix);
    const bool is_twisted = kMayTwist && pass.by_block.divisor > 1;
    const auto butterflies = static_cast<int>(lines * pass.by_block.divisor * pass.by_part.divisor);
#pragma unroll 1
    for (int index = thread_index(); index < butterflies; index += workgroup_size()) {
      int line = index;
      const int offset = pass.by_part.take_small_digit(line);
      const int block = pass.by_block.take_small_digit(line);
      Value* const first = &at(line, offset) + block * kRadix * step;
      Value z[kRadix];
      const auto twiddle = [&]() CONVKIT_FLATTENED {
        if (!is_twisted) return;
        Value powers[kRadix];
        fill_powers(values()[pass.first_root + block], powers);
        static_for<kRadix - 1>([&](int i) CONVKIT_FLATTENED {
          z[i + 1] = kSplits ? z[i + 1] * powers[i + 1] : times_conjugate(z[i + 1], powers[i + 1]);
        });
      };
      const auto place = [&](auto slot, bool by_frequency) CONVKIT_FLATTENED -> Value& {
        constexpr int kPart = ComplexFft<kRadix>::template frequency<decltype(slot)::value>();
        return first[(by_frequency ? kPart : slot) * step];
      };
      static_for<kRadix>([&](auto slot) CONVKIT_FLATTENED { z[slot] = place(slot, !kSplits); });
      if constexpr (kSplits) {
        twiddle();
        ComplexFft<kRadix>::forward(z);
      } else {
        ComplexFft<kRadix>::inverse(z);
        twiddle();
      }
      static_for<kRadix>([&](auto slot) CONVKIT_FLATTENED { place(slot, kSplits) = z[slot]; });
    }
  }

  int neighbours_;
  Divider by_length_;
  int outer_;
  int roots_;
  Pass passes_[Radices::kMost] = {};
  Pass last_{};
};

// Between the bins of a block and pairs of them.
CONVKIT_DEVICE ValuePair bin_pair(const SweepLines::Bins& bins, int pair) {
  return {bins[2 * pair].re, bins[2 * pair].im, bins[2 * pair + 1].re, bins[2 * pair + 1].im};
}
CONVKIT_DEVICE void set_bin_pair(SweepLines::Bins& bins, int pair, const ValuePair& values) {
  bins[2 * pair] = {values.at[0], values.at[1]};
  bins[2 * pair + 1] = {values.at[2], values.at[3]};
}

}  // namespace convkit::gpu
