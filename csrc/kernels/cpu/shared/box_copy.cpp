// Box copies (core/box_copy.h), row by row.
#include "cpu/shared/box_copy.h"

#include <cstring>

#include "core/running_sum.h"
#include "cpu/shared/elements.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// The elements [own.first, own.stop), counted row after row. Calls move(place, count) for each run.
template <class Move>
void for_each_run(const BoxCopy& copy, Range own, const Move& move) {
  const BoxCopy::Dim& along = copy.dims[0];
  const BoxCopy::Dim& across = copy.dims[1];
  int64_t row = own.first / along.count;
  int64_t skipped = own.first % along.count;
  BoxCopy::Place start{};
  int64_t rows_in_line = 0;
  for (int64_t rest = own.stop - own.first; rest > 0; ++row, --rows_in_line, skipped = 0) {
    if (rows_in_line == 0) {
      int64_t digits = row;
      start = copy.take_row(digits);
      rows_in_line = across.count - row % across.count;
    } else {
      start = BoxCopy::moved(start, across, 1);
    }
    const int64_t count = smaller(rest, along.count - skipped);
    move(BoxCopy::moved(start, along, skipped), count);
    rest -= count;
  }
}

// Calls write(offset, element) for each, with a zero for one that is not read.
template <class From, class Write>
void for_each_element(const BoxCopy& copy, Range own, const Write& write) {
  const auto* const from = static_cast<const From*>(copy.from);
  const BoxCopy::Dim along = copy.dims[0];
  for_each_run(copy, own, [&](BoxCopy::Place place, int64_t count) {
    for (; count > 0; --count, place = BoxCopy::moved(place, along, 1))
      write(place.to, copy.is_read(place) ? from[place.from] : From{});
  });
}

template <class From>
void copy_part(const BoxCopy& copy, Range own) {
  using Real = Arithmetic<From>;
  if (copy.carries != nullptr) {
    for_each_element<From>(copy, own, [&](int64_t offset, From element) {
      add_part(static_cast<Real*>(copy.to)[offset], static_cast<Real*>(copy.carries) + offset,
               widen(element), copy.is_first_part);
    });
  } else if (!copy.moves_bits()) {
    with_element<Real>(copy.to_type, [&](auto to) {
      for_each_element<From>(copy, own, [&](int64_t offset, From element) {
        narrow(widen(element), static_cast<decltype(to)*>(copy.to)[offset]);
      });
    });
  } else if (copy.has_dense_rows()) {
    for_each_run(copy, own, [&](const BoxCopy::Place& place, int64_t count) {
      From* const to = static_cast<From*>(copy.to) + place.to;
      if (copy.is_read(place)) {
        std::memcpy(to, static_cast<const From*>(copy.from) + place.from, count * sizeof(From));
      } else {
        std::fill_n(to, count, From{});
      }
    });
  } else {
    From* const to = static_cast<From*>(copy.to);
    for_each_element<From>(copy, own, [to](int64_t offset, From element) { to[offset] = element; });
  }
}

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void copy_box<Isa::CONVKIT_ISA>(const BoxCopy& copy, const Pool& pool) {
  // Copying fewer takes less time than waking another thread.
  constexpr int64_t kFewestForThread = 1 << 14;
  const int64_t elements = copy.rows() * copy.dims[0].count;
  const int64_t threads = clamped(elements / kFewestForThread, 1, pool.threads);
  pool.run(threads, [&](int64_t thread) {
    with_any_element(copy.from_type, [&](auto from) {
      CONVKIT_ISA::copy_part<decltype(from)>(copy, Range::part(elements, thread, threads));
    });
  });
}

}  // namespace convkit::cpu
