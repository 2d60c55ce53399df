// Takes the tiles of a layer's tensors through their transforms.
#pragma once

#include <algorithm>

#include "cpu/shared/screening.h"
#include "cpu/shared/tile_transform.h"
#include "cpu/tiles/strip_rows.h"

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
        rows_(tiling),
        transform_(half_, Transform::Kind::kPackedReal, width_,
                   tiling.is_wound() ? reinterpret_cast<Value*>(winding) : nullptr) {
    for (int block = 0; block < blocks(); ++block) transform_.fill_winding(block);
  }

  int blocks() const { return transform_.blocks(); }
  int strips(const TileSet& set, const Window& window) const {
    return ceil_div(rows_.used_columns(set, window).count, kWidth);
  }

  enum class Operand { kScreened, kUnscreened, kFilter, kFaintFilter };

  // Returns the troubles of the samples that it has screened.
  int transform_strip(const TileSet& set, const Window& window, int strip, Operand operand,
                      Value* line, Value* spectrum) const {
    const Span used = Transform::strip_of(rows_.used_columns(set, window), strip);
    std::fill_n(line, blocks() * kWidth, Value{});
    Vector sizes{};
    rows_.template for_each<true>(set, window, used, line,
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
    transform_.transform_rows(rows_.used_columns(set, window), block, spectrum);
  }

  // Columns are folded while they are spectra, so that those of the margins need no inverse.
  void invert_rows(const TileSet& set, const Window& window, int block, Value* spectrum) const {
    transform_.invert_rows(block, spectrum);
    Value* const first = spectrum + int64_t{block} * width_ + window.x.position;
    set.x.echoes.fold_into({window.x.first, window.x.count},
                           [&](int to, int from) { first[to] = first[to] + first[from]; });
  }

  // Returns whether all results are finite.
  bool invert_strip(const TileSet& set, const Window& window, int strip, Real bias, bool is_faint,
                    Value* line, const Value* spectrum) const {
    const Span used = Transform::strip_of(rows_.used_columns(set, window), strip);
    transform_.invert_strip(spectrum, used, line);
    set.y.echoes.fold_into({window.y.first, window.y.count}, [&](int to, int from) {
      rows_.at(line, window.y.position + to) += rows_.at(line, window.y.position + from);
    });
    const Real scale = transform_.scale();
    Vector nothing{};
    if (is_faint) {
      change_line(line, [&](const Vector& values) {
        nothing += values * 0;
        return FaintFilters<Real>::restored(values * scale) + bias;
      });
    }
    rows_.template for_each<false>(set, window, used, line,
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

  int half_;
  int width_;
  StripRows<Real> rows_;
  Transform transform_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
