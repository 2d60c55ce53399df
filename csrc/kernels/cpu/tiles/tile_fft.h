// The 2-D transform of one tile. Its columns are transformed in strips, a column to a lane; a
// transpose then puts a row in each lane for the row transforms.
#pragma once

#include <algorithm>

#include "cpu/shared/lines.h"
#include "cpu/shared/screening.h"

namespace convkit::cpu::CONVKIT_ISA {

template <class Real>
class TileFft {
 public:
  using Vector = Simd<Real>;
  using Value = Complex<Vector>;
  static constexpr int kWidth = kLanes<Real>;

  // A wound tile keeps its twiddles at `winding`.
  TileFft(const Tiling& tiling, char* winding)
      : half_(tiling.tile.height / 2),
        width_(tiling.tile.width),
        columns_(half_, LineFft<Real>::Kind::kPackedReal),
        rows_(width_, LineFft<Real>::Kind::kComplex),
        winds_x_(tiling.winds_x()),
        across_(tiling.wound_across()),
        winding_(tiling.is_wound() ? reinterpret_cast<Value*>(winding) : nullptr) {
    if (winding_ == nullptr) return;
    // Row k is a polynomial modulo X^width - (root k of the columns); scaling X makes that 1.
    for (int block = 0; block < blocks(); ++block) {
      for (int lane = 0; lane < kWidth; ++lane) {
        const double twist = columns_.frequency(smaller(block * kWidth + lane, half_ - 1)) / width_;
        const Complex<double> root = turn(twist);
        Complex<double> power{};
        for (int x = 0; x < width_; ++x) {
          constexpr int kProductsInARow = 32;  // few enough for their rounding not to show
          power = x % kProductsInARow == 0 ? turn(twist * x) : power * root;
          winding_[block * width_ + x].re[lane] = static_cast<Real>(power.re);
          winding_[block * width_ + x].im[lane] = static_cast<Real>(power.im);
        }
      }
    }
  }

  int blocks() const { return ceil_div(half_, kWidth); }
  int strips(const TileSet& set, const Window& window) const {
    return ceil_div(used_columns(set, window).count, kWidth);
  }

  enum class Operand { kScreened, kUnscreened, kFilter, kFaintFilter };

  // Returns the troubles of the samples that it has screened.
  int transform_strip(const TileSet& set, const Window& window, int strip, Operand operand,
                      Value* line, Value* spectrum) const {
    const Columns used = used_columns(set, window).strip(strip);
    std::fill_n(line, blocks() * kWidth, Value{});
    Vector sizes{};
    for_each_row(set, window, used, line,
                 [&](Vector& values, const auto& samples) CONVKIT_FLATTENED {
                   const Vector loaded = samples.load();
                   if (operand == Operand::kFilter) {
                     values = FaintFilters<Real>::flushed(loaded);
                   } else {
                     values = loaded;
                     sizes += magnitudes_of(loaded);
                   }
                 });
    if (operand == Operand::kFaintFilter) change_line(line, FaintFilters<Real>::raised);
    int troubles = 0;
    if (operand == Operand::kScreened && !(sum_of_lanes<Real>(sizes) < kLeastHuge<Real>)) {
      Mask of_lanes{};
      screen_line(line, half_, of_lanes);
      for (int lane = 0; lane < kWidth; ++lane) troubles |= static_cast<int>(of_lanes[lane]);
    }
    columns_.forward(line);
    for (int block = 0; block < blocks(); ++block) {
      turn_block(line + block * kWidth, kWidth, spectrum + int64_t{block} * width_ + used.first,
                 used.count);
    }
    return troubles;
  }

  void transform_rows(const TileSet& set, const Window& window, int block, Value* spectrum) const {
    Value* const line = spectrum + int64_t{block} * width_;
    const Columns used = used_columns(set, window);
    std::fill(line, line + used.first, Value{});
    std::fill(line + used.first + used.count, line + width_, Value{});
    if (winding_ != nullptr) {
      for (int x = 0; x < width_; ++x) line[x] = line[x] * winding_[block * width_ + x];
    }
    rows_.forward(line);
  }

