// Weight gradients of wide tiles. A workgroup transforms the two tiles of a pair in turn. Registers
// cannot hold a sum of spectra besides, so each product is inverted along y at once, for the few
// rows of taps, and those are added up.
#include "gpu/device/parameters.h"
#include "gpu/matrix_tiles/sum_job.h"
#include "gpu/matrix_tiles/wide_transform.h"

namespace convkit::gpu {
namespace {

struct WideSumJob : SumJob {
  WideLayout layout;

  // Turns take a pair's signal, and then its gradient.
  CONVKIT_DEVICE int buffer(int turn) const {
    return turn % 2 == 0 ? layout.first_buffer : layout.second_buffer;
  }
};

// Scales a wavefront's values so that the largest lies near one, which keeps the product of two
// spectra within float16, whether their tiles are flat or sparse. Returns the exponent.
template <int kSide>
CONVKIT_DEVICE int normalise(Block (&columns)[kQuarters][kSide]) {
  constexpr int kLeastExponent = -14;
  uint32_t most[kQuarters] = {};
  static_for<kQuarters * kSide>([&](int i) CONVKIT_FLATTENED {
    for (const uint32_t word : columns[i % kQuarters][i / kQuarters].words)
      most[i % kQuarters] = larger_magnitudes(most[i % kQuarters], word);
  });
  const int exponent =
      larger(scale_exponent(largest_of_pairs(most), DType::kFloat16), kLeastExponent);
  static_for<kQuarters * kSide>([&](int i) CONVKIT_FLATTENED {
    scale_block(columns[i % kQuarters][i / kQuarters], power_of_two(-exponent));
  });
  return exponent;
}

// One wavefront's rows of taps, in shared memory. They count in units of the largest pair so far.
template <int kShape>
class TapRows {
 public:
  using Transform = WideTransform<kShape>;
  static constexpr int kFrequencies = Transform::kFrequencies;

  // After the roots of unity are there. A barrier follows.
  CONVKIT_DEVICE TapRows(const WideSumJob& job, int wavefront) : job_(job), wavefront_(wavefront) {
#pragma unroll 1
    for (int block = 0; block < blocks(); ++block) {
      const Basis basis = Transform::Roots::template of_taps<false>(wavefront, block * kBlockSide,
                                                                    job.step_y, job.lag_y);
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        keep_block(place(job.layout.tap_basis, block, wavefront, odd), basis.of[odd]);
        total(block, odd) = {};
      });
    }
  }

  CONVKIT_DEVICE void add(const typename Transform::Spectrum& products, int exponent) {
    const int unit = larger(exponent, exponent_);
    const float old_scale = scaled_by_power(1, exponent_ - unit);
    const float new_scale = scaled_by_power(1, exponent - unit);
    exponent_ = unit;
#pragma unroll 1
    for (int block = 0; block < blocks(); ++block) {
      BlockSums rows[2] = {};
      static_for<2 * kFrequencies>([&](int j) CONVKIT_FLATTENED {
        const int odd = j % 2;
        const Block cosines = kept_left(place(job_.layout.tap_basis, block, j / 2, odd));
        static_for<2>([&](int i) CONVKIT_FLATTENED {
          add_product(rows[i], cosines, products[j / 2][2 * odd + i]);
        });
      });
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        const Block old = total(block, odd);
        static_for<2 * kBlockWords>([&](int i) CONVKIT_FLATTENED {
          rows[odd].at[i] =
              rows[odd].at[i] * new_scale + half_of<Float16>(old.words[i / 2], i % 2) * old_scale;
        });
        total(block, odd) = rows[odd].rounded<Float16>();
      });
    }
  }

  // The whole workgroup calls it.
  CONVKIT_DEVICE void write(const SumPlace& own) const {
    constexpr float kSquared = kWideBasisScale * kWideBasisScale;
#pragma unroll 1
    for (int block = 0; block < blocks(); ++block) {
      job_.write_taps<kFrequencies, kFrequencies>(
          own, wavefront_, block * kBlockSide, {total(block, 0), total(block, 1)},
          Transform::Roots::kNormalisation / (kSquared * kSquared), exponent_,
          shared_start() + job_.layout.first_buffer);
    }
  }

 private:
  CONVKIT_DEVICE int blocks() const {
    return ceil_div(static_cast<int>(job_.partial.y.count), kBlockSide);
  }
  CONVKIT_DEVICE static SharedAddress place(int table, int block, int frequencies, int odd) {
    return shared_start() + table + ((block * kFrequencies + frequencies) * 2 + odd) * kBlockBytes;
  }
  CONVKIT_DEVICE Block& total(int block, int odd) const {
    return (&shared_at<Block>(place(job_.layout.totals, block, wavefront_, odd)))[own_lane()];
  }

  const WideSumJob& job_;
  int wavefront_;
  int exponent_ = kLeastPairExponent;
};

