// Workgroups that load, work and store in turn all start together, and leave the memory idle while
// they work. So each then asks the cache for what will be loaded next in its place.
#pragma once

#include "gpu/device/short_moves.h"
#include "spectral/correlation.h"

namespace convkit::gpu {

// A part of a tensor, within its bounds.
struct TensorBox {
  Span samples;
  Span channels;
  Span slices;
  Span rows;
  Span columns;
};

// For boxes of a tensor whose offsets fit 32 bits. Long runs are fetched best, so the first box of
// a row asks for the whole row, and in channels_last for all channels.
class BoxLookahead {
 public:
  BoxLookahead(const Strided& tensor, int64_t columns, bool is_line, int element_bytes)
      : data_(static_cast<const char*>(tensor.data)),
        strides_{static_cast<int>(tensor.slice), static_cast<int>(tensor.channel),
                 static_cast<int>(tensor.outer)},
        row_(static_cast<int>(tensor.row)),
        column_(static_cast<int>(tensor.column)),
        columns_(is_line ? 0 : static_cast<int>(columns)),
        element_bytes_(element_bytes),
        is_interleaved_(tensor.channels_last()),
        // Gaps between the pixels or rows of a view would be fetched too.
        is_dense_((tensor.column == 1 || is_interleaved_) &&
                  (is_line || tensor.row <= 2 * columns * tensor.column)) {}

  // One wavefront calls it.
  CONVKIT_DEVICE void fetch(const TensorBox& box) const {
    if (!is_dense_ || (columns_ > 0 && box.columns.first > 0) ||
        (is_interleaved_ && box.channels.first > 0))
      return;
    int length =
        (box.rows.count - 1) * row_ + (columns_ > 0 ? columns_ : box.columns.count) * column_;
    int first = box.rows.first * row_ + box.columns.first * column_;
    Span spans[] = {
        box.slices, {box.channels.first, is_interleaved_ ? 1 : box.channels.count}, box.samples};
    int runs = box.rows.count > 0 && box.columns.count > 0 ? 1 : 0;
    static_for<kAxes>([&](int axis) CONVKIT_FLATTENED {
      Span& span = spans[axis];
      first += span.first * strides_[axis];
      if (span.count > 1 && strides_[axis] <= length) {
        length += (span.count - 1) * strides_[axis];
        span.count = 1;
      }
      runs *= span.count;
    });
    if (length * element_bytes_ < kShortestRunBytes) return;
#pragma unroll 1
    for (int run = lane_index(); run < runs; run += kWavefrontSize) {
      int rest = run;
      int offset = first;
      static_for<kAxes>([&](int axis) CONVKIT_FLATTENED {
        offset += (axis + 1 < kAxes ? take_digit(rest, spans[axis].count) : rest) * strides_[axis];
      });
      prefetch_run(data_ + int64_t{offset} * element_bytes_, length * element_bytes_);
    }
  }

 private:
  static constexpr int kAxes = 3;
  // Many short runs take longer to ask for than they save.
  static constexpr int kShortestRunBytes = 1 << 10;

  const char* data_;
  int strides_[kAxes];
  int row_;
  int column_;
  int columns_;  // zero for a line
  int element_bytes_;
  bool is_interleaved_;
  bool is_dense_;
};

CONVKIT_DEVICE bool is_last_wavefront() {
  return thread_index() + kWavefrontSize >= workgroup_size();
}

}  // namespace convkit::gpu
