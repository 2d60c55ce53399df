// The passes over one tile. Each is a loop whose turns any thread may take.
#pragma once

#include "cpu/kept_spectra/samples.h"
#include "cpu/shared/tile_transform.h"

namespace convkit::cpu::CONVKIT_ISA {

// A tile's window on one image, or on the kernel.
template <class Real>
struct TileSource {
  const Real* data;
  std::array<EndlessAxis, 3> axes;
  std::array<int, 3> origin;  // the place of the first position
  std::array<Span, 3> used;   // outside these positions, zeros will do
  bool is_kernel;             // and so not screened
  Real imaginary_sign;
};

template <class Real>
struct TileTarget {
  Real* first;
  std::array<int, 3> counts;
};

template <class Real, int kParts>
class TilePasses {
 public:
  using Transform = TileTransform<Real>;
  using Value = typename Transform::Value;

  TilePasses(const KeptPlan& plan, const KeptLayout& layout, char* kept)
      : plan_(plan),
        layout_(layout),
        is_wound_(KeptPlan::winds(plan.shape)),
        kept_(reinterpret_cast<Value*>(kept)),
        transform_(
            plan.height, kParts == 1 ? Transform::Kind::kPackedReal : Transform::Kind::kComplex,
            plan.width, is_wound_ ? reinterpret_cast<Value*>(kept + layout.winding) : nullptr),
        along_depth_(plan.depth, Transform::Kind::kComplex) {}

  const Transform& transform() const { return transform_; }
  Value* kept() const { return kept_; }

  Span columns(Span positions) const { return is_wound_ ? Span{0, plan_.width} : positions; }
  int strips(Span positions) const { return ceil_div(columns(positions).count, kWidth); }

  // Returns the troubles of its samples.
  int transform_strip(const TileSource<Real>& source, int slice, int64_t index, Value* line,
                      Value* spectrum) const {
    const Span strip = Transform::strip_of(columns(source.used[2]), index);
    const auto& [z, y, x] = source.axes;
    const int64_t pitch = int64_t{kParts} * x.count;
    const Real* const plane = source.data + z.sample_at(source.origin[0] + slice) * pitch * y.count;
    std::fill_n(line, transform_.blocks() * kWidth, Value{});
    Simd<Real> sizes{};
    LaneMask<Real> zeros{};
    const int height = plan_.height;
    const auto load = [&](int row, const Lanes& lanes, const Real* from) CONVKIT_FLATTENED {
      const Parts<Real, kParts> loaded = lanes.load(from, zeros);
      for (const Simd<Real>& part : loaded.part) sizes += magnitudes_of(part);
      if constexpr (kParts == 1) {
        (row < height ? line[row].re : line[row - height].im) = loaded.part[0];
      } else {
        line[row] = {loaded.part[0], loaded.part[1] * source.imaginary_sign};
      }
    };
    const int left = source.origin[2] + strip.first;
    Span rows = source.used[1];
    if (is_wound_) {
      const Span used = source.used[2];
      const int width = plan_.width;
      rows.first = used.first / width;
      rows.count = multiples_below(used.first + used.count - strip.first, width) - rows.first;
      for (int row = rows.first; row < rows.first + rows.count; ++row) {
        const Lanes lanes(x, left + row * width);
        if (!lanes.is_empty()) load(row, lanes, plane);
      }
    } else {
      const Lanes lanes(x, left);
      for (int row = rows.first; row < rows.first + rows.count; ++row)
        load(row, lanes, plane + y.sample_at(source.origin[1] + row) * pitch);
    }
    int troubles = source.is_kernel ? 0 : screen_strip(line, height, sizes);
    if (!source.is_kernel && has_any(zeros) && may_be_silent(line, rows)) troubles |= kZero;
    transform_.transform_strip(line, strip, spectrum);
    return troubles;
  }

  // All that lies between the columns' transforms and their inverses, in a tile of one slice.
  void filter_rows(Span positions, int block, Value* spectrum) const {
    transform_.transform_rows(columns(positions), block, spectrum);
    const int64_t first = int64_t{block} * plan_.width;
    multiply(spectrum + first, kept_ + first, plan_.width);
    transform_.invert_rows(block, spectrum);
  }

  int64_t bin_groups() const { return ceil_div(layout_.bins, kNeighbourBins); }

