// Finds the samples of a strip of a tile, row by row.
#pragma once

#include "cpu/shared/element_lanes.h"
#include "spectral/correlation.h"
#include "spectral/tiling.h"

namespace convkit::cpu::CONVKIT_ISA {

template <class Real>
class StripRows {
 public:
  using Vector = Simd<Real>;
  using Value = Complex<Vector>;

  explicit StripRows(const Tiling& tiling)
      : half_(tiling.tile.height / 2),
        width_(tiling.tile.width),
        is_wound_(tiling.is_wound()),
        winds_x_(tiling.winds_x()),
        across_(tiling.wound_across()) {}

  Span used_columns(const TileSet& set, const Window& window) const {
    if (window.x.count == 0 || window.y.count == 0) return {0, 0};
    if (is_wound_) return {0, width_};
    return {window.x.position, set.x.span_of(window.x)};
  }

  // The upper rows are the real parts of a strip's line, and the lower ones its imaginary parts.
  CONVKIT_INLINE Vector& at(Value* line, int row) const {
    return row < half_ ? line[row].re : line[row - half_].im;
  }

  // Calls visit(vector of the line, samples) for each row of the tile that has samples in `used`.
  // Only an operand's echoes are among those.
  template <bool kIsOperand, class Visit>
  CONVKIT_INLINE void for_each(const TileSet& set, const Window& window, const Span& used,
                               Value* line, const Visit& visit) const {
    // A copy, which the compiler knows that no store changes.
    const StripRows own = *this;
    const auto visit_row = [&](int row, const auto& samples)
                               CONVKIT_FLATTENED { visit(own.at(line, row), samples); };
    if (is_wound_ && (across_ > 1 || !winds_x_)) {
      return with_element<Real>(set.dtype, [&](auto element) {
        for (int row = 0; row < 2 * half_; ++row) {
          visit_row(row, wound_samples<kIsOperand, decltype(element)>(
                             set, window, row * width_ + used.first, used.count));
        }
      });
    }
    const auto walk = [&](auto element, const auto& finder_of) CONVKIT_FLATTENED {
      own.template walk<kIsOperand, decltype(element)>(set, window, used, finder_of, visit_row);
    };
    const bool is_packed = set.x.step == 1 && set.x.stride == 1;
    if constexpr (kIsOperand) {
      if (set.x.echoes.exist()) {
        return with_element<Real>(set.dtype, [&](auto element) {
          walk(element, [&](const Lanes& lanes) {
            return EchoFinder<decltype(element)>(set.x, lanes, is_packed);
          });
        });
      }
    }
    with_element<Real>(set.dtype, [&](auto element) {
      using Element = decltype(element);
      if (is_packed) {
        return walk(element, [](const Lanes& lanes) CONVKIT_FLATTENED {
          return [lanes](Element* row) CONVKIT_FLATTENED {
            return PackedSamples<Element>{row + lanes.first, lanes.range()};
          };
        });
      }
      walk(element, [&](const Lanes& lanes) {
        return [&](Element* row) {
          return ScatteredSamples<Element>{row + lanes.first * set.x.stride, set.x, lanes};
        };
      });
    });
  }

 private:
  static constexpr int kWidth = kLanes<Real>;

  // The samples that one row has in one strip: `count` of them, from lane `lane` on.
  struct Lanes {
    int lane;
    int count;
    int first;  // in its comb

    CONVKIT_INLINE LaneRange<Real> range() const { return {lane, lane + count}; }
  };

  CONVKIT_INLINE static Lanes lanes_at(const Comb& comb, const Run& run, int position,
                                       int columns) {
    const int first = multiples_below(position - run.position, comb.step);
    const int stop =
        smaller(multiples_below(position + columns - run.position, comb.step), run.count);
    return {run.position + first * comb.step - position, stop - first, run.first + first};
  }

  template <class Element>
  struct PackedSamples {
    Element* first;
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
      scatter_lanes<Real>(first, comb.stride, lanes.count, values, lanes.lane, comb.step);
    }
  };

