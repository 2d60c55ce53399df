// Transforms whose length is known only at run time: a few passes of the FFT template over a
// line in memory. As in fft.h, each pass splits every modulus Y^n - c into factors, and all
// butterflies of one block share their twiddles, the powers of one root of c.
#pragma once

#include "spectral/fft.h"

namespace convkit {

// The powers 1 to kCount - 1. Each is the product of two about half as high, which keeps rounding
// error low.
template <int kCount, class Real>
CONVKIT_INLINE void fill_powers(Complex<Real> root, Complex<Real> (&powers)[kCount]) {
  static_for<kCount - 1>([&](int i) CONVKIT_FLATTENED {
    const int power = i + 1;
    powers[power] = power == 1 ? root : powers[power / 2] * powers[power - power / 2];
  });
}

// `twiddles[q]` is the q-th power of the block's root; `load(q)` and `store(q, value)` reach the
// q-th part of the block. Part t of the result is the factor whose c is that root times
// exp(2 pi i t / kRadix).
template <int kRadix, class Real, class Load, class Store>
CONVKIT_INLINE void split_block(const Complex<Real>* twiddles, const Load& load,
                                const Store& store) {
  decltype(load(0)) z[kRadix];
  static_for<kRadix>([&](int part) CONVKIT_FLATTENED {
    z[part] = part == 0 ? load(0) : load(part) * twiddles[part];
  });
  ComplexFft<kRadix>::forward(z);
  static_for<kRadix>([&](auto slot) CONVKIT_FLATTENED {
    constexpr int kPart = ComplexFft<kRadix>::template frequency<decltype(slot)::value>();
    store(kPart, z[slot]);
  });
}

// Undoes split_block(), but for a factor of kRadix.
template <int kRadix, class Real, class Load, class Store>
CONVKIT_INLINE void merge_block(const Complex<Real>* twiddles, const Load& load,
                                const Store& store) {
  decltype(load(0)) z[kRadix];
  static_for<kRadix>([&](auto slot) CONVKIT_FLATTENED {
    constexpr int kPart = ComplexFft<kRadix>::template frequency<decltype(slot)::value>();
    z[slot] = load(kPart);
  });
  ComplexFft<kRadix>::inverse(z);
  static_for<kRadix>([&](int part) CONVKIT_FLATTENED {
    store(part, part == 0 ? z[0] : times_conjugate(z[part], twiddles[part]));
  });
}

// The twist of a packed real line, in turns: c = i.
constexpr double kRealTwist = 0.25;

// The radices of a line's passes, outermost first.
struct Radices {
  static constexpr int kMost = 3;
  int count = 0;
  int radix[kMost] = {};
};

// Cuts `length` into the fewest radices among kChoices, and of those into the most even ones.
// The count is negative if there is no way.
template <int... kChoices>
Radices factorize(std::integer_sequence<int, kChoices...> choices, int length, int passes) {
  if (length == 1) return {};
  Radices best{-1};
  int best_sum = 0;
  for (const int radix : {kChoices...}) {
    if (passes == 0 || length % radix != 0) continue;
    Radices rest = factorize(choices, length / radix, passes - 1);
    if (rest.count < 0) continue;
    rest.radix[rest.count++] = radix;
    int sum = 0;
    for (const int each : rest.radix) sum += each;
    if (best.count < 0 || rest.count < best.count || (rest.count == best.count && sum < best_sum)) {
      best = rest;
      best_sum = sum;
    }
  }
  return best;
}

}  // namespace convkit
