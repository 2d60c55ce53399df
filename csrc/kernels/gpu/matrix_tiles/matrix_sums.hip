// Weight gradients. One wavefront of a workgroup fetches pairs of tiles and folds them in shared
// memory. Each of the others takes one block of the frequencies along x, adds up the products of
// the pairs' spectra there, and inverts that once.
#include "gpu/matrix_tiles/tiles.h"

namespace convkit::gpu {
namespace {

struct SumJob {
  MatrixLayout layout;
  TileTensor signals;
  TileTensor gradients;
  PartialSums partial;
  DType dtype;
  int lag_y;
  int lag_x;
  int step_y;  // between taps
  int step_x;
  int tiles;
  int share;
  Divider by_output;
  Divider by_split;
};

template <int kShape>
class PairSums {
 public:
  static constexpr int kFrequencies = kMatrixShapes[kShape].frequencies;
  static constexpr int kSignal = kMatrixShapes[kShape].signal;
  static constexpr int kImage = kMatrixShapes[kShape].image;
  static constexpr int kAhead = kMatrixShapes[kShape].pairs_ahead();
  static constexpr int kSlots = kMatrixShapes[kShape].pair_slots();
  static constexpr int kSignalBytes = MatrixShape::tile_bytes(kSignal);
  static constexpr int kPairBytes = kMatrixShapes[kShape].pair_bytes();
  using Roots = Bases<kFrequencies>;

  CONVKIT_DEVICE PairSums(const SumJob& job, int workgroup)
      : job_(job),
        basis_{shared_start() + job.layout.basis},
        image_basis_{kSignal == kImage ? basis_.first : shared_start() + job.layout.inverse_basis},
        output_(job.by_output.take_digit(workgroup)),
        split_(job.by_split.take_digit(workgroup)),
        group_(workgroup) {}

  CONVKIT_DEVICE int pairs() const { return smaller(job_.share, job_.tiles - split_ * job_.share); }

  CONVKIT_DEVICE void fill_bases() const {
    basis_.fill(0);
    if (kSignal != kImage) image_basis_.fill(1);
  }

  CONVKIT_DEVICE void fetch(int pair) const {
    if (pair < pairs()) {
      signal(pair).fetch(job_.signals, job_.signals.place(group_, 0, tile(pair)));
      gradient(pair).fetch(job_.gradients, job_.gradients.place(group_, output_, tile(pair)));
    }
    close_copies();
  }

  // The sums count in units of the largest pair so far, whose exponent goes with each pair.
  CONVKIT_DEVICE void fold(int pair) {
    await_copies<kAhead>();
    int exponent = 0;
    fold_tile(signal(pair), job_.signals, job_.signals.place(group_, 0, tile(pair)),
              [&](int own) CONVKIT_FLATTENED { return exponent = own; });
    fold_tile(gradient(pair), job_.gradients, job_.gradients.place(group_, output_, tile(pair)),
              [&](int own) CONVKIT_FLATTENED {
                exponent_ = larger(exponent_, exponent + own);
                return exponent_ - exponent;
              });
    if (lane_index() == 0) exponent_of_pair(pair) = exponent_;
  }

