// How work is dealt to the threads of a pool.
#pragma once

#include <functional>

#include "core/split.h"
#include "plan/algorithm.h"

namespace convkit::cpu {

using Task = std::function<void(int64_t index)>;

struct Pool {
  int threads;
  void (*run)(int64_t tasks, const Task& task);
};

// Part `part` of `parts` nearly equal parts of [0, total).
struct Range {
  int64_t first;
  int64_t stop;

  static Range part(int64_t total, int64_t part, int64_t parts) {
    const auto edge = [&](int64_t i) { return total / parts * i + total % parts * i / parts; };
    return {edge(part), edge(part + 1)};
  }
};

// Calls body(thread, its part of [0, m), its part of [0, n)) in each thread. Columns run fastest.
template <class Body>
void run_split(const Pool& pool, Split split, int64_t m, int64_t n, const Body& body) {
  pool.run(split.count(), [&](int64_t thread) {
    body(thread, Range::part(m, thread / split.columns, split.rows),
         Range::part(n, thread % split.columns, split.columns));
  });
}

using convkit::choices_of;

// "splits" threads share each filter.
inline Choices choices_of(Split threads) {
  return {{"threads", threads.count()}, {"splits", threads.columns}};
}

}  // namespace convkit::cpu
