// Integer helpers and compile-time loops, for host and device code alike.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#if defined(__CUDACC__) || defined(__HIP__)
#define CONVKIT_INLINE __attribute__((host)) __attribute__((device)) CONVKIT_FLATTENED inline
#else
#define CONVKIT_INLINE CONVKIT_FLATTENED inline
#endif

// Transforms stay in registers only if every step is inlined. Sanitizer builds compile many
// times faster without that.
#if defined(__SANITIZE_ADDRESS__) || defined(CONVKIT_NO_FORCED_INLINE)
#define CONVKIT_FLATTENED
#else
#define CONVKIT_FLATTENED __attribute__((always_inline))
#endif

namespace convkit {

template <class T>
CONVKIT_INLINE constexpr T smaller(T a, std::common_type_t<T> b) {
  return b < a ? b : a;
}

template <class T>
CONVKIT_INLINE constexpr T larger(T a, std::common_type_t<T> b) {
  return a < b ? b : a;
}

template <class T>
CONVKIT_INLINE constexpr T clamped(T value, std::common_type_t<T> low, std::common_type_t<T> high) {
  return larger(smaller(value, high), low);
}

// Whether 0 <= index < count, in one comparison.
CONVKIT_INLINE bool is_within(int index, int count) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(count);
}

// For value >= 0 and divisor > 0.
template <class T>
CONVKIT_INLINE constexpr T ceil_div(T value, std::common_type_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
CONVKIT_INLINE constexpr T round_up(T value, std::common_type_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <class T>
CONVKIT_INLINE constexpr T common_divisor(T a, T b) {
  while (b != 0) {
    const T rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

// Removes and returns the lowest digit of `index` in base `radix`. A 64-bit division costs a GPU
// several times a 32-bit one, and real indices nearly always fit the latter.
CONVKIT_INLINE int64_t take_digit(int64_t& index, int64_t radix) {
  if (radix == 1) return 0;
  const bool narrow = ((index | radix) >> 32) == 0;
  const int64_t rest =
      narrow ? static_cast<uint32_t>(index) / static_cast<uint32_t>(radix) : index / radix;
  const int64_t digit = index - rest * radix;
  index = rest;
  return digit;
}

CONVKIT_INLINE int take_digit(int& index, int radix) {
  if (radix == 1) return 0;
  const auto rest = static_cast<int>(static_cast<uint32_t>(index) / static_cast<uint32_t>(radix));
  const int digit = index - rest * radix;
  index = rest;
  return digit;
}

// How many of 0, step, 2 * step, ... lie below `limit`.
template <class T>
CONVKIT_INLINE T multiples_below(T limit, std::common_type_t<T> step) {
  if (limit <= 0) return 0;
  T count = limit - 1;
  take_digit(count, step);
  return count + 1;
}

// The size of the pieces when `total` is cut into as few equal pieces of at most `most` as can be.
CONVKIT_INLINE constexpr int64_t even_piece(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

// For estimates, whose factors could overflow any integer.
template <class... Factors>
constexpr double product(Factors... factors) {
  return (static_cast<double>(factors) * ...);
}

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
  CONVKIT_INLINE constexpr operator int() const { return kValue; }
};

template <class Body, int... kIndices>
CONVKIT_INLINE void for_constants(std::integer_sequence<int, kIndices...> /*indices*/,
                                  const Body& body) {
  (body(Constant<kIndices>{}), ...);
}

// Calls body(Constant<0>) ... body(Constant<kCount - 1>).
template <int kCount, class Body>
CONVKIT_INLINE void static_for(const Body& body) {
  for_constants(std::make_integer_sequence<int, kCount>{}, body);
}

template <class Body, int... kValues>
void apply_values(std::integer_sequence<int, kValues...> /*values*/, const Body& body) {
  body(kValues...);
}

template <int... kValues>
constexpr bool is_among(std::integer_sequence<int, kValues...> /*values*/, int64_t value) {
  return ((value == kValues) || ...);
}

[[noreturn]] inline void throw_not_compiled(int value) {
  throw std::logic_error("torch_convkit: no kernel was compiled for the constant " +
                         std::to_string(value));
}

// Calls body(Constant<value>). A value that is not among kChoices is an error. Device code cannot
// raise it, so a launcher checks what it passes on; the emulator runs that code with the check.
template <class Body, int... kChoices>
CONVKIT_INLINE void with_constant(std::integer_sequence<int, kChoices...> /*choices*/, int value,
                                  const Body& body) {
  [[maybe_unused]] const bool is_compiled =
      ((value == kChoices && (body(Constant<kChoices>{}), true)) || ...);
#if !defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__)
  if (!is_compiled) throw_not_compiled(value);
#endif
}

constexpr int kWordBits = 32;

// None or all of them, if `count` is out of range.
CONVKIT_INLINE uint32_t bits_below(int count) {
  return count >= kWordBits ? ~0U : (1U << larger(count, 0)) - 1;
}

}  // namespace convkit