  // For a comb with echoes, whose step is one.
  template <class Element>
  class EchoFinder {
   public:
    struct Samples {
      const EchoFinder& finder;
      Element* row;

      CONVKIT_INLINE Vector load() const { return finder.load(row); }
    };

    CONVKIT_INLINE EchoFinder(const Comb& comb, const Lanes& lanes, bool is_packed)
        : comb_(comb),
          lanes_(lanes),
          is_plain_(comb.echoes.are_plain({lanes.first, lanes.count})),
          is_packed_(is_packed) {
      for (int i = 0; i < (is_plain_ ? 1 : kWidth); ++i) {
        const int index = clamped(i - lanes.lane, 0, lanes.count - 1);
        offsets_[i] = comb.echoes.sample_of(lanes.first + index) * comb.stride;
      }
    }

    CONVKIT_INLINE Samples operator()(Element* row) const { return {*this, row}; }

   private:
    CONVKIT_INLINE Vector load(Element* row) const {
      if (is_plain_ && is_packed_)
        return PackedSamples<Element>{row + offsets_[0], lanes_.range()}.load();
      if (is_plain_) return ScatteredSamples<Element>{row + offsets_[0], comb_, lanes_}.load();
      Vector values{};
      static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
        const Real value = widen(row[offsets_[i]]);
        values[i] = is_within(i - lanes_.lane, lanes_.count) ? value : 0;
      });
      return values;
    }

    const Comb& comb_;
    Lanes lanes_;
    bool is_plain_;
    bool is_packed_;
    int64_t offsets_[kWidth];  // of each lane; of plain samples, the first one's
  };

  // Those of a wound tile whose neighbouring columns are not one row of the image.
  template <class Element>
  struct WoundSamples {
    Element* at[kWidth];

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

  template <bool kIsOperand, class Element>
  WoundSamples<Element> wound_samples(const TileSet& set, const Window& window, int position,
                                      int count) const {
    WoundSamples<Element> samples{};
    auto* const plane = static_cast<Element*>(set.data) + set.plane_of(window);
    for (int lane = 0; lane < count; ++lane) {
      int along = position + lane;
      const int across = take_digit(along, across_);
      const Lanes y = lanes_at(set.y, window.y, winds_x_ ? across : along, 1);
      const Lanes x = lanes_at(set.x, window.x, winds_x_ ? along : across, 1);
      if (y.count > 0 && x.count > 0)
        samples.at[lane] = plane + set.offset_of<kIsOperand>(y.first, x.first);
    }
    return samples;
  }

  // finder_of(lanes) gives what finds those samples in any row of the image.
  template <bool kIsOperand, class Element, class FinderOf, class Visit>
  CONVKIT_INLINE void walk(const TileSet& set, const Window& window, const Span& used,
                           const FinderOf& finder_of, const Visit& visit) const {
    auto* const plane = static_cast<Element*>(set.data) + set.plane_of(window);
    const Run rows = window.y;
    const Comb y = set.y;
    const auto row_at = [&](int index) CONVKIT_FLATTENED {
      const int place = rows.first + index;
      return plane + (kIsOperand ? y.echoes.sample_of(place) : place) * y.stride;
    };
    if (is_wound_) {
      const Comb x = set.x;
      const Run run = window.x;
      Element* const only = row_at(0);
      const int stop =
          smaller(multiples_below(run.position + x.span_of(run) - used.first, width_), 2 * half_);
      for (int row = run.position / width_; row < stop; ++row) {
        const Lanes lanes = lanes_at(x, run, row * width_ + used.first, used.count);
        if (lanes.count > 0) visit(row, finder_of(lanes)(only));
      }
      return;
    }
    const Lanes lanes = lanes_at(set.x, window.x, used.first, used.count);
    if (lanes.count <= 0) return;
    const auto find = finder_of(lanes);
    for (int i = 0; i < rows.count; ++i) visit(rows.position + i * y.step, find(row_at(i)));
  }

  int half_;
  int width_;
  bool is_wound_;
  bool winds_x_;
  int across_;  // the columns that one line of the image takes in a wound tile
};

}  // namespace convkit::cpu::CONVKIT_ISA
