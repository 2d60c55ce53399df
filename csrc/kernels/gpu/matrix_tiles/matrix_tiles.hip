// Outputs and input gradients. A workgroup transforms one filter, and then each of its wavefronts
// goes through tiles of its own, fetching the next while it works on one.
#include "gpu/matrix_tiles/filter.h"
#include "gpu/matrix_tiles/job.h"
#include "gpu/matrix_tiles/levels.h"
#include "gpu/shared/costs.h"

namespace convkit::gpu {
namespace {

struct MatrixJob : TileJob {
  MatrixLayout layout;

  CONVKIT_DEVICE StagedFilter filter() const {
    return {correlation.right, layout.taps, layout.notes, layout.targets};
  }
};

template <int kShape>
struct TileFilter {
  static constexpr int kFrequencies = kMatrixShapes[kShape].frequencies;
  static constexpr int kIn = kMatrixShapes[kShape].signal;
  static constexpr int kOut = kMatrixShapes[kShape].image;
  using Roots = Bases<kFrequencies>;
  // Transformed along x: lines are frequencies before the product, and depths after it.
  template <int kSide>
  using Columns = Block[kQuarters][kSide];

  typename Roots::template Table<kIn, true> basis;
  typename Roots::template Table<kOut, false> inverse_basis;
  SharedAddress spectrum;

  CONVKIT_DEVICE explicit TileFilter(const MatrixLayout& layout)
      : basis{shared_start() + layout.basis},
        inverse_basis{shared_start() + layout.inverse_basis},
        spectrum(shared_start() + layout.spectrum) {}

  CONVKIT_DEVICE SharedAddress spectrum_at(int across, int down, int quarter) const {
    return spectrum + ((across * kFrequencies + down) * kQuarters + quarter) * kBlockBytes;
  }

  // The whole workgroup calls it. Returns the exponent by which the filter was scaled.
  CONVKIT_DEVICE int prepare(const MatrixJob& job, int group, int column, int term) const {
    const StagedFilter filter = job.filter();
    Roots::fill_roots();
    filter.load(group, column, term, job.by_tap_pitch);
    __syncthreads();
    const int exponent = filter.exponent();
    filter.transform_rows<kFrequencies>(job.lag_x, exponent);
    basis.fill(true);
    inverse_basis.fill(true);
    __syncthreads();
    const int wavefronts = workgroup_size() / kWavefrontSize;
    if (wavefront_index() == wavefronts - 1) filter.accumulate();
#pragma unroll 1
    for (int i = wavefront_index(); i < kFrequencies * kFrequencies; i += wavefronts) {
      BlockSums sums[kQuarters] = {};
      filter.transform_columns<kFrequencies>(i / kFrequencies, i % kFrequencies, job.lag_y, sums);
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        keep_block(spectrum_at(i / kFrequencies, i % kFrequencies, quarter),
                   sums[quarter].rounded<Float16>());
      });
    }
    __syncthreads();
    return exponent;
  }

  CONVKIT_DEVICE void transform_rows(int across, const Folded<kIn>& tile,
                                     Columns<kIn>& columns) const {
    static_for<2>([&](int odd) CONVKIT_FLATTENED {
      Block cosines[kIn];
      static_for<kIn>([&](int x)
                          CONVKIT_FLATTENED { cosines[x] = kept_left(basis.at(odd, across, x)); });
      static_for<2 * kIn>([&](int j) CONVKIT_FLATTENED {
        const int quarter = j / kIn * 2 + odd;
        columns[quarter][j % kIn] = sum_of_products(cosines, tile.at[quarter][j % kIn]);
      });
    });
  }

  // All but the inverse along x. Written out, a large tile's steps would overflow the instruction
  // cache. So they are a loop, whose results wait in `room` until the last turn.
  CONVKIT_DEVICE void filter_tile(const Folded<kIn>& tile, SharedAddress room,
                                  Columns<kOut> (&columns)[kFrequencies]) const {
    constexpr int kBlocks = kQuarters * kOut;
    constexpr int kLast = kFrequencies - 1;
    const auto filter_into = [&](int across, Columns<kOut>& to) CONVKIT_FLATTENED {
      Columns<kIn> from;
      transform_rows(across, tile, from);
      filter_columns(across, from, to);
    };
    if constexpr (kOut == 1) {
      static_for<kFrequencies>([&](int across)
                                   CONVKIT_FLATTENED { filter_into(across, columns[across]); });
    } else {
      static_assert(kLast <= kOut);
      sync_wavefront();
#pragma unroll 1
      for (int across = 0; across < kFrequencies; ++across) {
        filter_into(across, columns[kLast]);
        if (across == kLast) continue;
        static_for<kBlocks>([&](int i) CONVKIT_FLATTENED {
          keep_block(room + (across * kBlocks + i) * kBlockBytes,
                     columns[kLast][i / kOut][i % kOut]);
        });
      }
      sync_wavefront();
      static_for<kLast * kBlocks>([&](int i) CONVKIT_FLATTENED {
        columns[i / kBlocks][i % kBlocks / kOut][i % kOut] = kept_left(room + i * kBlockBytes);
      });
    }
    sync_wavefront();
  }

