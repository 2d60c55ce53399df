// Outputs and input gradients. A workgroup transforms one filter, and then each of its wavefronts
// goes through tiles of its own, fetching the next while it works on one.
//
// All products take float16 operands, so each tile is scaled by its largest exponent. Their error
// follows the tile's norm. So where most samples lie near one value, that is taken out first, and
// the filter's response to it is added to the results.
#include "gpu/matrix_tiles/filter.h"
#include "gpu/shared/costs.h"
#include "gpu/shared/mending.h"
#include "gpu/shared/screening.h"

namespace convkit::gpu {
namespace {

constexpr float kNearFloat16Limit = 65000;

struct MatrixJob : MendingPlan {
  MatrixLayout layout;
  TileTensor sources;
  TileTensor targets;
  int lag_y;
  int lag_x;
  int tiles;
  int share;
  Divider by_column;
  Divider by_share;
  Divider by_tap_pitch;

  MatrixJob(const MatrixTiling& tiling, const MatrixLayout& of, const MatrixTiles::Config& config,
            const DeviceLimits& device)
      : MendingPlan(of_tiles(tiling.correlation, config.share,
                             config.wavefronts * device.wavefront_size, of.flag, device)),
        layout(of),
        sources(tiling.signal, correlation.left),
        targets(tiling.image, correlation.result),
        lag_y(tiling.lag_y),
        lag_x(tiling.lag_x),
        tiles(static_cast<int>(tiling.tiles())),
        share(config.share),
        by_column(correlation.extents.columns),
        by_share(ceil_div(tiles, share)),
        by_tap_pitch(tap_pitch(correlation.right)) {
    // Unlike a float32 transform's, this rounding can carry a float16 result over the limit.
    mending.possible |= kOverflow;
  }

