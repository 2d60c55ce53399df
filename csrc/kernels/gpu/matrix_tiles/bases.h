// The matrices of the transforms, as float16 blocks.
#pragma once

#include "gpu/device/blocks.h"
#include "gpu/matrix_tiles/layout.h"

namespace convkit::gpu {

CONVKIT_DEVICE void add_product(BlockSums& sums, const Block& a, const Block& b) {
  multiply<Float16>(sums, a, b);
}

template <int kTerms>
CONVKIT_DEVICE Block sum_of_products(const Block (&a)[kTerms], const Block (&b)[kTerms]) {
  return rough_sum<kTerms>([&](int i) CONVKIT_FLATTENED { return a[i]; },
                           [&](int i) CONVKIT_FLATTENED { return b[i]; });
}

// How far from the tile's middle a line or depth of one of the kSide blocks of a half lies. In this
// order the samples of a lane are neighbours.
template <int kSide>
CONVKIT_DEVICE int folded_place(int block, int index) {
  const int place = place_by_lanes(index);
  return (place / kLaneDepths * kSide + block) * kLaneDepths + place % kLaneDepths;
}

// Sums over a tile's frequencies would overflow float16 without it.
constexpr float kInverseScale = 1.0F / 32;

// Cosines and sines.
struct Basis {
  Block of[2];
};

template <int kFrequencies>
struct Bases {
  static constexpr int kRoots = MatrixShape{kFrequencies}.roots();
  // What a forward and an inverse transform in two dimensions leave to be done.
  static constexpr float kNormalisation =
      1.0F / (kFrequencies * kBlockSide * kFrequencies * kBlockSide);

  // A barrier follows.
  CONVKIT_DEVICE static void fill_roots() {
#pragma unroll 1
    for (int i = thread_index(); i < kRoots; i += workgroup_size()) {
      const Complex<float> root = turn(static_cast<float>(i) / kRoots);
      shared_at<uint32_t>(shared_start() + i * sizeof(uint32_t)) =
          pair_of<Float16>(root.re, root.im);
    }
  }

  // For a block of frequencies, which are the lines or else the depths. halves(i) is twice the
  // position of the other index.
  template <bool kFrequencyLines, class Halves>
  CONVKIT_DEVICE static Basis make(int frequencies, const Halves& halves) {
    // Keeps the angles positive.
    constexpr int kWholeTurns = 4 * kRoots;
    Basis basis;
    static_for<kBlockWords>([&](int w) CONVKIT_FLATTENED {
      uint32_t roots[2];
      static_for<2>([&](int i) CONVKIT_FLATTENED {
        const int depth = depth_of(w) + i;
        const int frequency = frequencies * kBlockSide + (kFrequencyLines ? line_of(w) : depth);
        const unsigned angle =
            (2 * frequency + 1) *
            static_cast<unsigned>(halves(kFrequencyLines ? depth : line_of(w)) + kWholeTurns);
        roots[i] = shared_at<uint32_t>(shared_start() + angle % kRoots * sizeof(uint32_t));
      });
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        basis.of[odd].words[w] = joined(roots[0], odd, roots[1], odd);
      });
    });
    return basis;
  }

  // For taps from `first` on, which are the lines unless the frequencies are.
  template <bool kFrequencyLines>
  CONVKIT_DEVICE static Basis of_taps(int frequencies, int first, int step, int lag) {
    return make<kFrequencyLines>(frequencies, [&](int index) CONVKIT_FLATTENED {
      return 2 * ((first + index) * step + lag);
    });
  }

  // Of a folded tile, forward or back.
  template <int kSide, bool kForward>
  struct Table {
    SharedAddress first;

    CONVKIT_DEVICE SharedAddress at(int odd, int frequencies, int block) const {
      return first + ((frequencies * kSide + block) * 2 + odd) * kBlockBytes;
    }

    // Wavefronts take turns, from the last one down or from the first one up. A barrier follows.
    CONVKIT_DEVICE void fill(bool from_last) const {
      const int wavefronts = workgroup_size() / kWavefrontSize;
#pragma unroll 1
      for (int i = from_last ? wavefronts - 1 - wavefront_index() : wavefront_index();
           i < kFrequencies * kSide; i += wavefronts) {
        Basis basis = make<kForward>(i / kSide, [&](int index) CONVKIT_FLATTENED {
          return 2 * folded_place<kSide>(i % kSide, index) + 1;
        });
        static_for<2>([&](int odd) CONVKIT_FLATTENED {
          if (!kForward) scale_block(basis.of[odd], kInverseScale);
          keep_block(at(odd, i / kSide, i % kSide), basis.of[odd]);
        });
      }
    }
  };
};

// A quarter's index has a bit for being odd along x, and above it one for y. A spectrum's quarter
// `to` gets quarter `from` of the signal times quarter from ^ to of the filter, with this sign.
CONVKIT_INLINE constexpr bool is_subtracted(int to, int from) {
  const int flips = to & ~from;
  return flips == 1 || flips == 2;
}

CONVKIT_DEVICE Block product_quarter(int quarter, const Block (&bins)[kQuarters],
                                     const Block (&taps)[kQuarters]) {
  Block sums{};
  static_for<kBlockWords * kQuarters>([&](int i) CONVKIT_FLATTENED {
    const int w = i / kQuarters;
    const int own = i % kQuarters;
    const uint32_t bin = bins[own].words[w];
    sums.words[w] = times_plus(is_subtracted(quarter, own) ? negated(bin) : bin,
                               taps[own ^ quarter].words[w], sums.words[w]);
  });
  return sums;
}

CONVKIT_DEVICE void multiply_spectra(Block (&bins)[kQuarters], const Block (&taps)[kQuarters]) {
  Block products[kQuarters];
  static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
    products[quarter] = product_quarter(quarter, bins, taps);
  });
  static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED { bins[quarter] = products[quarter]; });
}

// Between four mirror images and their even and odd parts, either way. An image's index has a bit
// for the left half, and above it one for the upper.
CONVKIT_DEVICE void mirror(float (&values)[kQuarters], float scale, float bias) {
  const float lower = values[0] * scale + bias;
  const float upper = values[2] * scale;
  const float even[] = {lower + values[1] * scale, upper + values[3] * scale};
  const float odd[] = {lower - values[1] * scale, upper - values[3] * scale};
  values[0] = even[0] + even[1];
  values[1] = odd[0] + odd[1];
  values[2] = even[0] - even[1];
  values[3] = odd[0] - odd[1];
}

}  // namespace convkit::gpu
