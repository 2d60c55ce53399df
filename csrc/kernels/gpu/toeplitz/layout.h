// Small planes of a 16-bit layer as a matrix product: pixels of the result by samples, summed over
// the pixels of the source. One operand is the samples' planes; the other is the filter, shifted
// for each result pixel. Sizes and layout, for the planner and the kernel.
#pragma once

#include "spectral/correlation.h"

namespace convkit::gpu {

constexpr int kToeplitzThreads = 256;
constexpr int kToeplitzWorkgroups = 3;  // that a processor's registers hold
constexpr int kPacketPixels = kVectorBytes / sizeof(uint16_t);

// A wavefront computes this block of the results of this many samples...
constexpr int kBlockRows = 2;
constexpr int kBlockColumns = 2 * kPacketPixels;
constexpr int kBlockSamples = 32;
// ...in steps that each read this many rows of the source, and as many columns as the block has.
constexpr int kStepRows = 4;

// The source of one axis, and the steps that a block takes over it.
struct ToeplitzAxis {
  struct Steps {
    int first;
    int count;
  };

  Run source;
  int padded;  // the source's count, in whole steps
  int filter;  // its extent
  int results;
  int margin;  // of zeros on both sides of the filter, as far as any step overshoots it

  ToeplitzAxis(const Comb& signal, const Comb& taps, const Comb& result, int step, int zeros)
      : source(signal.in_tile(0)),
        padded(round_up(source.count, step)),
        filter(taps.extent()),
        results(result.count),
        margin(zeros) {}

  // For `block` results from `first` on. Steps start at multiples of `unit`.
  CONVKIT_INLINE Steps steps(int first, int block, int step, int unit) const {
    const int begin = larger(first - source.position, 0) / unit * unit;
    const int end = smaller(first + block - 1 + filter - source.position, source.count);
    const int count = end > larger(first - source.position, 0) ? ceil_div(end - begin, step) : 0;
    return {smaller(begin, padded - count * step), count};
  }
};

// Shared memory holds the planes, each packet column after packet column; then the filter with its
// margins, each row twice, the second time shifted by one tap so that any eight taps are whole
// words; then perhaps the results, in whole blocks; then a flag. The pitches keep a fragment's
// lanes in different banks.
struct ToeplitzLayout {
  ToeplitzAxis y;
  ToeplitzAxis x;
  int samples;      // of a workgroup
  int plane_pitch;  // packets
  int copy_pitch;   // words
  int result_width;
  int result_pitch;  // words; zero if results go straight to device memory

  // `correlation` has one tile for each sample, and no stride.
  ToeplitzLayout(const Correlation& correlation, int slots)
      : y(correlation.left.y, correlation.right.y, correlation.result.y, kStepRows, kStepRows),
        x(correlation.left.x, correlation.right.x, correlation.result.x, kBlockColumns,
          2 * kBlockColumns),
        samples(slots),
        result_width(round_up(x.results, kBlockColumns)) {
    constexpr int kQuarter = 4;
    x.margin += x.source.position % 2;
    const auto odd_quarters = [](int size, int period) {
      return round_up(size + period - kQuarter, period) - period + kQuarter;
    };
    plane_pitch = odd_quarters(y.padded * x.padded / kPacketPixels, 2 * kQuarter);
    copy_pitch = odd_quarters(x.filter / 2 + 1 + x.margin, 4 * kQuarter);
    // Straight from a fragment, rows that do not fill its packets would be written in scraps.
    // Staging those of large planes would crowd out other workgroups.
    constexpr int kMostStagedPixels = 400;
    const int pixels = round_up(y.results, kBlockRows) * result_width;
    const bool is_staged = x.results % kPacketPixels != 0 && pixels <= kMostStagedPixels;
    result_pitch = is_staged ? odd_quarters(pixels / 2, 4 * kQuarter) : 0;
  }

  CONVKIT_INLINE int plane_packets() const { return samples * plane_pitch; }
  CONVKIT_INLINE int packets() const {
    return plane_packets() + (y.filter + 2 * y.margin) * 2 * copy_pitch *
                                 static_cast<int>(sizeof(uint32_t)) / kVectorBytes;
  }
  CONVKIT_INLINE int flag_offset() const {
    return packets() * kVectorBytes + samples * result_pitch * static_cast<int>(sizeof(uint32_t));
  }
  int shared_bytes() const { return flag_offset() + static_cast<int>(sizeof(int)); }

  CONVKIT_INLINE ToeplitzAxis::Steps steps_down(int row) const {
    return y.steps(row, kBlockRows, kStepRows, 1);
  }
  CONVKIT_INLINE ToeplitzAxis::Steps steps_across(int column) const {
    return x.steps(column, kBlockColumns, kBlockColumns, kPacketPixels);
  }
};

// The correlation in which one tile holds a whole plane.
inline Correlation whole_planes(const Problem& problem) {
  return correlation_of(problem, {coverage(problem.geometry.y, problem.result).whole,
                                  coverage(problem.geometry.x, problem.result).whole});
}

}  // namespace convkit::gpu
