// The filter of a workgroup: its spectrum, and its response to a constant.
#pragma once

#include "gpu/matrix_tiles/tiles.h"

namespace convkit::gpu {

// Its taps lie in shared memory as floats, below a row and beside a column of zeros.
class StagedFilter {
 public:
  CONVKIT_DEVICE StagedFilter(const TileSet& set, SharedAddress first)
      : set_(set), taps_(&shared_at<float>(first)), pitch_(set.x.count + 1) {}

  // A barrier follows.
  CONVKIT_DEVICE void load(int group, int column) const {
    constexpr int kInFlight = 4;
    const auto* const weight = static_cast<const uint16_t*>(set_.data) + group * set_.group_stride +
                               column * set_.major_stride;
#pragma unroll 1
    for (int first = thread_index(); first < size(); first += kInFlight * workgroup_size()) {
      uint32_t bits[kInFlight] = {};
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        int y = first + i * workgroup_size();
        const int x = take_digit(y, pitch_) - 1;
        if (both(x >= 0, is_within(--y, set_.y.count)))
          bits[i] = load_word(weight + (y * static_cast<int>(set_.y.stride) + x * static_cast<int>(set_.x.stride)));
      });
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        if (first + i * workgroup_size() >= size()) return;
        taps_[first + i * workgroup_size()] =
            set_.dtype == DType::kFloat16 ? half_of<Float16>(bits[i], 0) : half_of<BFloat16>(bits[i], 0);
      });
    }
  }

  // Divided by two to this power, the magnitudes of the taps add up to less than 4. So no product
  // of spectra overflows.
  CONVKIT_DEVICE int exponent() const {
    constexpr int kHeadroom = 14;  // for the sum of all taps
    constexpr int kLeastFaint = -96;
    float sum = 0;
    float faint_sum = 0;
#pragma unroll 4
    for (int i = lane_index(); i < size(); i += kWavefrontSize) {
      sum += magnitude_of(taps_[i]) * power_of_two(-kHeadroom);
      faint_sum += magnitude_of(taps_[i]);
    }
    const auto add = [](float a, float b) CONVKIT_FLATTENED { return a + b; };
    const int exponent = exponent_in_range(of_all_lanes(sum, add)) + kHeadroom;
    const int faint = exponent_in_range(of_all_lanes(faint_sum, add));
    return (exponent < kLeastFaint ? faint : exponent) - 1;
  }

  // The quarters of one block of the spectrum.
  template <int kFrequencies>
  CONVKIT_DEVICE void transform(int across, int down, int lag_y, int lag_x, int exponent,
                                BlockSums (&spectrum)[kQuarters]) const {
    const float scales[] = {power_of_two(-exponent / 2), power_of_two(exponent / 2 - exponent)};
    const auto basis_of = [](int frequencies, int first, int step, int lag) CONVKIT_FLATTENED {
      return Bases<kFrequencies>::template make<true>(
          frequencies, [&](int index) CONVKIT_FLATTENED { return 2 * ((first + index) * step + lag); });
    };
#pragma unroll 1
    for (int top = 0; top < set_.y.count; top += kBlockSide) {
      BlockSums rows[2] = {};
#pragma unroll 1
      for (int left = 0; left < set_.x.count; left += kBlockSide) {
        BlockSums taps;
        static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
          const int y = top + line_of(i / 2);
          const int x = left + depth_of(i / 2) + i % 2;
          const bool exists = both(y < set_.y.count, x < set_.x.count);
          taps.at[i] = taps_[exists ? (y + 1) * pitch_ + x + 1 : 0] * scales[0] * scales[1];
        });
        const Basis basis = basis_of(across, left, set_.x.step, lag_x);
        static_for<2>([&](int odd) CONVKIT_FLATTENED {
          add_product(rows[odd], basis.of[odd], taps.rounded<Float16>());
        });
      }
      const Basis basis = basis_of(down, top, set_.y.step, lag_y);
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        add_product(spectrum[quarter], rows[quarter % 2].rounded<Float16>(), basis.of[quarter / 2]);
      });
    }
  }

  // Replaces each tap by the sum of those above and to the left, itself included. The whole
  // workgroup calls it.
  CONVKIT_DEVICE void accumulate() const {
    const auto sum_lines = [&](int lines, int line_step, int length, int step) CONVKIT_FLATTENED {
      __syncthreads();
#pragma unroll 1
      for (int line = thread_index(); line < lines; line += workgroup_size()) {
        float sum = 0;
#pragma unroll 4
        for (int i = 0; i < length; ++i) taps_[line * line_step + i * step] = sum += taps_[line * line_step + i * step];
      }
    };
    sum_lines(set_.y.count + 1, pitch_, pitch_, 1);
    sum_lines(pitch_, 1, set_.y.count + 1, pitch_);
    __syncthreads();
  }

  // After accumulate(): the sum of the taps that meet these places, if the first tap lies at zero.
  CONVKIT_DEVICE float sum_over(const Span& rows, const Span& columns) const {
    const auto taps_before = [](const Comb& comb, int place) CONVKIT_FLATTENED {
      return smaller(multiples_below(place, comb.step), comb.count);
    };
    const float* const top = taps_ + taps_before(set_.y, rows.first) * pitch_;
    const float* const bottom = taps_ + taps_before(set_.y, rows.first + rows.count) * pitch_;
    const int left = taps_before(set_.x, columns.first);
    const int right = taps_before(set_.x, columns.first + columns.count);
    return (bottom[right] - top[right]) - (bottom[left] - top[left]);
  }

 private:
  CONVKIT_DEVICE int size() const { return (set_.y.count + 1) * pitch_; }

  const TileSet& set_;
  float* taps_;
  int pitch_;
};

}  // namespace convkit::gpu
