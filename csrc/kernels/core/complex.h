// Complex numbers over scalars or SIMD vectors, and compile-time roots of unity.
#pragma once

#include "core/basics.h"

namespace convkit {

template <class T>
struct alignas(sizeof(T) <= sizeof(double) ? 2 * sizeof(T) : alignof(T)) Complex {
  T re;
  T im;
};

template <class T>
CONVKIT_INLINE Complex<T> operator+(const Complex<T>& a, const Complex<T>& b) {
  return {a.re + b.re, a.im + b.im};
}

template <class T>
CONVKIT_INLINE Complex<T> operator-(const Complex<T>& a, const Complex<T>& b) {
  return {a.re - b.re, a.im - b.im};
}

template <class T, class U>
CONVKIT_INLINE Complex<T> operator*(const Complex<T>& a, const Complex<U>& b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class T, class Scalar>
CONVKIT_INLINE Complex<T> scaled(const Complex<T>& a, Scalar factor) {
  return {a.re * factor, a.im * factor};
}

template <class T>
CONVKIT_INLINE Complex<T> times_i(const Complex<T>& a) {
  return {-a.im, a.re};
}

template <class T, class U>
CONVKIT_INLINE Complex<T> times_conjugate(const Complex<T>& a, const Complex<U>& b) {
  return {a.re * b.re + a.im * b.im, a.im * b.re - a.re * b.im};
}

// sum += a * conj(b), in the order that makes four fused multiply-adds.
template <class T, class U>
CONVKIT_INLINE void add_times_conjugate(Complex<T>& sum, const Complex<T>& a, const Complex<U>& b) {
  sum.re = sum.re + a.re * b.re + a.im * b.im;
  sum.im = sum.im + a.im * b.re - a.re * b.im;
}

// float for float and for a vector of floats.
template <class T, class = void>
struct LaneType {
  using Type = T;
};
template <class T>
struct LaneType<T, std::void_t<decltype(std::declval<T>()[0])>> {
  using Type = std::decay_t<decltype(std::declval<T>()[0])>;
};
template <class T>
using Lane = typename LaneType<T>::Type;

constexpr double kPi = 3.14159265358979323846;

// exp(2 pi i * numerator / denominator), for numerator >= 0.
CONVKIT_INLINE constexpr Complex<double> unit_root(int64_t numerator, int64_t denominator) {
  const int64_t quarters = (8 * numerator + denominator) / (2 * denominator);
  const double angle = kPi / 2 * static_cast<double>(4 * numerator - quarters * denominator) /
                       static_cast<double>(denominator);
  // Within an eighth of a turn, the series is exact to rounding from this power on.
  constexpr int kHighestPower = 20;
  double cosine = 1;
  double sine = 1;
  for (int power = kHighestPower; power > 0; power -= 2) {
    cosine = 1 - cosine * angle * angle / (power * (power - 1));
    sine = 1 - sine * angle * angle / (power * (power + 1));
  }
  Complex<double> root{cosine, sine * angle};
  for (int64_t turn = 0; turn < quarters % 4; ++turn) root = {-root.im, root.re};
  return root;
}

// z * exp(2 pi i * kNumerator / kDenominator) / kDivisor. Quarter turns cost nothing, and beside
// any other turn, neither does the divisor.
template <int kNumerator, int kDenominator, int kDivisor = 1, class T>
CONVKIT_INLINE Complex<T> rotated(const Complex<T>& z) {
  constexpr int kTurn = (kNumerator % kDenominator + kDenominator) % kDenominator;
  if constexpr (kDivisor > 1 && 4 * kTurn % kDenominator == 0) {
    return scaled(rotated<kTurn, kDenominator>(z), Lane<T>{1} / kDivisor);
  } else if constexpr (kTurn == 0) {
    return z;
  } else if constexpr (4 * kTurn == kDenominator) {
    return times_i(z);
  } else if constexpr (2 * kTurn == kDenominator) {
    return {-z.re, -z.im};
  } else if constexpr (4 * kTurn == 3 * kDenominator) {
    return {z.im, -z.re};
  } else {
    constexpr auto kCosine = static_cast<Lane<T>>(unit_root(kTurn, kDenominator).re / kDivisor);
    constexpr auto kSine = static_cast<Lane<T>>(unit_root(kTurn, kDenominator).im / kDivisor);
    return z * Complex<Lane<T>>{kCosine, kSine};
  }
}

}  // namespace convkit
