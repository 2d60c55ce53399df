// Weight gradients. In each round the wavefronts of a workgroup fold a tile each, in shared memory.
// Then each takes one block of the frequencies along x, and adds up the products of the pairs'
// spectra there. That sum is inverted once.
#include "gpu/matrix_tiles/sum_job.h"

namespace convkit::gpu {
namespace {

struct PairJob : SumJob {
  MatrixLayout layout;
};

template <int kShape>
class PairSums {
 public:
  static constexpr int kFrequencies = kMatrixShapes[kShape].frequencies;
  static constexpr int kSignal = kMatrixShapes[kShape].signal;
  static constexpr int kImage = kMatrixShapes[kShape].image;
  // Teams take the pairs of a round in turn. A wavefront that is left over fetches for all
  // meanwhile.
  static constexpr int kTeams = kSumWavefronts / kFrequencies;
  static constexpr bool kHasFetcher = kTeams * kFrequencies < kSumWavefronts;
  static constexpr int kSignalBytes = MatrixShape::tile_bytes(kSignal);
  static constexpr int kPairBytes = kMatrixShapes[kShape].pair_bytes();
  using Roots = Bases<kFrequencies>;

  CONVKIT_DEVICE PairSums(const PairJob& job, int workgroup)
      : job_(job),
        basis_{shared_start() + job.layout.basis},
        image_basis_{kSignal == kImage ? basis_.first : shared_start() + job.layout.inverse_basis},
        own_(job.place_of(workgroup)) {}

  CONVKIT_DEVICE int pairs() const { return job_.pairs(own_); }

  CONVKIT_DEVICE void fill_bases() const {
    basis_.fill(true);
    if (kSignal != kImage) image_basis_.fill(false);
  }

  CONVKIT_DEVICE void fetch(int pair, bool is_gradient) const {
    with_tile(pair, is_gradient,
              [](const auto& staged, const TileTensor& tensor, const TilePlace& place)
                  CONVKIT_FLATTENED { staged.fetch(tensor, place); });
    close_copies();
  }

  CONVKIT_DEVICE void fold(int pair, bool is_gradient) const {
    await_copies<0>();
    if (kHasFetcher) __syncthreads();
    with_tile(pair, is_gradient,
              [&](const auto& staged, const TileTensor& tensor, const TilePlace& place)
                  CONVKIT_FLATTENED {
                    const int exponent = fold_tile(staged, tensor, place);
                    if (own_lane() == 0) exponents(pair)[is_gradient ? 1 : 0] = exponent;
                  });
  }

