// The FFT template of every back end: a whole transform, unrolled, on values in registers.
//
// Read z[0 .. n) as a polynomial modulo Y^n - c, where c lies on the unit circle. The transform
// evaluates it at the n roots of c, so that products of polynomials become products of values.
// c = 1 is the ordinary DFT. c = i transforms a real line x[0 .. 2n), packed as
// z[j] = x[j] + i x[j + n]: its n values are the odd frequencies of the half spectrum, with no
// untangling pass and no special case for the zero and Nyquist bins. Convolution then wraps
// around with a change of sign, which is harmless, as wrapped terms are zero or thrown away.
//
// A step of radix r splits the modulus into r factors Y^(n/r) - root. Values stay in place, in an
// order that only frequency() tells; products do not need to know it.
#pragma once

#include "core/complex.h"

namespace convkit {

// The DFT of an odd prime count of values. Sums and differences of mirrored terms halve the work.
template <int kSign, int kRadix, class T>
CONVKIT_INLINE void odd_butterfly(Complex<T> (&z)[kRadix]) {
  constexpr int kPairs = kRadix / 2;
  const Complex<T> first = z[0];
  Complex<T> sums[kPairs];
  Complex<T> differences[kPairs];
  static_for<kPairs>([&](auto pair) CONVKIT_FLATTENED {
    sums[pair] = z[pair + 1] + z[kRadix - 1 - pair];
    differences[pair] = z[pair + 1] - z[kRadix - 1 - pair];
    z[0] = z[0] + sums[pair];
  });
  static_for<kPairs>([&](auto output) CONVKIT_FLATTENED {
    constexpr int kFrequency = decltype(output)::value + 1;
    // One sine is factored out of the odd part, and returns in the closing multiply-adds.
    constexpr double kLeadingSine = unit_root(kFrequency, kRadix).im;
    Complex<T> even = first;
    Complex<T> odd = differences[0];
    static_for<kPairs>([&](auto pair) CONVKIT_FLATTENED {
      constexpr int kTerm = decltype(pair)::value + 1;
      constexpr Complex<double> kRoot = unit_root(int64_t{kFrequency} * kTerm, kRadix);
      constexpr auto kCosine = static_cast<Lane<T>>(kRoot.re);
      constexpr auto kSineRatio = static_cast<Lane<T>>(kRoot.im / kLeadingSine);
      even = even + scaled(sums[pair], kCosine);
      if (kTerm > 1) odd = odd + scaled(differences[pair], kSineRatio);
    });
    odd = scaled(times_i(odd), static_cast<Lane<T>>(kSign * kLeadingSine));
    z[kFrequency] = even + odd;
    z[kRadix - kFrequency] = even - odd;
  });
}

// (a, b) becomes (a + w b, a - w b) for w = exp(2 pi i * kNumerator / kDenominator). With the
// larger part of w factored out, that takes six multiply-adds instead of eight operations.
template <int kNumerator, int kDenominator, class T>
CONVKIT_INLINE void twisted_butterfly(Complex<T>& a, Complex<T>& b) {
  constexpr Complex<double> kRoot = unit_root(kNumerator, kDenominator);
  constexpr auto kCosine = static_cast<Lane<T>>(kRoot.re);
  constexpr auto kSine = static_cast<Lane<T>>(kRoot.im);
  Complex<T> turned;
  if constexpr (4 * kNumerator % kDenominator == 0) {
    turned = rotated<kNumerator, kDenominator>(b);
  } else if constexpr (kCosine * kCosine >= kSine * kSine) {
    constexpr auto kTangent = static_cast<Lane<T>>(kRoot.im / kRoot.re);
    turned = scaled(b + scaled(times_i(b), kTangent), kCosine);
  } else {
    constexpr auto kCotangent = static_cast<Lane<T>>(kRoot.re / kRoot.im);
    turned = scaled(times_i(b) + scaled(b, kCotangent), kSine);
  }
  b = a - turned;
  a = a + turned;
}

// The transform modulo Y^kSize - exp(2 pi i * kTwist / kTurn). kSize has no prime factor above 7
// and divides kTurn; the roots of the modulus are whole multiples of 1 / kTurn.
template <int kSize, int kTwist, int kTurn>
struct TwistedFft {
  // Odd radices go first, where the twist is a quarter turn that has a quarter turn for a root.
  static constexpr int kRadix = kSize % 7 == 0 ? 7 : kSize % 5 == 0 ? 5 : kSize % 3 == 0 ? 3 : 2;
  static constexpr int kPart = kSize / kRadix;