  CONVKIT_DEVICE DType dtype() const { return correlation.left.dtype; }
  CONVKIT_DEVICE int& flag() const { return shared_at<int>(shared_start() + layout.flag); }
  CONVKIT_DEVICE StagedFilter filter() const { return {correlation.right, layout}; }
};

// A place in the `part`-th of as many parts as there are lanes. Where in it varies, so that no
// regular pattern looks even.
CONVKIT_DEVICE int scattered_in(const Span& span, int part, int shift) {
  const int fine = part % kWavefrontSize * kWavefrontSize + shift % kWavefrontSize;
  return span.first + fine * span.count / (kWavefrontSize * kWavefrontSize);
}

// The value near which three quarters of some scattered samples lie; else zero.
template <int kSide>
CONVKIT_DEVICE float common_level(const MatrixJob& job, const StagedTile<kSide>& tile,
                                  const Span& rows, const Span& columns) {
  constexpr int kScatter = 13;
  constexpr float kNear = 0.25F;
  const int y = scattered_in(rows, own_lane(), own_lane() * kScatter);
  const int x = scattered_in(columns, own_lane() * kScatter, own_lane() * kScatter * kScatter);
  const uint16_t bits = shared_at<uint16_t>(tile.address(y % tile.kSamples, x % tile.kSamples));
  const float own = job.dtype() == DType::kFloat16 ? widen(Float16{bits}) : widen(BFloat16{bits});
  const float level = from_lane(own, kWavefrontSize / 2);
  const int near = count_lanes(magnitude_of(own - level) < kNear * magnitude_of(level));
  const bool is_dense = job.sources.y.step * job.sources.x.step == 1;
  return is_dense && 4 * near >= 3 * kWavefrontSize && !is_suspect(magnitude_of(level)) ? level : 0;
}

// Takes the troubles and the level out of a staged tile. With a level it is halved, so that the
// differences cannot overflow.
template <int kSide>
CONVKIT_DEVICE void clean(const MatrixJob& job, const StagedTile<kSide>& tile, const Span& rows,
                          const Span& columns, float level) {
  int troubles = 0;
  const Span all{0, tile.kSamples};
  with_half_element(job.dtype(), [&](auto element) CONVKIT_FLATTENED {
    using Element = decltype(element);
    tile.template for_each<Element>(level != 0 ? rows : all, level != 0 ? columns : all,
                                    [&](Element& sample, int /*y*/, int /*x*/) CONVKIT_FLATTENED {
                                      float value = widen(sample);
                                      troubles |= screen(value);
                                      narrow(level != 0 ? (value - level) / 2 : value, sample);
                                    });
  });
  if (troubles != 0) atomicOr(&job.flag(), troubles);
}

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
      static_for<kQuarters * kBlockWords>([&](int i) CONVKIT_FLATTENED {
        const int quarter = i / kBlockWords;
        const int w = i % kBlockWords;
        uint32_t sum = 0;
        static_for<kQuarters>([&](int own) CONVKIT_FLATTENED {
          const uint32_t bin = bins[own].words[w];
          sum = times_plus(is_subtracted(quarter, own) ? negated(bin) : bin,
                           taps[own ^ quarter].words[w], sum);
        });
        products[quarter][down].words[w] = sum;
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
  const uint16_t least_trouble =
      Magnitudes<uint16_t>(job.dtype() == DType::kFloat16 ? kNonFinite : kHuge, job.dtype()).least;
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
    const Span rows = TileTensor::held(job.sources.y, place.y);
    const Span columns = TileTensor::held(job.sources.x, place.x);
    await_copies<0>();
    source.finish(job.sources, place);
    const float level = common_level(job, source, rows, columns);
    typename Source::Samples samples;
    source.read(samples);
    uint16_t largest = Source::largest(samples);
    if (largest >= least_trouble || level != 0) {
      clean(job, source, rows, columns, level);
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
    // Results near the limit may overflow, though they fit. A scaled sample is less than two.
    const float most =
        scaled_by_power(2 * kMostFilterNorm, result_exponent) + magnitude_of(bias) +
        (level != 0 ? magnitude_of(level) * scaled_by_power(kMostFilterNorm, filter_exponent) : 0);
    if (job.dtype() == DType::kFloat16 ? most >= kNearFloat16Limit : is_suspect(most))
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
      with_half_element(job.dtype(), [&](auto element) CONVKIT_FLATTENED {
        using Element = decltype(element);
        const Span all{0, Target::kSamples};
        target.template for_each<Element>(
            all, all, [&](Element& result, int y, int x) CONVKIT_FLATTENED {
              const float taps =
                  job.filter().sum_over({rows.first - (y + job.lag_y + kMargin), rows.count},
                                        {columns.first - (x + job.lag_x + kMargin), columns.count});
              narrow(widen(result) * scale + level * taps + bias, result);
            });
      });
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
  static_assert(kMostMatrixTiles <= kMostRegionsAtOnce);
  const MatrixShape& shape = kMatrixShapes[config.shape];
  MatrixTiling tiling = MatrixTiling::planned(problem, shape);
  if (problem.result == Role::kWeight)
    return launch_matrix_sums(problem, tiling, config, workspace, queue);
  const MatrixLayout layout(shape, tiling, config.wavefronts);
  Extents& extents = tiling.correlation.extents;
  const int64_t workgroups =
      extents.groups * extents.columns * ceil_div(tiling.tiles(), config.share);
  for (extents.terms = 1; extents.terms <= problem.sources(); ++extents.terms) {
    with_constant(MatrixShapeIndices{}, config.shape, [&](auto index) {
      static_assert(kMostMatrixTerms == 2);
      constexpr int kShape = decltype(index)::value;
      launch(extents.terms == 1 ? matrix_tiles<kShape, 0> : matrix_tiles<kShape, 1>,
             {workgroups, config.wavefronts * queue.device.wavefront_size, layout.bytes}, queue,
             MatrixJob(tiling, layout, config, queue.device));
    });
  }
}

}  // namespace convkit::gpu
