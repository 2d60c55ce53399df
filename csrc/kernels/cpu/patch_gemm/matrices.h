// Moves parts of the rows of one group's three matrices between the tensors and a block.
#pragma once

#include <algorithm>

#include "cpu/patch_gemm/algorithm.h"
#include "cpu/shared/element_lanes.h"

namespace convkit::cpu::CONVKIT_ISA {

// Neighbours along the last of three nested axes.
struct Run {
  int64_t at;  // from the start of the range
  int64_t outer;
  int64_t row;
  int64_t column;
  int64_t count;
};

// Cuts a range of an [outer][rows][columns] array into runs.
class Runs {
 public:
  Runs(Range range, int64_t rows, int64_t columns)
      : first_{0, range.first / columns / rows, range.first / columns % rows, range.first % columns,
               0},
        count_(range.stop - range.first),
        rows_(rows),
        columns_(columns) {}

  template <class Body>
  CONVKIT_INLINE void for_each(const Body& body) const {
    for (Run run = first_; run.at < count_; run.at += run.count, run.column = 0) {
      run.count = smaller(columns_ - run.column, count_ - run.at);
      body(run);
      if (++run.row == rows_) {
        run.row = 0;
        ++run.outer;
      }
    }
  }

 private:
  Run first_;
  int64_t count_;
  int64_t rows_;
  int64_t columns_;
};

template <class Element>
class Matrices {
 public:
  using Real = Arithmetic<Element>;

  Matrices(const Problem& problem, int64_t group)
      : problem_(problem), y_(problem.geometry.y), x_(problem.geometry.x), group_(group) {}

  Runs pixel_runs(Range pixels) const { return {pixels, y_.output, x_.output}; }
  Runs term_runs(Range terms) const { return {terms, y_.kernel, x_.kernel}; }

  Element* input_plane(int64_t sample, int64_t channel) const {
    const Strided& input = problem_.input;
    return static_cast<Element*>(input.data) + sample * input.outer +
           (group_ * problem_.geometry.inputs + channel) * input.channel;
  }

  Element* output_at(int64_t channel, const Run& pixel) const {
    const Strided& output = problem_.output;
    return static_cast<Element*>(output.data) + pixel.outer * output.outer +
           (group_ * problem_.geometry.outputs + channel) * output.channel +
           pixel.row * output.row + pixel.column * output.column;
  }

  Element* filter(int64_t index) const {
    return static_cast<Element*>(problem_.weight.data) +
           (group_ * problem_.geometry.outputs + index) * problem_.weight.outer;
  }

  // Of a channel of the result.
  Real bias(int64_t channel) const {
    const auto* const values = static_cast<const Element*>(problem_.bias);
    return values == nullptr ? 0 : widen(values[group_ * problem_.targets() + channel]);
  }

  // Calls body(index of the filter, run, its first element).
  template <class Body>
  void for_each_weight_run(Range filters, Range terms, const Body& body) const {
    const Strided& weight = problem_.weight;
    const Runs runs = has_even_terms(problem_) ? Runs(terms, 1, terms.stop) : term_runs(terms);
    for (int64_t filter = filters.first; filter < filters.stop; ++filter) {
      Element* const taps = this->filter(filter);
      runs.for_each([&](const Run& run) CONVKIT_FLATTENED {
        body(filter - filters.first, run,
             taps + run.outer * weight.channel + run.row * weight.row + run.column * weight.column);
      });
    }
  }

  void read_weight(Range filters, Range terms, Real* block, int64_t pitch) const {
    const int64_t step = problem_.weight.column;
    for_each_weight_run(filters, terms, [&](int64_t row, const Run& run, const Element* taps) {
      read_run(taps, step, run.count, block + row * pitch + run.at);
    });
  }

  void read_output(Range channels, Range pixels, Real* block, int64_t pitch) const {
    const Runs runs = pixel_runs(pixels);
    for (int64_t channel = channels.first; channel < channels.stop; ++channel, block += pitch) {
      runs.for_each([&](const Run& run) {
        read_run(output_at(channel, run), problem_.output.column, run.count, block + run.at);
      });
    }
  }

  __attribute__((noinline)) void read_patches(Range pixels, Range terms, Real* block,
                                              int64_t pitch) const {
    const Strided input = problem_.input;
    const Runs taps = term_runs(terms);
    pixel_runs(pixels).for_each([&](const Run& line) {
      const Element* const sample = input_plane(line.outer, 0);
      const int64_t top = line.row * y_.stride - y_.padding;
      taps.for_each([&](const Run& run) CONVKIT_FLATTENED {
        const int64_t row = top + run.row;
        const bool has_row = row >= 0 && row < y_.input;
        int64_t left = line.column * x_.stride - x_.padding + run.column;
        Real* to = block + line.at * pitch + run.at;
        const int64_t start = run.outer * input.channel + row * input.row;
        for (int64_t pixel = 0; pixel < line.count; ++pixel, left += x_.stride, to += pitch) {
          const int64_t first = larger(-left, 0);
          const int64_t stop = has_row ? smaller(x_.input - left, run.count) : 0;
          if (stop - first < run.count) std::fill_n(to, run.count, Real{0});
          if (first < stop) {
            read_run(sample + (start + (left + first) * input.column), input.column, stop - first,
                     to + first);
          }
        }
      });
    });
  }

 private:
  const Problem& problem_;
  Axis y_;
  Axis x_;
  int64_t group_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
