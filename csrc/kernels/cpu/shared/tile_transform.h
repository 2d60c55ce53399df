// The 2-D transform of one tile. Its columns are transformed in strips, a column to a lane; a
// transpose then puts a row in each lane for the row transforms. A spectrum is `blocks()` lines of
// `width` complex vectors.
#pragma once

#include <algorithm>

#include "cpu/shared/lines.h"
#include "spectral/correlation.h"

namespace convkit::cpu::CONVKIT_ISA {

template <class Real>
class TileTransform {
 public:
  using Vector = Simd<Real>;
  using Value = Complex<Vector>;
  using Kind = typename LineFft<Real>::Kind;
  static constexpr int kWidth = kLanes<Real>;

  // `height` counts complex values. A wound tile is one long line, row after row, and keeps as many
  // twiddles as it has bins at `winding`; else that is null.
  TileTransform(int height, Kind kind, int width, Value* winding)
      : height_(height),
        width_(width),
        columns_(height, kind),
        rows_(width, Kind::kComplex),
        winding_(winding) {}

  int blocks() const { return ceil_div(height_, kWidth); }
  // Of the inverse.
  Real scale() const { return 1 / (static_cast<Real>(height_) * static_cast<Real>(width_)); }

  static Span strip_of(Span columns, int64_t index) {
    const int skipped = static_cast<int>(index) * kWidth;
    return {columns.first + skipped, smaller(kWidth, columns.count - skipped)};
  }

  // Row k is a polynomial modulo X^width - (root k of the columns); scaling X makes that 1.
  void fill_winding(int block) const {
    for (int lane = 0; winding_ != nullptr && lane < kWidth; ++lane) {
      const double twist = columns_.frequency(smaller(block * kWidth + lane, height_ - 1)) / width_;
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

  // `line` holds the strip, and zeros up to the end of the last block.
  void transform_strip(Value* line, Span strip, Value* spectrum) const {
    columns_.forward(line);
    for (int block = 0; block < blocks(); ++block) {
      turn_block(line + block * kWidth, kWidth, spectrum + int64_t{block} * width_ + strip.first,
                 strip.count);
    }
  }

  // Columns outside `used` count as zero.
  void transform_rows(Span used, int block, Value* spectrum) const {
    Value* const line = spectrum + int64_t{block} * width_;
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

  void invert_strip(const Value* spectrum, Span strip, Value* line) const {
    for (int block = 0; block < blocks(); ++block) {
      turn_block(spectrum + int64_t{block} * width_ + strip.first, strip.count,
                 line + block * kWidth, kWidth);
    }
    columns_.inverse(line);
  }

 private:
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

  int height_;
  int width_;
  LineFft<Real> columns_;
  LineFft<Real> rows_;
  Value* winding_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