  CONVKIT_DEVICE void add(int pair, int across) {
    const int exponent = exponent_of_pair(pair);
    if (exponent != exponent_) {
      const float scale = scaled_by_power(1, exponent_ - exponent);
      for_each_sum([&](float& sum) CONVKIT_FLATTENED { sum *= scale; });
      exponent_ = exponent;
    }
    Block signals[kQuarters][kSignal];
    Block gradients[kQuarters][kImage];
    transform_rows(signal(pair), basis_, across, signals);
    transform_rows(gradient(pair), image_basis_, across, gradients);
    static_for<kFrequencies>([&](int down) CONVKIT_FLATTENED {
      BlockSums bins[kQuarters] = {};
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        transform_columns(signals[quarter], basis_, quarter / 2, down, bins[quarter]);
      });
      static_for<kQuarters>([&](int other) CONVKIT_FLATTENED {
        BlockSums factors{};
        transform_columns(gradients[other], image_basis_, other / 2, down, factors);
        static_for<kQuarters * 2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
          const int own = i % kQuarters;
          const float bin = bins[own].at[i / kQuarters];
          sums_[down][own ^ other].at[i / kQuarters] +=
              (is_subtracted(own ^ other, own) ? -bin : bin) * factors.at[i / kQuarters];
        });
      });
    });
  }

  // The whole workgroup calls it, once the tiles' room is free. The wavefront that folds has no sums.
  CONVKIT_DEVICE void invert(int across) {
    constexpr int kHeadroom = 8;  // so that sums over all frequencies fit float16
    float most = 0;
    for_each_sum([&](float sum) CONVKIT_FLATTENED { most = larger(most, magnitude_of(sum)); });
    const int exponent = exponent_in_range(same_bits<float>(largest_of_lanes(same_bits<uint32_t>(most)))) - kHeadroom;
    const float scale = scaled_by_power(1, smaller(-exponent, kMostGain));
    for_each_sum([&](float& sum) CONVKIT_FLATTENED { sum *= scale; });
    Block bins[kFrequencies][kQuarters];
    static_for<kFrequencies * kQuarters>([&](int i) CONVKIT_FLATTENED {
      bins[i / kQuarters][i % kQuarters] = sums_[i / kQuarters][i % kQuarters].template rounded<Float16>();
    });
    const auto basis_of = [](int frequencies, int first, int step, int lag) CONVKIT_FLATTENED {
      return Roots::template make<false>(
          frequencies, [&](int index) CONVKIT_FLATTENED { return 2 * ((first + index) * step + lag); });
    };
#pragma unroll 1
    for (int top = 0; top < job_.partial.y.count; top += kBlockSide) {
      BlockSums rows[2] = {};
      static_for<kFrequencies>([&](int down) CONVKIT_FLATTENED {
        const Basis basis = basis_of(down, top, job_.step_y, job_.lag_y);
        static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
          add_product(rows[quarter % 2], basis.of[quarter / 2], bins[down][quarter]);
        });
      });
#pragma unroll 1
      for (int left = 0; left < job_.partial.x.count; left += kBlockSide) {
        const Basis basis = basis_of(across, left, job_.step_x, job_.lag_x);
        BlockSums taps{};
        static_for<2>([&](int odd) CONVKIT_FLATTENED { add_product(taps, rows[odd].rounded<Float16>(), basis.of[odd]); });
        write_taps(top, left, across, taps, Roots::kNormalisation / scale);
      }
    }
  }

 private:
  static constexpr int kMostGain = 100;  // as an exponent
  static constexpr int kLeastExponent = -(1 << 10);

  CONVKIT_DEVICE int tile(int pair) const { return split_ * job_.share + pair; }
  CONVKIT_DEVICE StagedTile<kSignal> signal(int pair) const {
    return {shared_start() + job_.layout.tiles + pair % kSlots * kPairBytes};
  }
  CONVKIT_DEVICE StagedTile<kImage> gradient(int pair) const { return {signal(pair).first + kSignalBytes}; }
  CONVKIT_DEVICE int& exponent_of_pair(int pair) const {
    return shared_at<int>(shared_start() + job_.layout.flag + pair % kSlots * sizeof(int));
  }

  template <class Visit>
  CONVKIT_DEVICE void for_each_sum(const Visit& visit) {
    static_for<kFrequencies * kQuarters>([&](int i) CONVKIT_FLATTENED {
      for (float& sum : sums_[i / kQuarters][i % kQuarters].at) visit(sum);
    });
  }

  // In place. choose(the tile's exponent) gives the one by which it is scaled.
  template <int kSide, class Choose>
  CONVKIT_DEVICE void fold_tile(const StagedTile<kSide>& staged, const TileTensor& tensor,
                                const TilePlace& place, const Choose& choose) const {
    using Tile = StagedTile<kSide>;
    staged.finish(tensor, place);
    typename Tile::Samples samples;
    staged.read(samples);
    const float scale = scaled_by_power(1, -choose(scale_exponent(Tile::largest(samples), job_.dtype)));
    sync_wavefront();
    with_half_element(job_.dtype, [&](auto element) CONVKIT_FLATTENED {
      Folded<kSide> folded;
      Tile::template fold<decltype(element)>(samples, scale, folded);
      static_for<kQuarters * kSide * kSide>([&](int i) CONVKIT_FLATTENED {
        block_at(staged.first, i) = folded.at[i / kSide / kSide][i / kSide % kSide][i % kSide];
      });
    });
  }

  template <int kSide, class Table>
  CONVKIT_DEVICE static void transform_rows(const StagedTile<kSide>& folded, const Table& basis,
                                            int across, Block (&columns)[kQuarters][kSide]) {
    static_for<kQuarters * kSide>([&](int i) CONVKIT_FLATTENED {
      BlockSums sums{};
      static_for<kSide>([&](int x) CONVKIT_FLATTENED {
        add_product(sums, basis.at(i / kSide % 2, across, x), block_at(folded.first, i * kSide + x));
      });
      columns[i / kSide][i % kSide] = sums.rounded<Float16>();
    });
  }

  template <int kSide, class Table>
  CONVKIT_DEVICE static void transform_columns(const Block (&columns)[kSide], const Table& basis,
                                               int odd, int down, BlockSums& bins) {
    static_for<kSide>([&](int y) CONVKIT_FLATTENED { add_product(bins, columns[y], basis.at(odd, down, y)); });
  }

  // Adds up the wavefronts' parts of one block of taps.
  CONVKIT_DEVICE void write_taps(int top, int left, int across, const BlockSums& taps, float scale) const {
    constexpr int kBlockTaps = kBlockSide * kBlockSide;
    float* const parts = &shared_at<float>(shared_start() + job_.layout.tiles);
    __syncthreads();
    static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
      parts[across * kBlockTaps + line_of(i / 2) * kBlockSide + depth_of(i / 2) + i % 2] = taps.at[i] * scale;
    });
    __syncthreads();
    const PartialSums& partial = job_.partial;
    float* const filter = static_cast<float*>(partial.sums.data) + split_ * partial.split_stride +
                          (int64_t{group_} * job_.by_output.divisor + output_) * partial.sums.outer;
