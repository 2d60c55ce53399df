// The results that a boundary changes lie in a frame along the edges. Each is a plain sum that
// finds its samples through the margins, so neither operand is copied.
#pragma once

#include "boundaries/margins.h"
#include "core/running_sum.h"

namespace convkit {

// One axis of an output or of an input's gradient.
struct FrameAxis {
  BoundedAxis margins;
  int taps;
  int stride;
  int dilation;
  int outputs;
  int targets;
  // Of the frame, at either end.
  int leading;
  int trailing;
  int64_t source_step;
  int64_t weight_step;
  int64_t target_step;

  FrameAxis(const Problem& problem, const Axis& axis, int64_t Strided::* step)
      : margins(bounded(problem, axis)),
        taps(static_cast<int>(axis.kernel)),
        stride(static_cast<int>(axis.stride)),
        dilation(static_cast<int>(axis.dilation)),
        outputs(static_cast<int>(axis.output)),
        targets(static_cast<int>(problem.target_size(axis))),
        source_step(problem.source().*step),
        weight_step(problem.weight.*step),
        target_step(problem.target().*step) {
    const auto reached = [&](int margin) {
      return problem.transposed() ? margins.repeated() : multiples_below(margin, stride);
    };
    leading = smaller(reached(margins.before), targets);
    trailing = smaller(reached(margins.after()), targets - leading);
  }

  CONVKIT_INLINE int edge() const { return leading + trailing; }
  CONVKIT_INLINE int inside() const { return targets - edge(); }

  // Calls visit(source, weight) with the offsets of each product of a target.
  template <bool kTransposed, class Visit>
  CONVKIT_INLINE void for_products(int target, const Visit& visit) const {
    if constexpr (!kTransposed) {
      for (int tap = 0; tap < taps; ++tap)
        visit(margins.sample_at(target * stride + tap * dilation) * source_step, tap * weight_step);
    } else {
      for (Places places = margins.places_of(target); places.remain(); places.advance()) {
        const auto place = static_cast<int>(places.place);
        const int first = multiples_below(place - (outputs - 1) * stride, dilation);
        const int stop = smaller(multiples_below(place + 1, dilation), taps);
        for (int tap = first; tap < stop; ++tap) {
          int output = place - tap * dilation;
          if (take_digit(output, stride) == 0) visit(output * source_step, tap * weight_step);
        }
      }
    }
  }
};

class Frame {
 public:
  // One of the frame's results.
  struct Result {
    int64_t sample;
    int64_t channel;
    int z;
    int y;
    int x;
  };

  Problem problem;
  FrameAxis z;
  FrameAxis y;
  FrameAxis x;

  explicit Frame(const Problem& of)
      : problem(of),
        z(of, of.geometry.z, &Strided::slice),
        y(of, of.geometry.y, &Strided::row),
        x(of, of.geometry.x, &Strided::column) {}

  CONVKIT_INLINE int64_t results() const {
    return problem.geometry.batch * channels() *
           (in_slices() + in_rows() + int64_t{z.inside()} * y.inside() * x.edge());
  }

  // Of one result, about. Those of an input's gradient also take their margins' places.
  double products() const {
    double taps = product(problem.sources());
    double places = 1;
    double crowding = 1;
    for (const FrameAxis& axis : {z, y, x}) {
      const double margins = axis.margins.places - axis.margins.samples;
      taps *= axis.taps;
      places *= 1 + margins / axis.targets;
      crowding = larger(crowding, 1 + margins / larger(axis.edge(), 1));
    }
    return taps * (problem.transposed() ? larger(places, crowding) : 1);
  }

  // Neighbouring indices are neighbours in memory, as far as can be.
  CONVKIT_INLINE Result at(int64_t index) const {
    const bool by_channels = problem.target().channels_last();
    Result result{};
    if (by_channels) result.channel = take_digit(index, channels());
    const int64_t in_columns = int64_t{z.inside()} * y.inside() * x.edge();
    int64_t pixel = take_digit(index, in_slices() + in_rows() + in_columns);
    if (!by_channels) result.channel = take_digit(index, channels());
    result.sample = index;
    // The edge slices come first; then the edge rows of the others; then their other rows' ends.
    const int part = pixel < in_slices() ? 0 : pixel < in_slices() + in_rows() ? 1 : 2;
    pixel -= (part > 0 ? in_slices() : 0) + (part > 1 ? in_rows() : 0);
    const auto take = [&](const FrameAxis& axis, int own_part) CONVKIT_FLATTENED {
      const int count = part < own_part    ? axis.targets
                        : part == own_part ? axis.edge()
                                           : axis.inside();
      const auto digit = static_cast<int>(take_digit(pixel, count));
      if (part > own_part) return axis.leading + digit;
      return part == own_part && digit >= axis.leading ? digit + axis.inside() : digit;
    };
    result.x = take(x, 2);
    result.y = take(y, 1);
    result.z = take(z, 0);
    return result;
  }

  CONVKIT_INLINE int64_t offset_of(const Result& result) const {
    const Strided& target = problem.target();
    return result.sample * target.outer + result.channel * target.channel +
           result.z * z.target_step + result.y * y.target_step + result.x * x.target_step;
  }

  // read(data, offset) is an element's value.
  template <bool kTransposed, class Real, class Read>
  CONVKIT_INLINE Real sum(const Result& result, const Read& read) const {
    const Strided& source = problem.source();
    int64_t group = result.channel;
    const int64_t member = take_digit(group, problem.targets());
    int64_t plane = result.sample * source.outer + group * problem.sources() * source.channel;
    int64_t filter =
        group * problem.weight_group_stride() + member * problem.weight_target_stride();
    Real total = problem.bias == nullptr ? 0 : read(problem.bias, result.channel);
    Real recent = 0;
    for (int64_t term = 0; term < problem.sources(); ++term) {
      z.for_products<kTransposed>(result.z, [&](int64_t slice, int64_t slab) CONVKIT_FLATTENED {
        y.for_products<kTransposed>(result.y, [&](int64_t row, int64_t line) CONVKIT_FLATTENED {
          const int64_t samples = plane + slice + row;
          const int64_t taps = filter + slab + line;
          x.for_products<kTransposed>(result.x, [&](int64_t column, int64_t tap) CONVKIT_FLATTENED {
            recent += read(source.data, samples + column) * read(problem.weight.data, taps + tap);
          });
          fold(total, recent);
        });
      });
      plane += source.channel;
      filter += problem.weight_source_stride();
    }
    return total;
  }

  // Each row of products is a plain sum.
  bool has_short_rows() const {
    return x.taps * (problem.transposed() ? x.margins.most_places() : 1) <= 2 * kLongestPlainSum;
  }

 private:
  CONVKIT_INLINE int64_t channels() const { return problem.geometry.groups * problem.targets(); }
  CONVKIT_INLINE int64_t in_slices() const { return int64_t{z.edge()} * y.targets * x.targets; }
  CONVKIT_INLINE int64_t in_rows() const { return int64_t{z.inside()} * y.edge() * x.targets; }
};

}  // namespace convkit
