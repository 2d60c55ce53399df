// The steps of a wide tile's transform, for one wavefront. One table of cosines and sines serves
// all.
#pragma once

#include "gpu/matrix_tiles/stripe.h"

namespace convkit::gpu {

// Of that table, so that sums over 128 x 128 samples stay within float16.
constexpr float kWideBasisScale = 0.25F;

template <int kShape>
class WideTransform {
 public:
  static constexpr int kFrequencies = kWideShapes[kShape].frequencies;
  static constexpr int kSide = kWideShapes[kShape].signal;
  static constexpr int kResident = wide_resident(kWideShapes[kShape]);
  using Roots = Bases<kFrequencies>;
  // Its lines are this wavefront's frequencies along x. The depths are rows, or frequencies along
  // y.
  using Columns = Block[kQuarters][kSide];
  using Spectrum = Block[kFrequencies][kQuarters];

  const int wavefront = own_wavefront();

  CONVKIT_DEVICE explicit WideTransform(const WideLayout& layout)
      : layout_(layout), table_{shared_start() + layout.basis} {}

  CONVKIT_DEVICE bool has_stripe() const { return kSide == kFrequencies || wavefront < kSide; }
  CONVKIT_DEVICE Stripe<kSide> stripe(int buffer, int index) const {
    return {shared_start() + buffer + index * layout_.stripe_bytes, index};
  }

  // The whole workgroup calls it, and a barrier follows.
  CONVKIT_DEVICE void fill_table() const {
    Roots::fill_roots();
    __syncthreads();
#pragma unroll 2
    for (int block = 0; block < kSide; ++block) {
      Basis basis = Roots::template make<true>(wavefront, [&](int index) CONVKIT_FLATTENED {
        return 2 * (block * kBlockSide + index) + 1;
      });
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        scale_block(basis.of[odd], kWideBasisScale);
        keep_block(table_.at(odd, wavefront, block), basis.of[odd]);
      });
    }
  }

  // Each stripe is scaled by its own exponent, which spares a barrier.
  CONVKIT_DEVICE void fold(const Stripe<kSide>& own, uint16_t largest, DType dtype) const {
    const int exponent = scale_exponent(largest, dtype);
    if (own_lane() == 0) exponents()[own.index] = exponent;
    with_half_element(dtype, [&](auto element) CONVKIT_FLATTENED {
      own.template fold<decltype(element)>(power_of_two(-exponent));
    });
  }

  // Of the folded tile in `buffer`, between two barriers. Returns the exponent by which it is
  // scaled.
  CONVKIT_DEVICE int transform_rows(int buffer, Columns& columns) const {
    constexpr int kLeastDifference = -100;
    int exponent = exponents()[0];
    static_for<kSide>([&](int y)
                          CONVKIT_FLATTENED { exponent = larger(exponent, exponents()[y]); });
    static_for<2>([&](int odd) CONVKIT_FLATTENED {
      Block cosines[kSide];
      static_for<kSide>(
          [&](int x) CONVKIT_FLATTENED { cosines[x] = kept_left(table_.at(odd, wavefront, x)); });
      static_for<2 * kSide>([&](int j) CONVKIT_FLATTENED {
        const int quarter = j % 2 * 2 + odd;
        const int y = j / 2;
        columns[quarter][y] = rough_sum<kSide>(
            [&](int x) CONVKIT_FLATTENED { return cosines[x]; },
            [&](int x) CONVKIT_FLATTENED { return stripe(buffer, y).folded(quarter, x); });
      });
    });
    static_for<kSide>([&](int y) CONVKIT_FLATTENED {
      const float scale = power_of_two(larger(exponents()[y] - exponent, kLeastDifference));
      static_for<kQuarters>([&](int quarter)
                                CONVKIT_FLATTENED { scale_block(columns[quarter][y], scale); });
    });
    return exponent;
  }

  // Into the two quarters that are `odd` along y. Flat data has few large bins, whose errors would
  // not average out, so these sums are float32.
  CONVKIT_DEVICE void transform_columns(const Columns& columns, int odd, int down,
                                        Block (&bins)[kQuarters]) const {
    BlockSums sums[2] = {};
    static_for<kSide>([&](int y) CONVKIT_FLATTENED {
      const Block cosines = kept_right(table_.at(odd, down, y));
      static_for<2>(
          [&](int i) CONVKIT_FLATTENED { add_product(sums[i], columns[2 * odd + i][y], cosines); });
    });
    static_for<2>([&](int i) CONVKIT_FLATTENED { bins[2 * odd + i] = sums[i].rounded<Float16>(); });
  }

  CONVKIT_DEVICE void transform_columns(const Columns& columns, Spectrum& spectrum) const {
    static_for<2 * kFrequencies>([&](int i) CONVKIT_FLATTENED {
      transform_columns(columns, i / kFrequencies, i % kFrequencies, spectrum[i % kFrequencies]);
    });
  }

  // Into the stripes of `buffer`. A barrier follows.
  CONVKIT_DEVICE void invert_columns(const Spectrum& spectrum, int buffer) const {
#pragma unroll 1
    for (int y = 0; y < kSide; ++y) {
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        Block cosines[kFrequencies];
        static_for<kFrequencies>([&](int down) CONVKIT_FLATTENED {
          cosines[down] = transposed_left(table_.at(odd, down, y));
        });
        static_for<2>([&](int i) CONVKIT_FLATTENED {
          const int quarter = 2 * odd + i;
          keep_block(block_in(stripe(buffer, y), wavefront, quarter),
                     rough_sum<kFrequencies>(
                         [&](int down) CONVKIT_FLATTENED { return cosines[down]; },
                         [&](int down) CONVKIT_FLATTENED { return spectrum[down][quarter]; }));
        });
      });
    }
  }

  // In place.
  CONVKIT_DEVICE void invert_rows(const Stripe<kSide>& own, DType dtype, float scale,
                                  float bias) const {
    Spectrum rows;
    static_for<kFrequencies * kQuarters>([&](int i) CONVKIT_FLATTENED {
      rows[i / kQuarters][i % kQuarters] = kept_left(block_in(own, i / kQuarters, i % kQuarters));
    });
    sync_wavefront();
#pragma unroll 1
    for (int x = 0; x < kSide; ++x) {
      BlockSums sums[kQuarters] = {};
      static_for<2 * kFrequencies>([&](int j) CONVKIT_FLATTENED {
        const int odd = j % 2;
        const Block cosines = transposed_right(table_.at(odd, j / 2, x));
        static_for<2>([&](int i) CONVKIT_FLATTENED {
          add_product(sums[2 * i + odd], rows[j / 2][2 * i + odd], cosines);
        });
      });
      with_half_element(dtype, [&](auto element) CONVKIT_FLATTENED {
        own.template unfold<decltype(element)>(x, sums, scale, bias);
      });
    }
  }

 private:
  CONVKIT_DEVICE int* exponents() const {
    return &shared_at<int>(shared_start() + layout_.exponents);
  }
  CONVKIT_DEVICE static SharedAddress block_in(const Stripe<kSide>& stripe, int across,
                                               int quarter) {
    return stripe.first + (across * kQuarters + quarter) * kBlockBytes;
  }

  const WideLayout& layout_;
  typename Roots::template Table<kSide, true> table_;
};

}  // namespace convkit::gpu
