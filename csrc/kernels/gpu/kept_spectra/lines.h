// A tile of lines in shared memory, which the whole workgroup transforms pass by pass
// (spectral/line_fft.h).
#pragma once

#include "gpu/device/lanes.h"
#include "gpu/device/short_moves.h"
#include "gpu/kept_spectra/plan.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {

class SweepLines {
 public:
  using Value = Complex<float>;
  using Bins = Value[kLastRadix];

  int length;
  int count;
  int pitch;
  bool is_real;

  SweepLines(const SweepTile& tile, bool packs_reals)
      : length(tile.length),
        count(tile.lines),
        pitch(tile.pitch()),
        is_real(packs_reals),
        outer_(tile.outer.count),
        roots_(tile.roots()) {
    int blocks = 1;
    int first_root = count * pitch;
    for (int i = 0; i <= outer_; ++i) {
      const int radix = i < outer_ ? tile.outer.radix[i] : kLastRadix;
      if (i < outer_ && !is_among(OuterRadices{}, radix)) throw_not_compiled(radix);
      Pass& pass = i < outer_ ? passes_[i] : last_;
      pass = {Divider(radix), Divider(length / blocks / radix), Divider(blocks), first_root};
      first_root += blocks;
      blocks *= radix;
    }
  }

  CONVKIT_DEVICE static int padded(int position) {
    return position + static_cast<int>(static_cast<unsigned>(position) / kLastRadix);
  }
  CONVKIT_DEVICE static Value* values() { return reinterpret_cast<Value*>(shared_memory()); }
  CONVKIT_DEVICE Value& at(int line, int position) const {
    return values()[line * pitch + padded(position)];
  }
  CONVKIT_DEVICE int blocks() const { return static_cast<int>(last_.by_block.divisor); }

  // A barrier follows.
  CONVKIT_DEVICE void fill_roots() const {
#pragma unroll 1
    for (int index = thread_index(); index < roots_; index += kSweepThreads) {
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
      int frequency = 0;
      int radix = kLastRadix;
      static_for<Radices::kMost>([&](int back) CONVKIT_FLATTENED {
        const int i = Radices::kMost - 1 - back;
        if (i == passes && i < outer_) radix = radix_of(passes_[i]);
        if (i < passes)
          frequency =
              frequency * radix_of(passes_[i]) + passes_[i].by_radix.take_small_digit(block);
      });
      const float twist = is_real ? static_cast<float>(kRealTwist) : 0;
      values()[count * pitch + index] =
          turn((static_cast<float>(frequency) + twist) / static_cast<float>(parts * radix));
    }
  }

  // These start and end with a barrier.
  template <bool kSplits>
  CONVKIT_DEVICE void outer_passes() const {
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < outer_; ++i) {
      const int index = kSplits ? i : outer_ - 1 - i;
      const Pass pass = index == 0 ? passes_[0] : index == 1 ? passes_[1] : passes_[2];
      with_constant(OuterRadices{}, radix_of(pass), [&](auto radix) CONVKIT_FLATTENED {
        outer_pass<kSplits, decltype(radix)::value>(pass);
      });
      __syncthreads();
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
    for (int index = thread_index(); index < lines * blocks(); index += kSweepThreads) {
      LastBlock block;
      block.line = index;
      block.index = last_.by_block.take_small_digit(block.line);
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

  template <bool kSplits, int kRadix>
  CONVKIT_DEVICE void outer_pass(const Pass& pass) const {
    const int step = padded(static_cast<int>(pass.by_part.divisor));
    // The first pass over a complex line has nothing but ones for twiddles.
    const bool is_twisted = is_real || pass.by_block.divisor > 1;
    const auto butterflies = static_cast<int>(count * pass.by_block.divisor * pass.by_part.divisor);
#pragma unroll 1
    for (int index = thread_index(); index < butterflies; index += kSweepThreads) {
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

  int outer_;
  int roots_;
  Pass passes_[Radices::kMost] = {};
  Pass last_{};
};

}  // namespace convkit::gpu