  CONVKIT_INLINE static constexpr int cheapest_root() {
    for (int branch = 0; kRadix > 2 && branch < kRadix; ++branch) {
      const int root = (kTwist + branch * kTurn) / kRadix;
      if (4 * root % kTurn == 0) return root;
    }
    return kTwist / kRadix;
  }
  static constexpr int kRoot = cheapest_root();

  template <int kIndex>
  using Factor = TwistedFft<kPart, (kRoot + kIndex * (kTurn / kRadix)) % kTurn, kTurn>;

  // z[kSlot] ends up as the value at exp(2 pi i * frequency / kTurn).
  template <int kSlot>
  CONVKIT_INLINE static constexpr int frequency() {
    if constexpr (kSize == 1) {
      return kTwist;
    } else {
      return Factor<kSlot / kPart>::template frequency<kSlot % kPart>();
    }
  }

  template <class T>
  CONVKIT_INLINE static void forward(Complex<T>* z) {
    if constexpr (kSize > 1) {
      static_for<kPart>([&](int j) CONVKIT_FLATTENED { split(z + j); });
      static_for<kRadix>([&](auto part) CONVKIT_FLATTENED {
        Factor<decltype(part)::value>::forward(z + part * kPart);
      });
    }
  }

  // Undoes forward(), but for a factor of kSize / kDivisor.
  template <int kDivisor = 1, class T>
  CONVKIT_INLINE static void inverse(Complex<T>* z) {
    if constexpr (kRadix == 2) {
      invert_by_plain_transform<kDivisor>(z);
    } else {
      static_for<kRadix>([&](auto part) CONVKIT_FLATTENED {
        Factor<decltype(part)::value>::template inverse<kDivisor>(z + part * kPart);
      });
      static_for<kPart>([&](int j) CONVKIT_FLATTENED { merge(z + j); });
    }
  }

 private:
  template <class T>
  CONVKIT_INLINE static void split(Complex<T>* z) {
    if constexpr (kRadix == 2) {
      twisted_butterfly<kRoot, kTurn>(z[0], z[kPart]);
    } else {
      Complex<T> terms[kRadix];
      static_for<kRadix>([&](auto term) CONVKIT_FLATTENED {
        terms[term] = rotated<decltype(term)::value * kRoot, kTurn>(z[term * kPart]);
      });
      odd_butterfly<1>(terms);
      static_for<kRadix>([&](int term) CONVKIT_FLATTENED { z[term * kPart] = terms[term]; });
    }
  }

  // Undoes a split() of odd radix.
  template <class T>
  CONVKIT_INLINE static void merge(Complex<T>* z) {
    Complex<T> terms[kRadix];
    static_for<kRadix>([&](int term) CONVKIT_FLATTENED { terms[term] = z[term * kPart]; });
    odd_butterfly<-1>(terms);
    static_for<kRadix>([&](auto term) CONVKIT_FLATTENED {
      z[term * kPart] = rotated<-decltype(term)::value * kRoot, kTurn>(terms[term]);
    });
  }

  // Undoing radix-2 steps one by one would rotate after each sum, where nothing fuses. So this
  // takes the ordinary DFT of the values in order of frequency, reads it backwards, and removes the
  // twist.
  template <int kDivisor, class T>
  CONVKIT_INLINE static void invert_by_plain_transform(Complex<T>* z) {
    using Plain = TwistedFft<kSize, 0, kSize>;
    Complex<T> values[kSize];
    static_for<kSize>([&](auto slot) CONVKIT_FLATTENED {
      constexpr int kRank = frequency<decltype(slot)::value>() / (kTurn / kSize);
      values[kRank] = z[slot];
    });
    Plain::forward(values);
    static_for<kSize>([&](auto slot) CONVKIT_FLATTENED {
      constexpr int kPower = (kSize - Plain::template frequency<decltype(slot)::value>()) % kSize;
      constexpr int kAngle = kPower * (kTwist / kSize);
      z[kPower] = rotated<-kAngle, kTurn, kDivisor>(values[slot]);
    });
  }
};

// The ordinary DFT of kSize complex values.
template <int kSize>
using ComplexFft = TwistedFft<kSize, 0, kSize>;

// The half spectrum of 2 * kSize real values, packed as above.
template <int kSize>
using RealFft = TwistedFft<kSize, kSize, 4 * kSize>;

}  // namespace convkit