  // The sums count in units of the largest pair so far.
  CONVKIT_DEVICE void add(int pair, int across) {
    const int exponent = exponents(pair)[0] + exponents(pair)[1];
    if (any_lane(exponent > exponent_)) {
      const float scale = scaled_by_power(1, exponent_ - exponent);
      for_each_sum([&](float& sum) CONVKIT_FLATTENED { sum *= scale; });
      exponent_ = exponent;
    }
    Block signals[kQuarters][kSignal];
    Block gradients[kQuarters][kImage];
    transform_rows<false>(signal(pair), basis_, across, 1, signals);
    transform_rows<true>(gradient(pair), image_basis_, across,
                         power_of_two(larger(exponent - exponent_, -kMostGain)), gradients);
    static_for<kFrequencies>([&](int down) CONVKIT_FLATTENED {
      const ColumnBasis<kSignal> basis(basis_, down);
      BlockSums bins[kQuarters];
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        bins[quarter] = basis.transform(signals, quarter);
      });
      const auto image_basis = [&]() CONVKIT_FLATTENED {
        if constexpr (kSignal == kImage) {
          return basis;
        } else {
          return ColumnBasis<kImage>(image_basis_, down);
        }
      }();
      static_for<kQuarters>([&](int other) CONVKIT_FLATTENED {
        const BlockSums factors = image_basis.transform(gradients, other);
        static_for<kQuarters * 2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
          const int own = i % kQuarters;
          const float bin = bins[own].at[i / kQuarters];
          sums_[down][own ^ other].at[i / kQuarters] +=
              (is_subtracted(own ^ other, own) ? -bin : bin) * factors.at[i / kQuarters];
        });
      });
    });
  }

  // The whole workgroup calls it, once the tiles' room is free.
  CONVKIT_DEVICE void invert(int across) {
    constexpr int kHeadroom = 8;  // so that sums over all frequencies fit float16
    float most = 0;
    for_each_sum([&](float sum) CONVKIT_FLATTENED { most = fmaxf(most, magnitude_of(sum)); });
    const int exponent =
        exponent_in_range(same_bits<float>(largest_of_lanes(same_bits<uint32_t>(most)))) -
        kHeadroom;
    const float scale = scaled_by_power(1, smaller(-exponent, kMostGain));
    for_each_sum([&](float& sum) CONVKIT_FLATTENED { sum *= scale; });
    Block bins[kFrequencies][kQuarters];
    static_for<kFrequencies * kQuarters>([&](int i) CONVKIT_FLATTENED {
      bins[i / kQuarters][i % kQuarters] =
          sums_[i / kQuarters][i % kQuarters].template rounded<Float16>();
    });
#pragma unroll 1
    for (int top = 0; top < job_.partial.y.count; top += kBlockSide) {
      BlockSums rows[2] = {};
      static_for<kFrequencies>([&](int down) CONVKIT_FLATTENED {
        const Basis basis = Roots::template of_taps<false>(down, top, job_.step_y, job_.lag_y);
        static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
          add_product(rows[quarter % 2], basis.of[quarter / 2], bins[down][quarter]);
        });
      });
      job_.write_taps<kFrequencies, kTeams * kFrequencies>(
          own_, across, top, {rows[0].rounded<Float16>(), rows[1].rounded<Float16>()},
          Roots::kNormalisation / scale, exponent_, shared_start() + job_.layout.sources);
    }
  }

 private:
  static constexpr int kMostGain = 100;  // as an exponent

  CONVKIT_DEVICE static unsigned slot(unsigned pair) { return pair % (2 * kRoundPairs); }
  CONVKIT_DEVICE StagedTile<kSignal> signal(int pair) const {
    return {shared_start() + job_.layout.sources + slot(pair) * kPairBytes};
  }
  CONVKIT_DEVICE StagedTile<kImage> gradient(int pair) const {
    return {signal(pair).first + kSignalBytes};
  }
  CONVKIT_DEVICE int* exponents(int pair) const {
    return &shared_at<int>(shared_start() + job_.layout.notes) + 2 * slot(pair);
  }

  // Calls visit(staged tile, tensor, place), if there is such a pair. Tiles of one size share the
  // code.
  template <class Visit>
  CONVKIT_DEVICE void with_tile(int pair, bool is_gradient, const Visit& visit) const {
    if (pair >= pairs()) return;
    const TileTensor& tensor = job_.tensor(is_gradient);
    const TilePlace place = job_.tile(own_, pair, is_gradient);
    if (kSignal != kImage && is_gradient) {
      visit(gradient(pair), tensor, place);
    } else {
      visit(StagedTile<kSignal>{signal(pair).first + (is_gradient ? kSignalBytes : 0)}, tensor,
            place);
    }
  }

  template <class Visit>
  CONVKIT_DEVICE void for_each_sum(const Visit& visit) {
    static_for<kFrequencies * kQuarters>([&](int i) CONVKIT_FLATTENED {
      static_for<2 * kBlockWords>(
          [&](int j) CONVKIT_FLATTENED { visit(sums_[i / kQuarters][i % kQuarters].at[j]); });
    });
  }

  // In place. Returns the exponent by which it was scaled.
  template <int kSide>
  CONVKIT_DEVICE int fold_tile(const StagedTile<kSide>& staged, const TileTensor& tensor,
                               const TilePlace& place) const {
    using Tile = StagedTile<kSide>;
    staged.finish(tensor, place);
    typename Tile::Samples samples;
    staged.read(samples);
    const int exponent = scale_exponent(Tile::largest(samples), job_.dtype);
    sync_wavefront();
    with_half_element(job_.dtype, [&](auto element) CONVKIT_FLATTENED {
      Tile::template fold<decltype(element)>(
          samples, power_of_two(-exponent),
          [&](int quarter, int down, int across, const Block& block) CONVKIT_FLATTENED {
            keep_block(staged.first + ((quarter * kSide + down) * kSide + across) * kBlockBytes,
                       block);
          });
    });
    return exponent;
  }

  template <bool kScales, int kSide, class Table>
  CONVKIT_DEVICE static void transform_rows(const StagedTile<kSide>& folded, const Table& basis,
                                            int across, float scale,
                                            Block (&columns)[kQuarters][kSide]) {
    static_for<2>([&](int odd) CONVKIT_FLATTENED {
      Block cosines[kSide];
      static_for<kSide>([&](int x) CONVKIT_FLATTENED {
        cosines[x] = kept_left(basis.at(odd, across, x));
        if (kScales) scale_block(cosines[x], scale);
      });
      static_for<2 * kSide>([&](int j) CONVKIT_FLATTENED {
        const int quarter = j / kSide * 2 + odd;
        Block samples[kSide];
        static_for<kSide>([&](int x) CONVKIT_FLATTENED {
          samples[x] =
              kept_right(folded.first + ((quarter * kSide + j % kSide) * kSide + x) * kBlockBytes);
        });
        columns[quarter][j % kSide] = sum_of_products(cosines, samples);
      });
    });
  }

  // The cosines and sines along y, for one block of frequencies.
  template <int kSide>
  struct ColumnBasis {
    Block blocks[2][kSide];

    template <class Table>
    CONVKIT_DEVICE ColumnBasis(const Table& basis, int down) {
      static_for<2 * kSide>([&](int i) CONVKIT_FLATTENED {
        blocks[i / kSide][i % kSide] = kept_right(basis.at(i / kSide, down, i % kSide));
      });
    }

    CONVKIT_DEVICE BlockSums transform(const Block (&columns)[kQuarters][kSide],
                                       int quarter) const {
      BlockSums bins{};
      static_for<kSide>([&](int y) CONVKIT_FLATTENED {
        add_product(bins, columns[quarter][y], blocks[quarter / 2][y]);
      });
      return bins;
    }
  };

  const PairJob& job_;
  typename Roots::template Table<kSignal, true> basis_;
  typename Roots::template Table<kImage, true> image_basis_;
  SumPlace own_;
  int exponent_ = kLeastPairExponent;
  BlockSums sums_[kFrequencies][kQuarters] = {};
};

