// Margin copies go run by run: along a row, or in channels_last through the channels of a pixel.
#include "cpu/boundaries/boundaries.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/shared/elements.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

constexpr int kLongestRun = 1024;

// Calls body(its part of `count`) in as many threads as `work` elements or products are worth.
template <class Body>
void share_out(const Pool& pool, int64_t count, double work, const Body& body) {
  constexpr double kLeastForThread = 1 << 14;
  const auto threads = static_cast<int64_t>(clamped(work / kLeastForThread, 1, pool.threads));
  pool.run(threads, [&](int64_t thread) { body(Range::part(count, thread, threads)); });
}

template <class Element>
class MarginRuns {
 public:
  explicit MarginRuns(const MarginCopy& copy) : copy_(copy), dims_(dims_of(copy)) {}

  int64_t count() const {
    int64_t runs = copy_.batch * ceil_div(dims_[0].count, kLongestRun);
    for (int i = 1; i < kDims; ++i) runs *= dims_[i].count;
    return runs;
  }

  void write(Range runs) {
    std::array<int, kDims> digits{};
    int64_t sample = runs.first;
    digits[0] =
        static_cast<int>(take_digit(sample, ceil_div(dims_[0].count, kLongestRun))) * kLongestRun;
    for (int i = 1; i < kDims; ++i)
      digits[i] = static_cast<int>(take_digit(sample, dims_[i].count));
    for (int64_t run = runs.first; run < runs.stop; ++run) {
      const auto* const from =
          static_cast<const Element*>(copy_.source().data) + sample * copy_.source().outer;
      auto* to = static_cast<Element*>(copy_.target().data) + sample * copy_.target().outer;
      for (int i = 0; i < kDims; ++i) to += digits[i] * dims_[i].to;
      const auto length = static_cast<int>(smaller(dims_[0].count - digits[0], kLongestRun));
      copy_.folds ? fold_run(from, digits, length, to) : extend_run(from, digits, length, to);
      int carried = 0;
      for (digits[0] += length; carried < kDims && digits[carried] == dims_[carried].count;) {
        digits[carried++] = 0;
        carried < kDims ? ++digits[carried] : ++sample;
      }
    }
  }

 private:
  static constexpr int kDims = 4;
  using Digits = std::array<int, kDims>;

  struct Dim {
    BoundedAxis axis;
    int64_t count;
    int64_t from;
    int64_t to;
  };

  static std::array<Dim, kDims> dims_of(const MarginCopy& copy) {
    const auto dim = [&](const BoundedAxis& axis, int64_t Strided::* step) {
      return Dim{axis, copy.count(axis), copy.source().*step, copy.target().*step};
    };
    std::array dims{dim(copy.x, &Strided::column), dim(copy.y, &Strided::row),
                    dim(copy.z, &Strided::slice),
                    dim(BoundedAxis(copy.channels), &Strided::channel)};
    if (copy.target().channels_last()) std::rotate(dims.begin(), dims.end() - 1, dims.end());
    return dims;
  }

  void extend_run(const Element* from, const Digits& digits, int length, Element* to) {
    for (int i = 1; i < kDims; ++i) from += dims_[i].axis.sample_at(digits[i]) * dims_[i].from;
    const Dim& along = dims_[0];
    const int64_t lead = int64_t{along.axis.before} - digits[0];
    const bool is_dense = along.from == 1 && along.to == 1;
    const auto begin = static_cast<int>(is_dense ? clamped(lead, 0, length) : length);
    const auto end = static_cast<int>(clamped(lead + along.axis.samples, begin, length));
    const auto for_margins = [&](const auto& visit) {
      for (int i = 0; i < begin; ++i) visit(i);
      for (int i = end; i < length; ++i) visit(i);
    };
    if (std::exchange(listed_run_, digits[0]) != digits[0])
      for_margins([&](int i) { offsets_[i] = along.axis.sample_at(digits[0] + i) * along.from; });
    if (begin < end) std::copy_n(from + (begin - lead), end - begin, to + begin);
    const int64_t step = along.to;
    for_margins([&](int i) { to[i * step] = from[offsets_[i]]; });
  }

  void fold_run(const Element* from, const Digits& digits, int length, Element* to) const {
    Arithmetic<Element> sums[kLongestRun];
    std::fill_n(sums, length, 0);
    add_lines<kDims - 1>(from, digits, length, sums);
    const int64_t step = dims_[0].to;
    for (int i = 0; i < length; ++i) narrow(sums[i], to[i * step]);
  }

  template <int kDim>
  void add_lines(const Element* from, const Digits& digits, int length,
                 Arithmetic<Element>* sums) const {
    const Dim& dim = dims_[kDim];
    const BoundedAxis& axis = dim.axis;
    if constexpr (kDim > 0) {
      for (Places places = axis.places_of(digits[kDim]); places.remain(); places.advance())
        add_lines<kDim - 1>(from + places.place * dim.from, digits, length, sums);
    } else {
      const int begin = clamped(axis.repeated() - digits[0], 0, length);
      const int end = clamped(axis.samples - axis.repeated() - digits[0], begin, length);
      const auto add_places = [&](int i) {
        for (Places places = axis.places_of(digits[0] + i); places.remain(); places.advance())
          sums[i] += widen(from[places.place * dim.from]);
      };
      for (int i = 0; i < begin; ++i) add_places(i);
      const int64_t step = dim.from;
      const Element* const own = from + (axis.before + digits[0]) * step;
      for (int i = begin; i < end; ++i) sums[i] += widen(own[i * step]);
      for (int i = end; i < length; ++i) add_places(i);
    }
  }

  const MarginCopy& copy_;
  std::array<Dim, kDims> dims_;  // the densest in the target first
  // Where the margins of the run that starts at this place lie in the source.
  int listed_run_ = -1;
  std::array<int64_t, kLongestRun> offsets_;
};

template <class Element, bool kTransposed>
void write_results(const Frame& frame, Range own) {
  const auto read = [](const void* data, int64_t offset) {
    return widen(static_cast<const Element*>(data)[offset]);
  };
  for (int64_t index = own.first; index < own.stop; ++index) {
    const Frame::Result result = frame.at(index);
    narrow(frame.sum<kTransposed, Arithmetic<Element>>(result, read),
           static_cast<Element*>(frame.problem.target().data)[frame.offset_of(result)]);
  }
}

}  // namespace
}  // namespace convkit::cpu::CONVKIT_ISA

namespace convkit::cpu {

template <>
void copy_margins<Isa::CONVKIT_ISA>(const MarginCopy& copy, const Pool& pool) {
  with_any_element(copy.dtype, [&](auto element) {
    using Runs = CONVKIT_ISA::MarginRuns<decltype(element)>;
    CONVKIT_ISA::share_out(pool, Runs(copy).count(), copy.elements(),
                           [&](Range own) { Runs(copy).write(own); });
  });
}

template <>
void write_frame<Isa::CONVKIT_ISA>(const Frame& frame, const Pool& pool) {
  with_any_element(frame.problem.dtype, [&](auto element) {
    using Element = decltype(element);
    const auto write = frame.problem.transposed() ? CONVKIT_ISA::write_results<Element, true>
                                                  : CONVKIT_ISA::write_results<Element, false>;
    CONVKIT_ISA::share_out(pool, frame.results(), product(frame.results(), frame.products()),
                           [&](Range own) { write(frame, own); });
  });
}

}  // namespace convkit::cpu