  // For one block of frequencies along x: transform, product and inverse along y.
  CONVKIT_DEVICE void filter_columns(int across, const Columns<kIn>& from,
                                     Columns<kOut>& to) const {
    Block products[kQuarters][kFrequencies];
    static_for<kFrequencies>([&](int down) CONVKIT_FLATTENED {
      Block bins[kQuarters];
      Block taps[kQuarters];
      static_for<2>([&](int odd) CONVKIT_FLATTENED {
        Block cosines[kIn];
        static_for<kIn>([&](int y)
                            CONVKIT_FLATTENED { cosines[y] = kept_right(basis.at(odd, down, y)); });
        static_for<2>([&](int i) CONVKIT_FLATTENED {
          bins[2 * odd + i] = sum_of_products(from[2 * odd + i], cosines);
          taps[2 * odd + i] = kept_left(spectrum_at(across, down, 2 * odd + i));
        });
      });
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        products[quarter][down] = product_quarter(quarter, bins, taps);
      });
    });
    static_for<2 * kOut>([&](int j) CONVKIT_FLATTENED {
      const int odd = j / kOut;
      Block cosines[kFrequencies];
      static_for<kFrequencies>([&](int down) CONVKIT_FLATTENED {
        cosines[down] = kept_left(inverse_basis.at(odd, down, j % kOut));
      });
      static_for<2>([&](int i) CONVKIT_FLATTENED {
        to[2 * odd + i][j % kOut] = sum_of_products(cosines, products[2 * odd + i]);
      });
    });
  }

  CONVKIT_DEVICE void invert_rows(const Columns<kOut> (&columns)[kFrequencies], int y,
                                  BlockSums (&sums)[kQuarters][kOut]) const {
    static_for<kFrequencies * 2 * kOut>([&](int j) CONVKIT_FLATTENED {
      const int x = j % kOut;
      const int odd = j / kOut % 2;
      const int across = j / kOut / 2;
      const Block cosines = kept_right(inverse_basis.at(odd, across, x));
      static_for<2>([&](int i) CONVKIT_FLATTENED {
        add_product(sums[2 * i + odd][x], columns[across][2 * i + odd][y], cosines);
      });
    });
  }
};

template <int kShape>
constexpr int kResident = kMatrixShapes[kShape].resident();