  // With no results, the spectrum is the kernel's, and is kept.
  void filter_depth(Span slices, int results, int64_t group, Value* lines, Value* spectrum) const {
    const int64_t first = group * kNeighbourBins;
    const int64_t bins = smaller(layout_.bins - first, kNeighbourBins);
    const int64_t depth = plan_.depth;
    if (results == 0) lines = kept_ + first * depth;
    if (slices.count < depth) std::fill_n(lines, bins * depth, Value{});
    for (int64_t slice = slices.first; slice < slices.first + slices.count; ++slice) {
      const Value* const from = spectrum + slice * layout_.slice_pitch + first;
      __builtin_prefetch(from + layout_.slice_pitch);
      for (int64_t bin = 0; bin < bins; ++bin) lines[bin * depth + slice] = from[bin];
    }
    for (int64_t bin = 0; bin < bins; ++bin) {
      Value* const line = lines + bin * depth;
      along_depth_.forward(line);
      if (results == 0) continue;
      multiply(line, kept_ + (first + bin) * depth, depth);
      along_depth_.inverse(line);
    }
    for (int64_t slice = 0; slice < results; ++slice) {
      Value* const to = spectrum + slice * layout_.slice_pitch + first;
      for (int64_t bin = 0; bin < bins; ++bin) to[bin] = lines[bin * depth + slice];
    }
  }

  // Returns the troubles of its results.
  int invert_strip(const TileTarget<Real>& target, int slice, int64_t index, Value* line,
                   const Value* spectrum) const {
    const int count = target.counts[2];
    const Span strip = Transform::strip_of(columns({0, count}), index);
    transform_.invert_strip(spectrum, strip, line);
    const auto& [z, y, x] = plan_.shape.axes;
    const int64_t pitch = int64_t{kParts} * (is_wound_ ? plan_.width : x.results);
    Real* const first = target.first + slice * pitch * y.results + kParts * strip.first;
    const Real scale = transform_.scale() / static_cast<Real>(plan_.depth);
    const int height = plan_.height;
    const int advance = is_wound_ ? plan_.width : 0;
    const int rows = is_wound_ ? multiples_below(count - strip.first, advance) : target.counts[1];
    Simd<Real> nothing{};
    for (int row = 0; row < rows; ++row) {
      Parts<Real, kParts> values;
      values.part[0] = row < height ? line[row].re : line[row - height].im;
      if constexpr (kParts == 2) values.part[1] = line[row].im;
      for (Simd<Real>& part : values.part) {
        nothing += part * 0;
        part *= scale;
      }
      Lanes::store(first + row * pitch, smaller(strip.count, count - strip.first - row * advance),
                   values);
    }
    return sum_of_lanes<Real>(nothing) == 0 ? 0 : kOverflow;
  }

 private:
  using Lanes = RowLanes<Real, kParts>;
  static constexpr int kWidth = kLanes<Real>;

  using Mask = LaneMask<Real>;

  static bool has_any(const Mask& mask) {
    Lane<Mask> any = 0;
    for (int lane = 0; lane < kWidth; ++lane) any |= mask[lane];
    return any != 0;
  }

  // Leaves set the aligned blocks of lanes, as wide as `side` is sure to cover, that are all set.
  template <int kBlock = 1>
  CONVKIT_INLINE static Mask whole_blocks(const Mask& mask, int side) {
    if constexpr (kBlock < kWidth) {
      if (side < 4 * kBlock - 1) return mask;
      return whole_blocks<2 * kBlock>(shuffle<SwapBlocks<kWidth, kBlock, 0>>(mask, mask) &
                                          shuffle<SwapBlocks<kWidth, kBlock, 1>>(mask, mask),
                                      side);
    }
    return mask;
  }

  // Whether a strip's zeros could be part of a window of zeros. Scattered ones are common, and
  // under a boundary, mending would have to copy the image to clear them.
  bool may_be_silent(const Value* line, Span rows) const {
    const KeptShape& shape = plan_.shape;
    if (shape.boundary == Boundary::kZeros) return true;
    // A window that wraps around has half of each side in one piece.
    const int pieces = shape.boundary == Boundary::kCircular ? 2 : 1;
    const Lane<Mask> tall = ceil_div(shape.axes[1].taps, pieces);
    const int wide = ceil_div(shape.axes[2].taps, pieces);
    const int height = plan_.height;
    Mask run{};
    Mask found{};
    for (int row = rows.first; row < rows.first + rows.count; ++row) {
      const Simd<Real>& first = row < height ? line[row].re : line[row - height].im;
      const Mask is_zero = (first == 0) & ((kParts == 2 ? line[row].im : first) == 0);
      run = (run + 1) & whole_blocks(is_zero, wide);
      found |= run == tall;
    }
    return has_any(found);
  }

  static void multiply(Value* values, const Value* kernel, int64_t count) {
    for (int64_t i = 0; i < count; ++i) values[i] = times_conjugate(values[i], kernel[i]);
  }

  const KeptPlan& plan_;
  const KeptLayout& layout_;
  bool is_wound_;
  Value* kept_;
  Transform transform_;
  LineFft<Real> along_depth_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
