// Moves windows between tensors of any layout and dtype and vectors whose lanes are channels.
#pragma once

#include "cpu/shared/element_lanes.h"

namespace convkit::cpu::CONVKIT_ISA {

// Strides count elements.
struct LaneWindow {
  struct Side {
    int64_t count;
    int64_t stride;
  };

  void* data;
  DType dtype;
  int64_t offset;
  Side lanes;  // at most one vector's
  Side rows;
  Side columns;
};

// Vectors that lie `pitch` apart.
template <class Real>
struct VectorRow {
  Simd<Real>* first;
  int64_t pitch;

  CONVKIT_INLINE Simd<Real>& operator()(int64_t column) const { return first[column * pitch]; }
};

// Between a window and the vectors `place.row(row)(column)`.
template <class Real, bool kReads, class Element, class Place>
class LaneMover {
 public:
  LaneMover(const LaneWindow& window, const Place& place)
      : corner_(static_cast<Element*>(window.data) + window.offset),
        lanes_(static_cast<int>(window.lanes.count)),
        lane_stride_(window.lanes.stride),
        rows_(window.rows),
        columns_(window.columns),
        place_(place) {}

  void run() const {
    if (lane_stride_ == 1 || columns_.stride != 1) return by_pixels();
    // Rows that follow one another make one run, which leaves fewer partial blocks.
    const int64_t rows_per_run = rows_.stride == columns_.count ? rows_.count : 1;
    for (int64_t row = 0; row < rows_.count; row += rows_per_run)
      by_blocks(row, rows_per_run * columns_.count);
  }

 private:
  using Vector = Simd<Real>;
  static constexpr int kWidth = kLanes<Real>;

  void by_pixels() const {
    for (int64_t row = 0; row < rows_.count; ++row) {
      const auto places = place_.row(row);
      for (int64_t column = 0; column < columns_.count; ++column) {
        Element* const pixel = corner_ + row * rows_.stride + column * columns_.stride;
        Vector& vector = places(column);
        if (lane_stride_ == 1) {
          if (kReads) vector = load_lanes<Real>(pixel, lanes_);
          if (!kReads) store_lanes<Real>(pixel, lanes_, vector);
          continue;
        }
        if constexpr (kReads) {
          vector = Vector{};
          read_run(pixel, lane_stride_, lanes_, reinterpret_cast<Real*>(&vector));
        } else {
          scatter_lanes<Real>(pixel, lane_stride_, lanes_, vector);
        }
      }
    }
  }

  // Transposes a contiguous run of pixels, a square block at a time.
  void by_blocks(int64_t row, int64_t pixels) const {
    Element* first = corner_ + row * rows_.stride;
    // Copies, which the compiler knows that no store changes.
    const Place place = place_;
    const int64_t width = columns_.count;
    const int64_t lane_stride = lane_stride_;
    int64_t column = 0;
    auto places = place.row(row);
    const auto next_place = [&]() CONVKIT_FLATTENED -> Vector& {
      if (column == width) {
        column = 0;
        places = place.row(++row);
      }
      return places(column++);
    };
    const auto move_block = [&](auto count, auto lanes) CONVKIT_FLATTENED {
      Vector block[kWidth];
      static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
        if constexpr (kReads) {
          block[i] = i < lanes ? load_lanes<Real>(first + i * lane_stride, count) : Vector{};
        } else {
          block[i] = i < count ? next_place() : Vector{};
        }
      });
      transpose<Real>(block);
      static_for<kWidth>([&](int i) CONVKIT_FLATTENED {
        if (kReads && i < count) next_place() = block[i];
        if (!kReads && i < lanes) store_lanes<Real>(first + i * lane_stride, count, block[i]);
      });
    };
    for (; pixels > 0; pixels -= kWidth, first += kWidth) {
      if (pixels >= kWidth && lanes_ == kWidth) {
        move_block(Constant<kWidth>{}, Constant<kWidth>{});
      } else {
        move_block(static_cast<int>(smaller(pixels, kWidth)), lanes_);
      }
    }
  }

  Element* corner_;
  int lanes_;
  int64_t lane_stride_;
  LaneWindow::Side rows_;
  LaneWindow::Side columns_;
  Place place_;
};

template <class Real, bool kReads, class Place>
void move_lanes(const LaneWindow& window, const Place& place) {
  if (window.rows.count <= 0 || window.columns.count <= 0) return;
  with_element<Real>(window.dtype, [&](auto element) {
    LaneMover<Real, kReads, decltype(element), Place>(window, place).run();
  });
}

// The places of a window in a buffer of pixels. Pitches count vectors.
template <class Real>
struct PixelGrid {
  Simd<Real>* corner;
  int64_t row_pitch;
  int64_t column_pitch;

  CONVKIT_INLINE VectorRow<Real> row(int64_t index) const {
    return {corner + index * row_pitch, column_pitch};
  }
};

// For a window of any number of lanes, whose vectors follow one another in each pixel of `grid`.
template <class Real, bool kReads>
void move_channels(LaneWindow window, PixelGrid<Real> grid) {
  constexpr int64_t kWidth = kLanes<Real>;
  int64_t channels = window.lanes.count;
  // Channels-last pixels lie far apart, so each is visited only once.
  if (const int64_t vectors = channels / kWidth; window.lanes.stride == 1 && vectors > 1) {
    for (int64_t row = 0; row < window.rows.count; ++row) {
      move_lanes<Real, kReads>({window.data,
                                window.dtype,
                                window.offset + row * window.rows.stride,
                                {kWidth, 1},
                                window.columns,
                                {vectors, kWidth}},
                               PixelGrid<Real>{grid.row(row).first, grid.column_pitch, 1});
    }
    channels -= vectors * kWidth;
    window.offset += vectors * kWidth;
    grid.corner += vectors;
  }
  for (; channels > 0; channels -= kWidth, ++grid.corner) {
    window.lanes.count = smaller(channels, kWidth);
    move_lanes<Real, kReads>(window, grid);
    window.offset += kWidth * window.lanes.stride;
  }
}

// Biases `step` apart, from `first` on.
template <class Real>
Simd<Real> bias_lanes(const void* bias, DType dtype, int64_t first, LaneWindow::Side lanes) {
  Simd<Real> values{};
  if (bias == nullptr) return values;
  move_lanes<Real, true>({const_cast<void*>(bias), dtype, first, lanes, {1, 0}, {1, 0}},
                         PixelGrid<Real>{&values, 0, 0});
  return values;
}

}  // namespace convkit::cpu::CONVKIT_ISA
