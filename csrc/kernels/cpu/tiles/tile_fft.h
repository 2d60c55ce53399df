// Takes the tiles of a layer's tensors through their transforms.
#pragma once

#include <algorithm>

#include "cpu/shared/screening.h"
#include "cpu/shared/tile_transform.h"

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
        is_wound_(tiling.is_wound()),
        winds_x_(tiling.winds_x()),
        across_(tiling.wound_across()),
        transform_(half_, Transform::Kind::kPackedReal, width_,
                   is_wound_ ? reinterpret_cast<Value*>(winding) : nullptr) {
    for (int block = 0; block < blocks(); ++block) transform_.fill_winding(block);
  }

  int blocks() const { return transform_.blocks(); }
  int strips(const TileSet& set, const Window& window) const {
    return ceil_div(used_columns(set, window).count, kWidth);
  }

  enum class Operand { kScreened, kUnscreened, kFilter, kFaintFilter };

  // Returns the troubles of the samples that it has screened.
  int transform_strip(const TileSet& set, const Window& window, int strip, Operand operand,
                      Value* line, Value* spectrum) const {
    const Span used = Transform::strip_of(used_columns(set, window), strip);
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
    const int troubles = operand == Operand::kScreened ? screen_strip(line, half_, sizes) : 0;
    transform_.transform_strip(line, used, spectrum);
    return troubles;
  }

  void transform_rows(const TileSet& set, const Window& window, int block, Value* spectrum) const {
    transform_.transform_rows(used_columns(set, window), block, spectrum);
  }

  void invert_rows(int block, Value* spectrum) const { transform_.invert_rows(block, spectrum); }

  // Returns whether all results are finite.
  bool invert_strip(const TileSet& set, const Window& window, int strip, Real bias, bool is_faint,
                    Value* line, const Value* spectrum) const {
    const Span used = Transform::strip_of(used_columns(set, window), strip);
    transform_.invert_strip(spectrum, used, line);
    const Real scale = transform_.scale();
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
  using Transform = TileTransform<Real>;

  template <class Change>
  void change_line(Value* line, const Change& change) const {
    for (int k = 0; k < half_; ++k) line[k] = {change(line[k].re), change(line[k].im)};
  }

  Span used_columns(const TileSet& set, const Window& window) const {
    if (window.x.count == 0 || window.y.count == 0) return {0, 0};
    if (is_wound_) return {0, width_};
    return {window.x.position, set.x.span_of(window.x)};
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

    // As PackedSamples does, for the first lines.
    CONVKIT_INLINE void fetch_next_strip() const {
      constexpr int64_t kLineElements = kCacheLineBytes / sizeof(Element);
      constexpr int kMostLines = 4;
      const int64_t span = kWidth * comb.stride;
      for (int64_t i = 0; i < smaller(span, kMostLines * kLineElements); i += kLineElements)
        __builtin_prefetch(first + span + i, 0, 2);
    }

    CONVKIT_INLINE Vector load() const {
      fetch_next_strip();
      Vector values{};
      if (lanes.count == kWidth) {
        // With lanes that the compiler knows, the vector is not made in memory.
        static_for<kWidth>([&](int i)
                               CONVKIT_FLATTENED { values[i] = widen(first[i * comb.stride]); });
        return values;
      }
      for (int i = 0; i < lanes.count; ++i)
        values[lanes.lane + i * comb.step] = widen(first[i * comb.stride]);
      return values;
    }
    CONVKIT_INLINE void store(const Vector& values) const {
      fetch_next_strip();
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
  CONVKIT_INLINE void for_each_row(const TileSet& set, const Window& window, const Span& used,
                                   Value* line, const Visit& visit) const {
    const int half = half_;
    const auto vector_of = [&](int row) CONVKIT_FLATTENED -> Vector& {
      return row < half ? line[row].re : line[row - half].im;
    };
    if (is_wound_ && (across_ > 1 || !winds_x_)) {
      return with_element<Real>(set.dtype, [&](auto element) {
        for (int row = 0; row < 2 * half; ++row) {
          visit(vector_of(row), WoundSamples<decltype(element)>(
                                    *this, set, window, row * width_ + used.first, used.count));
        }
      });
    }
    const auto walk = [&](auto element, const auto& samples_at) CONVKIT_FLATTENED {
      auto* const corner = static_cast<decltype(element)*>(set.data) + window.offset;
      if (is_wound_) {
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
  bool is_wound_;
  bool winds_x_;
  int across_;  // the columns that one line of the image takes in a wound tile
  Transform transform_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
