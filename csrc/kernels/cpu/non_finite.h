// Keeps NaN and Inf local: tiles load them as zero, and this writes NaN over the results that they
// reach in a direct convolution.
#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

#include "cpu/simd.h"

namespace convkit::cpu::CONVKIT_ISA {

template <class Vector>
void zero_non_finite(Complex<Vector>* line, int count) {
  for (int i = 0; i < count; ++i) {
    for (Vector* values : {&line[i].re, &line[i].im})
      *values = *values - *values == 0 ? *values : Vector{};
  }
}

// Calls hit(result) for each result along one axis that reads a sample for which is_bad(sample).
// `nearest[p]` is the first bad position among p, p + dilation, p + 2 * dilation, ...
template <class IsBad, class Hit>
void spread(const Comb& signal, const Comb& filter, const Comb& result, std::vector<int>& nearest,
            const IsBad& is_bad, const Hit& hit) {
  const int positions = result.extent() + filter.extent() - 1;
  const Run run = signal.between(0, positions);
  bool found = false;
  for (int i = 0; i < run.count; ++i) {
    if (!is_bad(run.first + i)) continue;
    if (!found) nearest.assign(positions, positions);
    found = true;
    nearest[run.position + i * signal.step] = run.position + i * signal.step;
  }
  if (!found) return;
  for (int position = positions - filter.step - 1; position >= 0; --position) {
    nearest[position] = smaller(nearest[position], nearest[position + filter.step]);
  }
  for (int i = 0; i < result.count; ++i) {
    if (nearest[int64_t{i} * result.step] - i * result.step < filter.extent()) hit(i);
  }
}

// Marks one plane of all results. Rows of samples without a non-finite value are only read.
class Footprint {
 public:
  explicit Footprint(const Correlation& correlation)
      : correlation_(correlation),
        bits_(correlation.left.dtype),
        words_(ceil_div(correlation.result.x.count, kWordBits)),
        marked_((correlation.result.y.count + 1) * words_) {}

  void mark(int64_t sample, int64_t group) {
    const TileSet& left = correlation_.left;
    const TileSet& result = correlation_.result;
    std::fill(marked_.begin(), marked_.end(), 0);
    for (int y = 0; y < left.y.count; ++y)
      add_row(y, group * left.group_stride + sample * left.major_stride + y * left.y.stride);
    for (int64_t channel = 0; channel < correlation_.extents.columns; ++channel) {
      write(group * result.group_stride + sample * result.major_stride +
            channel * result.minor_stride);
    }
  }

 private:
  using Word = uint64_t;
  static constexpr int kWordBits = 64;

  void add_row(int y, int64_t first) {
    const TileSet& left = correlation_.left;
    const Comb& filter = correlation_.right.y;
    const Comb& rows = correlation_.result.y;
    is_bad_.assign(left.x.count, 0);
    uint8_t any = 0;
    for (int64_t term = 0; term < correlation_.extents.terms; ++term)
      any |= scan(first + term * left.minor_stride, is_bad_.data());
    if (any == 0) return;
    Word* const reached = &marked_[rows.count * words_];
    std::fill_n(reached, words_, 0);
    spread(
        left.x, correlation_.right.x, correlation_.result.x, nearest_,
        [&](int x) { return is_bad_[x] != 0; },
        [&](int x) { reached[x / kWordBits] |= Word{1} << x % kWordBits; });
    for (int tap = 0; tap < filter.count; ++tap) {
      int row = left.y.offset + y * left.y.step - tap * filter.step;
      if (row < 0 || take_digit(row, rows.step) != 0 || row >= rows.count) continue;
      for (int64_t word = 0; word < words_; ++word) marked_[row * words_ + word] |= reached[word];
    }
  }

  // Returns whether any sample of one row is not finite.
  uint8_t scan(int64_t first, uint8_t* __restrict is_bad) const {
    const TileSet& left = correlation_.left;
    const uint16_t* const tops = &bits_.of(left.data, first);
    const uint16_t exponent = bits_.exponent;
    const int count = left.x.count;
    const int64_t step = left.x.stride * bits_.size / static_cast<int>(sizeof(uint16_t));
    uint8_t any = 0;
    // With the step as a constant, the compiler vectorizes the loop.
    const auto along = [&](auto spacing) CONVKIT_FLATTENED {
      for (int64_t x = 0; x < count; ++x) {
        const uint8_t bad = (tops[x * spacing] & exponent) == exponent ? 1 : 0;
        is_bad[x] |= bad;
        any |= bad;
      }
    };
    if (step == 2) {
      along(Constant<2>{});
    } else {
      along(step);
    }
    return any;
  }

  void write(int64_t corner) const {
    const TileSet result = correlation_.result;
    for (int y = 0; y < result.y.count; ++y) {
      for (int64_t word = 0; word < words_; ++word) {
        for (Word rest = marked_[y * words_ + word]; rest != 0; rest &= rest - 1) {
          const int64_t x = word * kWordBits + __builtin_ctzll(rest);
          bits_.of(result.data, corner + y * result.y.stride + x * result.x.stride) = TopBits::kNan;
        }
      }
    }
  }

  const Correlation& correlation_;
  TopBits bits_;
  int64_t words_;             // of a row
  std::vector<Word> marked_;  // a bit for each result, then one row that a row of samples reaches
  std::vector<uint8_t> is_bad_;
  std::vector<int> nearest_;
};

// The samples and groups in which some thread has met a non-finite value.
class SpoiledPlanes {
 public:
  explicit SpoiledPlanes(const Correlation& correlation)
      : correlation_(correlation), is_spoiled_(correlation.batch * correlation.extents.groups) {}

  void add(int64_t sample, int64_t group) {
    is_spoiled_[sample * correlation_.extents.groups + group] = true;
  }

  // After all results are written.
  void mark(const Pool& pool) const {
    std::vector<int64_t> planes;
    for (size_t plane = 0; plane < is_spoiled_.size(); ++plane) {
      if (is_spoiled_[plane]) planes.push_back(static_cast<int64_t>(plane));
    }
    const int64_t groups = correlation_.extents.groups;
    const auto count = static_cast<int64_t>(planes.size());
    const int64_t tasks = smaller(count, pool.threads);
    pool.run(tasks, [&](int64_t task) {
      Footprint footprint(correlation_);
      const Range own = Range::part(count, task, tasks);
      for (int64_t i = own.first; i < own.stop; ++i)
        footprint.mark(planes[i] / groups, planes[i] % groups);
    });
  }

 private:
  const Correlation& correlation_;
  std::vector<std::atomic<bool>> is_spoiled_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