#pragma unroll 1
    for (int i = thread_index(); i < kBlockTaps; i += workgroup_size()) {
      float sum = 0;
      static_for<kFrequencies>([&](int part) CONVKIT_FLATTENED { sum += parts[part * kBlockTaps + i]; });
      const int y = top + i / kBlockSide;
      const int x = left + i % kBlockSide;
      if (both(y < partial.y.count, x < partial.x.count))
        filter[y * partial.sums.row + x] = scaled_by_power(sum, exponent_);
    }
  }

  const SumJob& job_;
  typename Roots::template Table<kSignal, true> basis_;
  typename Roots::template Table<kImage, true> image_basis_;
  int output_;
  int split_;
  int group_;
  int exponent_ = kLeastExponent;
  BlockSums sums_[kFrequencies][kQuarters] = {};
};

template <int kShape>
constexpr int kThreads = (kMatrixShapes[kShape].frequencies + 1) * kWavefrontSize;
template <int kShape>
constexpr int kResident = kMatrixShapes[kShape].resident_for_weight();

template <int kShape>
CONVKIT_KERNEL(kThreads<kShape>, kResident<kShape>)
matrix_sums(CONVKIT_PARAMETERS(SumJob) job, int64_t first_workgroup) {
  using Sums = PairSums<kShape>;
  Sums sums(job, static_cast<int>(workgroup_index(first_workgroup)));
  const int across = from_lane(wavefront_index(), 0);
  const bool folds = across == Sums::kFrequencies;
  Sums::Roots::fill_roots();
#pragma unroll 1
  for (int pair = -Sums::kAhead; pair <= sums.pairs(); ++pair) {
    if (pair == 0) sums.fill_bases();
    if (folds) {
      sums.fetch(pair + Sums::kAhead);
      if (is_within(pair, sums.pairs())) sums.fold(pair);
    } else if (pair > 0) {
      sums.add(pair - 1, across);
    }
    __syncthreads();
  }
  sums.invert(across);
}

}  // namespace

void launch_matrix_sums(const Problem& problem, const MatrixTiling& tiling,
                        const MatrixTiles::Config& config, char* workspace, const Queue& queue) {
  const Correlation& correlation = tiling.correlation;
  const int64_t splits = ceil_div(tiling.tiles(), config.share);
  const SumJob job{MatrixLayout(kMatrixShapes[config.shape], tiling, config.wavefronts),
                   {tiling.signal, correlation.left},
                   {tiling.image, correlation.right},
                   matrix_partial_sums(problem, splits, workspace),
                   problem.dtype,
                   tiling.lag_y,
                   tiling.lag_x,
                   correlation.result.y.step,
                   correlation.result.x.step,
                   static_cast<int>(tiling.tiles()),
                   config.share,
                   Divider(problem.geometry.outputs),
                   Divider(splits)};
  with_constant(MatrixShapeIndices{}, config.shape, [&](auto index) {
    launch(matrix_sums<decltype(index)::value>,
           {problem.geometry.filters() * splits, config.wavefronts * queue.device.wavefront_size,
            job.layout.bytes},
           queue, job);
  });
  add_partial_sums(problem, job.partial, queue);
}

}  // namespace convkit::gpu
