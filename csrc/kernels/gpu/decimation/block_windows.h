// Which block of taps a thread has, and the values that it meets on its way down a strip.
#pragma once

#include "gpu/decimation/tap_blocks.h"
#include "gpu/decimation/vectors.h"

namespace convkit::gpu {

struct BlockAxis {
  int kernel;
  int stride;
  int padding;
  int inputs;
  int outputs;

  explicit BlockAxis(const Axis& axis)
      : kernel(static_cast<int>(axis.kernel)),
        stride(static_cast<int>(axis.stride)),
        padding(static_cast<int>(axis.padding)),
        inputs(static_cast<int>(axis.input)),
        outputs(static_cast<int>(axis.output)) {}
};

struct BlockTensor : PixelSteps {
  void* data;
  int row_bytes;
  int column_bytes;

  BlockTensor(const Strided& tensor, DType dtype)
      : PixelSteps(tensor),
        data(tensor.data),
        row_bytes(row * element_bytes(dtype)),
        column_bytes(column * element_bytes(dtype)) {}
};

struct BlockJob {
  BlockAxis y;
  BlockAxis x;
  BlockTensor input;
  BlockTensor weight;
  BlockTensor output;
  BlockTensor gradient;  // of the output
  const void* bias;
  float* partial_sums;
  int step_bytes;  // of the input
  int batch;
  int channels;
  int rows;
  int turns;
  int places;
  Divider by_lane;
  Divider by_sharer;
  Divider by_across;
  Divider by_row_pair;
  Divider by_column;
  Divider by_strip;
  Divider by_channel_block;

  CONVKIT_DEVICE int lanes() const { return static_cast<int>(by_lane.divisor); }
  CONVKIT_DEVICE int sharers() const { return static_cast<int>(by_sharer.divisor); }
};

struct BlockSeat {
  int lane;
  int sharer;
  int place;
  int split;
  int channel;
  int row;  // of the first tap
  int column;
  bool exists;
  bool has_next_row;

  CONVKIT_DEVICE BlockSeat(const BlockJob& job, int workgroup, int channels)
      : place(thread_index()), split(workgroup) {
    lane = job.by_lane.take_small_digit(place);
    sharer = job.by_sharer.take_small_digit(place);
    channel = (job.by_channel_block.take_digit(split) * job.lanes() + lane) * channels;
    int down = sharer;
    column = job.by_across.take_small_digit(down) * kBlockColumns;
    const int phase = job.by_row_pair.take_small_digit(down) * kBlockRows;
    row = phase + down * kTapPair * job.y.stride;
    exists = both(place < job.places, channel < job.channels);
    has_next_row = phase + 1 < job.y.stride;
  }

  CONVKIT_DEVICE bool has_row(const BlockJob& job, int term, int next) const {
    return both(both(exists, next == 0 || has_next_row),
                row + term * job.y.stride + next < job.y.kernel);
  }

  // Calls visit(index in the block, row, column) for the taps that the filter has.
  template <class Visit>
  CONVKIT_DEVICE void for_taps(const BlockJob& job, const Visit& visit) const {
    static_for<kBlockTaps>([&](int i) CONVKIT_FLATTENED {
      const int term = i / (kBlockRows * kBlockColumns);
      const int next = i / kBlockColumns % kBlockRows;
      if (both(has_row(job, term, next), column + i % kBlockColumns < job.x.kernel))
        visit(i, row + term * job.y.stride + next, column + i % kBlockColumns);
    });
  }
};

struct BlockStrip {
  int sample;
  int y;
  int x;
  int rows;  // zero if there is no such strip

  CONVKIT_DEVICE BlockStrip(const BlockJob& job, const BlockSeat& seat, int turn)
      : sample((seat.split * job.turns + turn) * job.places + seat.place) {
    x = job.by_column.take_digit(sample);
    y = job.by_strip.take_digit(sample) * job.rows;
    rows = both(seat.exists, sample < job.batch) ? smaller(job.rows, job.y.outputs - y) : 0;
    sample = smaller(sample, job.batch - 1);
  }

  template <class Element>
  CONVKIT_DEVICE char* address(const BlockTensor& tensor, const BlockSeat& seat, int row,
                               int column) const {
    return reinterpret_cast<char*>(
        tensor.at<Element>(tensor.data, sample, seat.exists ? seat.channel : 0, row, column));
  }
};

// The input's values of the next few steps, and with kGradients the output's gradients.
template <class Element, bool kByWords, bool kGradients>
class BlockWindows {
 public:
  static constexpr int kChannels = kByWords ? word_channels(sizeof(Element)) : 1;
  static constexpr int kSteps = block_steps(kChannels);