template <int kShape>
constexpr int kResident = kMatrixShapes[kShape].resident_for_weight();

template <int kShape>
CONVKIT_KERNEL(kSumWavefronts* kWavefrontSize, kResident<kShape>)
matrix_sums(CONVKIT_PARAMETERS(PairJob) job, int64_t first_workgroup) {
  using Sums = PairSums<kShape>;
  Sums sums(job, static_cast<int>(workgroup_index(first_workgroup)));
  const int wavefront = own_wavefront();
  const int across = wavefront % Sums::kFrequencies;
  const int team = wavefront / Sums::kFrequencies;
  // The later wavefronts take the signals, which may be the larger tiles.
  const bool has_gradients = wavefront < kRoundPairs;
  const int own_pair = wavefront % kRoundPairs;
  sums.fetch(own_pair, has_gradients);
  Sums::Roots::fill_roots();
  __syncthreads();
  sums.fill_bases();
  int first = 0;
#pragma unroll 1
  do {
    sums.fold(first + own_pair, has_gradients);
    __syncthreads();
    if constexpr (!Sums::kHasFetcher) {
      sums.fetch(first + kRoundPairs + own_pair, has_gradients);
    } else if (team == Sums::kTeams) {
#pragma unroll 1
      for (int tile = 0; tile < kSumWavefronts; ++tile)
        sums.fetch(first + kRoundPairs + tile / 2, tile % 2 != 0);
    }
    const int end = team < Sums::kTeams ? smaller(first + kRoundPairs, sums.pairs()) : 0;
    if constexpr (Sums::kTeams == kRoundPairs) {
      if (first + team < end) sums.add(first + team, across);
    } else {
#pragma unroll 1
      for (int pair = first; pair < end; ++pair) sums.add(pair, across);
    }
    first += kRoundPairs;
  } while (first < sums.pairs());
  sums.invert(across);
}

}  // namespace

void launch_matrix_sums(const Problem& problem, const MatrixTiling& tiling,
                        const MatrixTiles::Config& config, char* workspace, const Queue& queue) {
  const PairJob job{{problem, tiling, config.share, workspace},
                    {kMatrixShapes[config.shape], tiling, config.wavefronts}};
  with_constant(MatrixShapeIndices{}, config.shape, [&](auto index) {
    constexpr int kShape = decltype(index)::value;
    if constexpr (2 * kRoundPairs * kMatrixShapes[kShape].pair_bytes() < kSharedBytesCeiling) {
      launch(matrix_sums<kShape>,
             {problem.geometry.filters() * job.partial.splits,
              config.wavefronts * queue.device.wavefront_size, job.layout.bytes},
             queue, job);
    } else {
      throw_not_compiled(kShape);
    }
  });
  add_partial_sums(problem, job.partial, queue);
}

}  // namespace convkit::gpu
