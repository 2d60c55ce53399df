// All products take float16 operands, so each tile is scaled by its largest exponent. Their error
// follows the tile's norm. So where most samples lie near one value, its level, that is taken out
// first, and the filter's response to it is added to the results.
#pragma once

#include "gpu/matrix_tiles/tiles.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {

// The places of a tile that hold samples, if those are dense.
struct HeldPlaces {
  Span rows;
  Span columns;

  CONVKIT_DEVICE HeldPlaces(const TileTensor& tensor, const TilePlace& place)
      : rows(TileTensor::held(tensor.y, place.y)), columns(TileTensor::held(tensor.x, place.x)) {}

  // This lane's, of some that are scattered so that no regular pattern looks even.
  CONVKIT_DEVICE int probed_row() const {
    return scattered_in(rows, own_lane(), own_lane() * kScatter);
  }
  CONVKIT_DEVICE int probed_column() const {
    return scattered_in(columns, own_lane() * kScatter, own_lane() * kScatter * kScatter);
  }

 private:
  static constexpr int kScatter = 13;

  // A place in the `part`-th of as many parts as there are lanes.
  CONVKIT_DEVICE static int scattered_in(const Span& span, int part, int shift) {
    const int fine = part % kWavefrontSize * kWavefrontSize + shift % kWavefrontSize;
    return span.first + fine * span.count / (kWavefrontSize * kWavefrontSize);
  }
};

// The value near which three quarters of the lanes' probes lie; else zero.
CONVKIT_DEVICE float common_level(const TileTensor& tensor, DType dtype, uint16_t probe) {
  constexpr float kNear = 0.25F;
  const float own = dtype == DType::kFloat16 ? widen(Float16{probe}) : widen(BFloat16{probe});
  const float level = from_lane(own, kWavefrontSize / 2);
  const int near = count_lanes(magnitude_of(own - level) < kNear * magnitude_of(level));
  return tensor.is_dense() && 4 * near >= 3 * kWavefrontSize && !is_suspect(magnitude_of(level))
             ? level
             : 0;
}

// The bits from which on a sample needs screening.
CONVKIT_DEVICE uint16_t least_trouble_of(DType dtype) {
  return Magnitudes<uint16_t>(dtype == DType::kFloat16 ? kNonFinite : kHuge, dtype).least;
}

// Takes the troubles and the level out of staged samples. With a level they are halved, so that
// the differences cannot overflow.
template <class Staged>
CONVKIT_DEVICE void clean(const Staged& staged, DType dtype, const HeldPlaces& held, float level,
                          int& flag) {
  int troubles = 0;
  const Span all{0, Staged::kSamples};
  with_half_element(dtype, [&](auto element) CONVKIT_FLATTENED {
    using Element = decltype(element);
    staged.template for_each<Element>(level != 0 ? held.rows : all, level != 0 ? held.columns : all,
                                      [&](Element& sample, int /*y*/, int /*x*/) CONVKIT_FLATTENED {
                                        float value = widen(sample);
                                        troubles |= screen(value);
                                        narrow(level != 0 ? (value - level) / 2 : value, sample);
                                      });
  });
  if (troubles != 0) atomicOr(&flag, troubles);
}

// What results that were staged unscaled still lack.
struct LevelResponse {
  const TileSet& filter;
  const float* sums;  // of the taps above and to the left of each
  // From a result's place to that of the sample which its first tap meets.
  int lag_y;
  int lag_x;
  float level;
  float scale;
  float bias;

  template <class Staged>
  CONVKIT_DEVICE void add_to(const Staged& staged, DType dtype, const HeldPlaces& held) const {
    with_half_element(dtype, [&](auto element) CONVKIT_FLATTENED {
      using Element = decltype(element);
      const Span all{0, Staged::kSamples};
      staged.template for_each<Element>(
          all, all, [&](Element& result, int y, int x) CONVKIT_FLATTENED {
            const float taps = sum_over({held.rows.first - (y + lag_y), held.rows.count},
                                        {held.columns.first - (x + lag_x), held.columns.count});
            narrow(widen(result) * scale + level * taps + bias, result);
          });
    });
  }

 private:
  // Of the taps that meet these places, if the first tap lies at zero.
  CONVKIT_DEVICE float sum_over(const Span& rows, const Span& columns) const {
    const auto taps_before = [](const Comb& comb, int place) CONVKIT_FLATTENED {
      return smaller(multiples_below(place, comb.step), comb.count);
    };
    const float* const top = sums + taps_before(filter.y, rows.first) * tap_pitch(filter);
    const float* const bottom =
        sums + taps_before(filter.y, rows.first + rows.count) * tap_pitch(filter);
    const int left = taps_before(filter.x, columns.first);
    const int right = taps_before(filter.x, columns.first + columns.count);
    return (bottom[right] - top[right]) - (bottom[left] - top[left]);
  }
};

}  // namespace convkit::gpu
