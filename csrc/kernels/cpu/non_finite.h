// Keeps NaN and Inf local: tiles load them as zero, and this writes NaN over the results that they
// reach in a direct convolution.
#pragma once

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

inline void mark_non_finite(const Correlation& correlation, int64_t sample, int64_t group) {
  const TileSet& left = correlation.left;
  const TileSet& result = correlation.result;
  const TopBits bits(left.dtype);
  const int64_t width = result.x.count;
  std::vector<int> nearest;
  // First along rows: which columns of results each row of samples reaches.
  std::vector<char> reaches(left.y.count * width);
  for (int y = 0; y < left.y.count; ++y) {
    const int64_t row = group * left.group_stride + sample * left.major_stride + y * left.y.stride;
    const auto is_bad = [&](int x) {
      for (int64_t term = 0; term < correlation.extents.terms; ++term) {
        if (bits.is_non_finite(left.data, row + term * left.minor_stride + x * left.x.stride))
          return true;
      }
      return false;
    };
    spread(left.x, correlation.right.x, result.x, nearest, is_bad,
           [&](int x) { reaches[y * width + x] = 1; });
  }
  for (int x = 0; x < width; ++x) {
    const int64_t top =
        group * result.group_stride + sample * result.major_stride + x * result.x.stride;
    spread(
        left.y, correlation.right.y, result.y, nearest,
        [&](int y) { return reaches[y * width + x] != 0; },
        [&](int y) {
          for (int64_t channel = 0; channel < correlation.extents.columns; ++channel) {
            bits.of(result.data, top + channel * result.minor_stride + y * result.y.stride) =
                TopBits::kNan;
          }
        });
  }
}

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
    pool.run(static_cast<int64_t>(planes.size()), [&](int64_t i) {
      mark_non_finite(correlation_, planes[i] / groups, planes[i] % groups);
    });
  }

 private:
  const Correlation& correlation_;
  std::vector<std::atomic<bool>> is_spoiled_;
};

}  // namespace convkit::cpu::CONVKIT_ISA
