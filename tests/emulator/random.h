// Random numbers that depend on a name alone, whatever the standard library.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <string>

namespace convkit::emulator {

// Both ends are included.
struct Interval {
  int64_t low;
  int64_t high;

  bool holds(int64_t value) const { return value >= low && value <= high; }
};

class Random {
 public:
  explicit Random(const std::string& name) {
    std::seed_seq seed(name.begin(), name.end());
    engine_.seed(seed);
  }

  int64_t in(Interval interval) {
    return interval.low + static_cast<int64_t>(engine_() % (interval.high - interval.low + 1));
  }
  bool once_in(int64_t times) { return in({1, times}) == 1; }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[in({0, static_cast<int64_t>(choices.size()) - 1})];
  }

  // From 0 to 1.
  double fraction() { return std::ldexp(engine_(), -static_cast<int>(engine_.word_size)); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace convkit::emulator