  CONVKIT_DEVICE BlockWindows(const BlockJob& job, const BlockSeat& seat, const BlockStrip& strip)
      : job_(job),
        gradient_(strip.address<Element>(job.gradient, seat, strip.y, strip.x)),
        gradient_rows_(strip.rows),
        top_(strip.y * job.y.stride - job.y.padding + seat.row),
        // A row that the block lacks repeats the other, whose NaNs belong in the same results.
        next_(opaque(seat.has_row(job, 0, 1) ? 1 : 0)) {
    const int left = strip.x * job.x.stride - job.x.padding + seat.column;
    const int reach = (strip.y + strip.rows - 1) * job.y.stride - job.y.padding + job.y.kernel;
    const bool exists = both(strip.rows > 0, seat.has_row(job, 0, 0));
    end_ = opaque(exists ? clamped(reach, 0, job.y.inputs) : 0);
    first_ = strip.address<Element>(job.input, seat, top_, left);
    static_for<kBlockColumns>([&](int j) CONVKIT_FLATTENED {
      has_column_[j] = both(is_within(left + j, job.x.inputs), seat.column + j < job.x.kernel);
    });
    static_for<kRows * kBlockColumns>([&](int i) CONVKIT_FLATTENED { values_[i].clear(); });
    // Neighbours in memory ask for different rows, and in channels_last different columns.
    const auto slot = static_cast<unsigned>(
        kByWords ? seat.lane : left >> (job.x.stride < kBlockColumns ? 1 : 2));
    constexpr unsigned kAskedRows = kRows / larger(kRequests, 1);
    asked_row_ = opaque(static_cast<int>(slot % kAskedRows / kBlockRows) * job.y.stride +
                        static_cast<int>(slot % kBlockRows) * next_);
    asked_column_ = kByWords ? static_cast<int>(slot / kAskedRows % kBlockColumns) : 1;
    static_for<kSteps>([&](int step) CONVKIT_FLATTENED { load<false>(step); });
  }

  // Whether the next kSteps loads need no tests.
  CONVKIT_DEVICE bool are_inside() const {
    return both(both(top_ >= 0, top_ + (kSteps - 1) * job_.y.stride + next_ < end_),
                both(!kGradients || gradient_rows_ >= kSteps, kByWords || job_.input.column == 1));
  }

  // The next step's values take the place of those of `step`.
  template <bool kInside>
  CONVKIT_DEVICE void load(int step) {
    if constexpr (kGradients) {
      if (!kInside) gradients_[step] = {};
      if (kInside || gradient_rows_ > 0) gradients_[step].load(gradient_);
      --gradient_rows_;
      gradient_ = stepped(gradient_, 1, job_.gradient.row_bytes);
    }
    static_for<kBlockRows>([&](int i) CONVKIT_FLATTENED {
      char* const row = i == 0 ? first_ : stepped(first_, next_, job_.input.row_bytes);
      const bool has_row = kInside || is_within(top_ + i * next_, end_);
      static_for<kBlockColumns>([&](int j) CONVKIT_FLATTENED {
        Vector& value = values_[(step * kBlockRows + i) * kBlockColumns + j];
        const char* const from = (kInside && !kByWords) || j == 0
                                     ? row + j * sizeof(Element)
                                     : stepped(row, j, job_.input.column_bytes);
        if (!kInside) value.clear();
        if (both(has_row, has_column_[j])) value.load(from);
      });
    });
    top_ += job_.y.stride;
    first_ = stepped(first_, 1, job_.step_bytes);
  }

  // The registers hold too few loads to keep the memory busy, so the cache is asked for later ones.
  CONVKIT_DEVICE void ask_ahead() const {
    constexpr int kSkipped = kByWords ? 0 : kSteps;
    static_for<kRequests>([&](int request) CONVKIT_FLATTENED {
      const int down =
          (kSkipped + request * kSteps / larger(kRequests, 1)) * job_.y.stride + asked_row_;
      const char* const address = stepped(stepped(first_, down, job_.input.row_bytes),
                                          asked_column_, job_.input.column_bytes);
      if (is_within(top_ + down, end_)) prefetch(address);
    });
    if constexpr (kGradients && kRequests > 0) {
      const int down = thread_index() & (kSteps - 1);
      const char* const address = stepped(gradient_, down, job_.gradient.row_bytes);
      if (down < gradient_rows_) prefetch(address);
    }
  }

  CONVKIT_DEVICE float value(int step, int index, int channel) const {
    return values_[step * kBlockRows * kBlockColumns + index][channel];
  }
  // Of the result whose window the step begins.
  CONVKIT_DEVICE float gradient(int step, int channel) const { return gradients_[step][channel]; }

 private:
  using Vector = ChannelVector<Element, kChannels>;
  static constexpr int kRows = kSteps * kBlockRows;
  // Of ask_ahead(). As measured, float32 in channels_last loses by any.
  static constexpr int kRequests = sizeof(Element) == sizeof(uint16_t) ? 1 : kByWords ? 0 : 2;

  const BlockJob& job_;
  char* gradient_;
  int gradient_rows_;
  int top_;
  int next_;
  int end_;  // of the rows that the strip reads
  char* first_;
  int asked_row_;
  int asked_column_;
  bool has_column_[kBlockColumns];
  Vector values_[kRows * kBlockColumns];
  Vector gradients_[kSteps] = {};
};

}  // namespace convkit::gpu