template <int kShape>
CONVKIT_KERNEL(WideTransform<kShape>::kFrequencies* kWavefrontSize,
               WideTransform<kShape>::kResident)
wide_matrix_sums(CONVKIT_PARAMETERS(WideSumJob) parameters, int64_t first_workgroup) {
  using Transform = WideTransform<kShape>;
  const WideSumJob& job = read_late(parameters);
  const Transform transform(job.layout);
  const SumPlace own = job.place_of(static_cast<int>(workgroup_index(first_workgroup)));
  const int turns = 2 * job.pairs(own);
  const int buffers = job.buffer(0) == job.buffer(1) ? 1 : 2;
  const auto with_stripe = [&](int turn, const auto& visit) CONVKIT_FLATTENED {
    if (!transform.has_stripe() || turn >= turns) return;
    visit(transform.stripe(job.buffer(turn), transform.wavefront), job.tensor(turn % 2 != 0),
          job.tile(own, turn / 2, turn % 2 != 0));
  };
  const auto fetch = [&](int turn) CONVKIT_FLATTENED {
    with_stripe(turn, [](const auto& stripe, const TileTensor& tensor, const TilePlace& place)
                          CONVKIT_FLATTENED { stripe.fetch(tensor, place); });
    close_copies();
  };
#pragma unroll 1
  for (int turn = 0; turn < buffers; ++turn) fetch(turn);
  transform.fill_table();
  TapRows<kShape> taps(job, transform.wavefront);
  typename Transform::Spectrum spectrum = {};
  int exponent = 0;
#pragma unroll 1
  for (int turn = 0; turn < turns; ++turn) {
    buffers == 1 ? await_copies<0>() : await_copies<1>();
    with_stripe(turn, [&](const auto& stripe, const TileTensor& tensor, const TilePlace& place)
                          CONVKIT_FLATTENED {
                            stripe.finish(tensor, place);
                            transform.fold(stripe, stripe.largest(), job.dtype);
                          });
    __syncthreads();
    typename Transform::Columns columns;
    exponent += transform.transform_rows(job.buffer(turn), columns);
    __syncthreads();
    fetch(turn + buffers);
    exponent += normalise(columns);
    if (turn % 2 == 0) {
      transform.transform_columns(columns, spectrum);
      continue;
    }
    static_for<Transform::kFrequencies>([&](int down) CONVKIT_FLATTENED {
      Block bins[kQuarters];
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        transform.transform_columns(columns, odd, down, bins);
      });
      multiply_spectra(spectrum[down], bins);
    });
    taps.add(spectrum, exponent);
    exponent = 0;
  }
  taps.write(own);
}

}  // namespace

void launch_wide_sums(const Problem& problem, const MatrixTiling& tiling,
                      const WideMatrixTiles::Config& config, char* workspace, const Queue& queue) {
  const MatrixShape& shape = kWideShapes[config.shape];
  const WideSumJob job{{problem, tiling, config.share, workspace}, {shape, tiling, config.buffers}};
  with_constant(WideShapeIndices{}, config.shape, [&](auto index) {
    constexpr int kShape = decltype(index)::value;
    if constexpr (has_wide_sums(kWideShapes[kShape], kSharedBytesCeiling)) {
      launch(wide_matrix_sums<kShape>,
             {problem.geometry.filters() * job.partial.splits,
              shape.frequencies * queue.device.wavefront_size, job.layout.bytes},
             queue, job);
    } else {
      throw_not_compiled(kShape);
    }
  });
  add_partial_sums(problem, job.partial, queue);
}

}  // namespace convkit::gpu
