// The filter of a workgroup: its spectrum, and the sums of its taps.
#pragma once

#include "gpu/matrix_tiles/tiles.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {

constexpr float kMostFilterNorm = 4;

// Whether results near the limit may overflow, though they fit. The exponents are those by which
// the results and the filter were scaled, and a scaled sample is less than two.
CONVKIT_DEVICE bool may_overflow(DType dtype, int result_exponent, int filter_exponent, float level,
                                 float bias, int terms = 1) {
  constexpr float kNearFloat16Limit = 65000;
  const float most =
      static_cast<float>(terms) *
      (scaled_by_power(2 * kMostFilterNorm, result_exponent) + magnitude_of(bias) +
       (level != 0 ? magnitude_of(level) * scaled_by_power(kMostFilterNorm, filter_exponent) : 0));
  return dtype == DType::kFloat16 ? most >= kNearFloat16Limit : is_suspect(most);
}

class StagedFilter {
 public:
  // With byte offsets in shared memory. `notes` has two words for each wavefront.
  CONVKIT_DEVICE StagedFilter(const TileSet& set, int taps, int notes, int rows)
      : set_(set),
        taps_(&shared_at<float>(shared_start() + taps)),
        norms_(&shared_at<float>(shared_start() + notes)),
        rows_(shared_start() + rows),
        pitch_(tap_pitch(set)) {}

  // A barrier follows.
  CONVKIT_DEVICE void load(int group, int column, int term, const Divider& by_pitch) const {
    constexpr int kInFlight = 8;
    const auto* const weight = static_cast<const uint16_t*>(set_.data) + group * set_.group_stride +
                               column * set_.major_stride + term * set_.minor_stride;
    float norm = 0;
    float faint_norm = 0;
#pragma unroll 1
    for (int first = thread_index(); first < size(); first += kInFlight * workgroup_size()) {
      uint32_t bits[kInFlight] = {};
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        int y = first + i * workgroup_size();
        const int x = by_pitch.take_small_digit(y) - 1;
        if (both(is_within(x, set_.x.count), is_within(--y, set_.y.count)))
          bits[i] = load_word(
              weight + (y * static_cast<int>(set_.y.stride) + x * static_cast<int>(set_.x.stride)));
      });
      static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
        const float tap = set_.dtype == DType::kFloat16 ? half_of<Float16>(bits[i], 0)
                                                        : half_of<BFloat16>(bits[i], 0);
        norm += magnitude_of(tap) * power_of_two(-kHeadroom);
        faint_norm += magnitude_of(tap);
        if (first + i * workgroup_size() < size()) taps_[first + i * workgroup_size()] = tap;
      });
    }
    const auto add = [](float a, float b) CONVKIT_FLATTENED { return a + b; };
    norm = of_all_lanes(norm, add);
    faint_norm = of_all_lanes(faint_norm, add);
    if (own_lane() < 2)
      norms_[2 * wavefront_index() + own_lane()] = own_lane() == 0 ? norm : faint_norm;
  }

  // Divided by two to this power, the magnitudes of the taps add up to less than
  // kMostFilterNorm. So no product of spectra overflows.
  CONVKIT_DEVICE int exponent() const {
    constexpr int kLeastFaint = -96;
    float norm = 0;
    float faint_norm = 0;
#pragma unroll 4
    for (int i = 0; i < wavefronts(); ++i) {
      norm += norms_[2 * i];
      faint_norm += norms_[2 * i + 1];
    }
    const int exponent = exponent_in_range(norm) + kHeadroom;
    return (exponent < kLeastFaint ? exponent_in_range(faint_norm) : exponent) - 1;
  }

  // A barrier follows.
  template <int kFrequencies>
  CONVKIT_DEVICE void transform_rows(int lag, int exponent) const {
    const float scales[] = {power_of_two(-exponent / 2),
                            power_of_two(exponent / 2 - exponent + kTapGain)};
#pragma unroll 1
    for (int index = wavefront_index(); index / kFrequencies * kBlockSide < set_.y.count;
         index += wavefronts()) {
      BlockSums rows[2] = {};
#pragma unroll 1
      for (int left = 0; left < set_.x.count; left += kBlockSide) {
        BlockSums taps;
        static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
          const int y = index / kFrequencies * kBlockSide + line_of(i / 2);
          const int x = left + depth_of(i / 2) + i % 2;
          const bool exists = both(y < set_.y.count, x < set_.x.count);
          taps.at[i] = taps_[exists ? (y + 1) * pitch_ + x + 1 : 0] * scales[0] * scales[1];
        });
        const Basis basis = Bases<kFrequencies>::template of_taps<true>(index % kFrequencies, left,
                                                                        set_.x.step, lag);
        static_for<2>([&](int odd) CONVKIT_FLATTENED {
          add_product(rows[odd], basis.of[odd], taps.rounded<Float16>());
        });
      }
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        keep_block(rows_ + (2 * index + odd) * kBlockBytes, rows[odd].rounded<Float16>());
      });
    }
  }

  // The quarters of one block of the spectrum.
  template <int kFrequencies>
  CONVKIT_DEVICE void transform_columns(int across, int down, int lag,
                                        BlockSums (&spectrum)[kQuarters]) const {
#pragma unroll 1
    for (int top = 0, index = across; top < set_.y.count;
         top += kBlockSide, index += kFrequencies) {
      const Basis basis = Bases<kFrequencies>::template of_taps<true>(down, top, set_.y.step, lag);
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        const Block rows = kept_left(rows_ + (2 * index + odd) * kBlockBytes);
        static_for<2>([&](int i) CONVKIT_FLATTENED {
          add_product(spectrum[2 * i + odd], rows, basis.of[i]);
        });
      });
    }
    for (BlockSums& quarter : spectrum) {
      for (float& bin : quarter.at) bin *= power_of_two(-kTapGain);
    }
  }

  // Replaces each tap by the sum of those above and to the left, itself included. One wavefront
  // calls it, and a barrier follows.
  CONVKIT_DEVICE void accumulate() const {
    constexpr int kInFlight = 8;
#pragma unroll 1
    for (int axis = 0; axis < 2; ++axis) {
      const int lines = axis == 0 ? set_.y.count : set_.x.count;
      const int length = axis == 0 ? set_.x.count : set_.y.count;
      const int step = axis == 0 ? 1 : pitch_;
      sync_wavefront();
#pragma unroll 1
      for (int line = own_lane(); line < lines; line += kWavefrontSize) {
        float* first = taps_ + pitch_ + 1 + line * (pitch_ + 1 - step);
        float sum = 0;
#pragma unroll 1
        for (int left = length; left > 0; left -= kInFlight, first += kInFlight * step) {
          float taps[kInFlight] = {};
          static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
            if (i < left) taps[i] = first[i * step];
          });
          static_for<kInFlight>([&](int i) CONVKIT_FLATTENED {
            sum += taps[i];
            if (i < left) first[i * step] = sum;
          });
        }
      }
    }
  }

  CONVKIT_DEVICE const float* sums() const { return taps_; }
  CONVKIT_DEVICE int size() const { return (set_.y.count + 1) * pitch_; }

 private:
  static constexpr int kHeadroom = 14;  // as an exponent, for the sum of all taps
  // Likewise, within the transform. It keeps a large filter's taps from being subnormal.
  static constexpr int kTapGain = 12;

  CONVKIT_DEVICE static int wavefronts() { return workgroup_size() / kWavefrontSize; }

  const TileSet& set_;
  float* taps_;
  float* norms_;
  SharedAddress rows_;
  int pitch_;
};

}  // namespace convkit::gpu