// The results already hold the sum of the terms before kTerm.
template <int kShape, int kTerm>
CONVKIT_KERNEL(kMatrixTileThreads, kResident<kShape>)
matrix_tiles(CONVKIT_PARAMETERS(MatrixJob) job, int64_t first_workgroup) {
  using Filter = TileFilter<kShape>;
  using Source = StagedTile<Filter::kIn>;
  using Target = StagedTile<Filter::kOut>;
  constexpr int kSourceBytes = Source::kSamples * Source::kRowBytes;
  constexpr int kTargetBytes = Target::kSamples * Target::kRowBytes;
  auto group = static_cast<int>(workgroup_index(first_workgroup));
  const int column = job.by_column.take_digit(group);
  const int first = job.by_share.take_digit(group) * job.share;
  const int end = smaller(first + job.share, job.tiles);
  const int wavefronts = workgroup_size() / kWavefrontSize;
  const int wavefront = own_wavefront();
  const Source source{shared_start() + job.layout.sources + wavefront * kSourceBytes};
  const Target target{shared_start() + job.layout.targets + wavefront * kTargetBytes};
  const auto fetch = [&](int tile) CONVKIT_FLATTENED {
    if (tile < end) source.fetch(job.sources, job.sources.place(group, kTerm, tile));
    close_copies();
  };
  if (thread_index() == 0) job.flag() = 0;
  const float bias = kTerm > 0 ? 0 : bias_of<float>(job.correlation.bias, group, column);
  fetch(first + wavefront);
  const Filter filter(job.layout);
  const int filter_exponent = filter.prepare(job, group, column, kTerm);
  const uint16_t least_trouble = least_trouble_of(job.dtype());
  // The two wavefronts of a scheduler would want the matrix cores at the same time, and then both
  // not. So one starts a third of a tile late.
  constexpr int kLagCycles = 5500;
  constexpr int kFewestTurnsForLag = 3;
  if (kResident<kShape> == 1 && wavefront >= kSchedulers &&
      end - first >= kFewestTurnsForLag * wavefronts)
    idle_for(kLagCycles);

#pragma unroll 1
  for (int tile = first + wavefront; tile < end; tile += wavefronts) {
    const TilePlace place = job.sources.place(group, kTerm, tile);
    const HeldPlaces held(job.sources, place);
    await_copies<0>();
    source.finish(job.sources, place);
    const float level =
        common_level(job.sources, job.dtype(),
                     shared_at<uint16_t>(source.address(held.probed_row() % Source::kSamples,
                                                        held.probed_column() % Source::kSamples)));
    typename Source::Samples samples;
    source.read(samples);
    uint16_t largest = Source::largest(samples);
    if (largest >= least_trouble || level != 0) {
      clean(source, job.dtype(), held, level, job.flag());
      source.read(samples);
      largest = Source::largest(samples);
    }

    const int exponent = scale_exponent(largest, job.dtype());
    Folded<Filter::kIn> folded;
    with_half_element(job.dtype(), [&](auto element) CONVKIT_FLATTENED {
      Source::template fold<decltype(element)>(
          samples, power_of_two(-exponent),
          [&](int quarter, int down, int across, const Block& block)
              CONVKIT_FLATTENED { folded.at[quarter][down][across] = block; });
    });
    sync_wavefront();
    fetch(tile + wavefronts);
    typename Filter::template Columns<Filter::kOut> after[Filter::kFrequencies];
    filter.filter_tile(folded, target.first, after);

    const int result_exponent = exponent + filter_exponent + (level != 0 ? 1 : 0);
    const float scale = scaled_by_power(
        Filter::Roots::kNormalisation / kInverseScale / kInverseScale, result_exponent);
    if (may_overflow(job.dtype(), result_exponent, filter_exponent, level, bias))
      atomicOr(&job.flag(), kOverflow);
    static_for<Filter::kOut>([&](int y) CONVKIT_FLATTENED {
      BlockSums sums[kQuarters][Filter::kOut] = {};
      filter.invert_rows(after, y, sums);
      with_half_element(job.dtype(), [&](auto element) CONVKIT_FLATTENED {
        target.template unfold<decltype(element)>(y, sums, level != 0 ? 1 : scale,
                                                  level != 0 ? 0 : bias);
      });
    });
    if (level != 0) {
      constexpr int kMargin = (Source::kSamples - Target::kSamples) / 2;
      LevelResponse{job.correlation.right,
                    job.filter().sums(),
                    job.lag_y + kMargin,
                    job.lag_x + kMargin,
                    level,
                    scale,
                    bias}
          .add_to(target, job.dtype(), held);
    }
    if constexpr (kTerm > 0) {
      with_half_element(job.dtype(), [&](auto element) CONVKIT_FLATTENED {
        if (target.template add<decltype(element)>(job.targets,
                                                   job.targets.place(group, column, tile)))
          atomicOr(&job.flag(), kOverflow);
      });
    }
    target.write(job.targets, job.targets.place(group, column, tile));
  }

  __syncthreads();
  const int troubles = job.flag() & job.mending.possible;
  if (troubles != 0)
    mend_tiles(job, troubles, {group, first, column, 0, end - first, {0, kTerm + 1}});
}

}  // namespace

void MatrixTiles::run(const Problem& problem, const Config& config, char* workspace,
                      const Queue& queue) {
  const MatrixShape& shape = kMatrixShapes[config.shape];
  MatrixTiling tiling = MatrixTiling::planned(problem, shape);
  if (problem.result == Role::kWeight)
    return launch_matrix_sums(problem, tiling, config, workspace, queue);
  const MatrixLayout layout(shape, tiling, config.wavefronts);
  Extents& extents = tiling.correlation.extents;
  for (extents.terms = 1; extents.terms <= problem.sources(); ++extents.terms) {
    const MatrixJob job{{tiling, config.share, config.wavefronts, layout.flag, queue.device},
                        layout};
    with_constant(MatrixShapeIndices{}, config.shape, [&](auto index) {
      static_assert(kMostMatrixTerms == 2);
      constexpr int kShape = decltype(index)::value;
      launch(extents.terms == 1 ? matrix_tiles<kShape, 0> : matrix_tiles<kShape, 1>,
             {job.workgroups(), config.wavefronts * queue.device.wavefront_size, layout.bytes},
             queue, job);
    });
  }
}

}  // namespace convkit::gpu