  void invert_rows(int block, Value* spectrum) const {
    Value* const line = spectrum + int64_t{block} * width_;
    rows_.inverse(line);
    if (winding_ == nullptr) return;
    for (int x = 0; x < width_; ++x)
      line[x] = times_conjugate(line[x], winding_[block * width_ + x]);
  }

  // Returns whether all results are finite.
  bool invert_strip(const TileSet& set, const Window& window, int strip, Real bias, bool is_faint,
                    Value* line, const Value* spectrum) const {
    const Columns used = used_columns(set, window).strip(strip);
    for (int block = 0; block < blocks(); ++block) {
      turn_block(spectrum + int64_t{block} * width_ + used.first, used.count, line + block * kWidth,
                 kWidth);
    }
    columns_.inverse(line);
    const Real scale = 1 / (static_cast<Real>(half_) * static_cast<Real>(width_));
    Vector nothing{};
    if (is_faint) {
      change_line(line, [&](const Vector& values) {
        nothing += values * 0;
        return FaintFilters<Real>::restored(values * scale) + bias;
      });
    }
    for_each_row(set, window, used, line,
                 [&](Vector values, const auto& samples) CONVKIT_FLATTENED {
                   if (!is_faint) {
                     nothing += values * 0;
                     values = values * scale + bias;
                   }
                   samples.store(values);
                 });
    return sum_of_lanes<Real>(nothing) == 0;
  }

 private:
  using Mask = LaneMask<Real>;

  template <class Change>
  void change_line(Value* line, const Change& change) const {
    for (int k = 0; k < half_; ++k) line[k] = {change(line[k].re), change(line[k].im)};
  }

  struct Columns {
    int first;
    int count;

    Columns strip(int index) const {
      return {first + index * kWidth, smaller(kWidth, count - index * kWidth)};
    }
  };

  Columns used_columns(const TileSet& set, const Window& window) const {
    if (window.x.count == 0 || window.y.count == 0) return {0, 0};
    if (winding_ != nullptr) return {0, width_};
    return {window.x.position, set.x.span_of(window.x)};
  }

  static void turn_block(const Value* from, int from_count, Value* to, int to_count) {
    for (const auto part : {&Value::re, &Value::im}) {
      Vector rows[kWidth];
      static_for<kWidth>(
          [&](int i) CONVKIT_FLATTENED { rows[i] = i < from_count ? from[i].*part : Vector{}; });
      transpose<Real>(rows);
      static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
        if (i < to_count) to[i].*part = rows[i];
      });
    }
  }

  // The samples that one row has in one strip: `count` of them, from lane `lane` on.
  struct Lanes {
    int lane;
    int count;
    int64_t offset;
  };

  CONVKIT_INLINE static Lanes lanes_at(const Comb& comb, const Run& run, int position,
                                       int columns) {
    const int first = multiples_below(position - run.position, comb.step);
    const int stop =
        smaller(multiples_below(position + columns - run.position, comb.step), run.count);
    return {run.position + first * comb.step - position, stop - first, first * comb.stride};
  }

  struct PackedSamples {
    Real* first;
    LaneRange<Real> lanes;

    // A strip goes down the rows, which the processor does not foresee.
    CONVKIT_INLINE void fetch_next_strip() const {
      __builtin_prefetch(first + 2 * kWidth - 1, 0, 2);
    }

    CONVKIT_INLINE Vector load() const {
      fetch_next_strip();
      return lanes.load(first);
    }
    CONVKIT_INLINE void store(const Vector& values) const {
      fetch_next_strip();
      lanes.store(first, values);
    }
  };

  template <class Element>
  struct ScatteredSamples {
    Element* first;
    const Comb& comb;
    const Lanes& lanes;

    Vector load() const {
      Vector values{};
      for (int i = 0; i < lanes.count; ++i)
        values[lanes.lane + i * comb.step] = widen(first[i * comb.stride]);
      return values;
    }
    void store(const Vector& values) const {
      for (int i = 0; i < lanes.count; ++i)
        narrow(values[lanes.lane + i * comb.step], first[i * comb.stride]);
    }
  };

  // Those of a wound tile whose neighbouring columns are not one row of the image.
  template <class Element>
  struct WoundSamples {
    Element* at[kWidth];

    WoundSamples(const TileFft& fft, const TileSet& set, const Window& window, int position,
                 int count)
        : at{} {
      for (int lane = 0; lane < count; ++lane) {
        int along = position + lane;
        const int across = take_digit(along, fft.across_);
        const Lanes y = lanes_at(set.y, window.y, fft.winds_x_ ? across : along, 1);
        const Lanes x = lanes_at(set.x, window.x, fft.winds_x_ ? along : across, 1);
        if (y.count > 0 && x.count > 0)
          at[lane] = static_cast<Element*>(set.data) + window.offset + y.offset + x.offset;
      }
    }

    Vector load() const {
      Vector values{};
      for (int lane = 0; lane < kWidth; ++lane)
        values[lane] = at[lane] == nullptr ? 0 : widen(*at[lane]);
      return values;
    }
    void store(const Vector& values) const {
      for (int lane = 0; lane < kWidth; ++lane) {
        if (at[lane] != nullptr) narrow(values[lane], *at[lane]);
      }
    }
  };

  // Calls visit(vector of the line, samples) for each row of the tile that has samples in `used`.
  template <class Visit>
  CONVKIT_INLINE void for_each_row(const TileSet& set, const Window& window, const Columns& used,
                                   Value* line, const Visit& visit) const {
    const int half = half_;
    const auto vector_of = [&](int row) CONVKIT_FLATTENED -> Vector& {
      return row < half ? line[row].re : line[row - half].im;
    };
    if (winding_ != nullptr && (across_ > 1 || !winds_x_)) {
      return with_element<Real>(set.dtype, [&](auto element) {
        for (int row = 0; row < 2 * half; ++row) {
          visit(vector_of(row), WoundSamples<decltype(element)>(
                                    *this, set, window, row * width_ + used.first, used.count));
        }
      });
    }
    const auto walk = [&](auto element, const auto& samples_at) CONVKIT_FLATTENED {
      auto* const corner = static_cast<decltype(element)*>(set.data) + window.offset;
      if (winding_ != nullptr) {
        const Comb x = set.x;
        const Run run = window.x;
        const int width = width_;
        const int stop =
            smaller(multiples_below(run.position + x.span_of(run) - used.first, width), 2 * half);
        for (int row = run.position / width; row < stop; ++row) {
          const Lanes lanes = lanes_at(x, run, row * width + used.first, used.count);
          if (lanes.count > 0) visit(vector_of(row), samples_at(corner + lanes.offset, lanes));
        }
        return;
      }
      const Lanes lanes = lanes_at(set.x, window.x, used.first, used.count);
      const Run rows = window.y;
      const Comb y = set.y;
      for (int i = 0; i < rows.count && lanes.count > 0; ++i) {
        visit(vector_of(rows.position + i * y.step),
              samples_at(corner + i * y.stride + lanes.offset, lanes));
      }
    };
    if (element_bytes(set.dtype) == sizeof(Real) && set.x.step == 1 && set.x.stride == 1) {
      return walk(Real{}, [](Real* first, const Lanes& lanes) CONVKIT_FLATTENED {
        return PackedSamples{first, {lanes.lane, lanes.lane + lanes.count}};
      });
    }
    with_element<Real>(set.dtype, [&](auto element) {
      using Element = decltype(element);
      walk(element, [&](Element* first, const Lanes& lanes) {
        return ScatteredSamples<Element>{first, set.x, lanes};
      });
    });
  }

  int half_;
  int width_;
  LineFft<Real> columns_;
  LineFft<Real> rows_;
  bool winds_x_;
  int across_;  // the columns that one line of the image takes in a wound tile
  Value* winding_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
