// Outputs and input gradients of wide tiles. One kernel transforms the filters into the workspace.
// In the other, a workgroup takes some tiles of one filter in turn.
#include "gpu/device/parameters.h"
#include "gpu/matrix_tiles/filter.h"
#include "gpu/matrix_tiles/job.h"
#include "gpu/matrix_tiles/levels.h"
#include "gpu/matrix_tiles/wide_transform.h"

namespace convkit::gpu {
namespace {

// Of a filter's spectrum: as large as keeps any product within float16.
constexpr float kSpectrumScale = 8;

struct WideJob : TileJob {
  WideLayout layout;
  WideFilterLayout filters;
  char* records;
  Divider by_term;

  CONVKIT_DEVICE int terms() const { return static_cast<int>(by_term.divisor); }
  CONVKIT_DEVICE char* record(int group, int column, int term) const {
    return records +
           ((int64_t{group} * by_column.divisor + column) * terms() + term) * filters.record_bytes;
  }
};

// This lane's part of it. Blocks count the frequencies along x, and within those along y.
CONVKIT_DEVICE Block& spectrum_block(char* record, int block, int quarter) {
  return reinterpret_cast<Block*>(
      record)[(block * kQuarters + quarter) * kWavefrontSize + own_lane()];
}

template <int kFrequencies>
CONVKIT_KERNEL(WideFilterLayout::kThreads, 2)
transform_wide_filters(CONVKIT_PARAMETERS(WideJob) job, int64_t first_workgroup) {
  allow_early_launch();
  auto group = static_cast<int>(workgroup_index(first_workgroup));
  const int term = job.by_term.take_digit(group);
  const int column = job.by_column.take_digit(group);
  char* const record = job.record(group, column, term);
  const WideFilterLayout& layout = job.filters;
  const StagedFilter filter(job.correlation.right, layout.taps, layout.notes, layout.rows);
  Bases<kFrequencies>::fill_roots();
  filter.load(group, column, term, job.by_tap_pitch);
  __syncthreads();
  const int exponent = filter.exponent();
  filter.transform_rows<kFrequencies>(job.lag_x, exponent);
  __syncthreads();
  const int others = workgroup_size() / kWavefrontSize - 1;
  if (wavefront_index() == others) {
    filter.accumulate();
    if (own_lane() == 0) *reinterpret_cast<int*>(record + layout.exponent) = exponent;
  }
#pragma unroll 1
  for (int i = wavefront_index(); wavefront_index() < others && i < kFrequencies * kFrequencies;
       i += others) {
    BlockSums sums[kQuarters] = {};
    filter.transform_columns<kFrequencies>(i / kFrequencies, i % kFrequencies, job.lag_y, sums);
    static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
      for (float& bin : sums[quarter].at) bin *= kSpectrumScale;
      spectrum_block(record, i, quarter) = sums[quarter].rounded<Float16>();
    });
  }
  __syncthreads();
#pragma unroll 2
  for (int i = thread_index(); i < filter.size(); i += workgroup_size())
    reinterpret_cast<float*>(record + layout.sums)[i] = filter.sums()[i];
}

// A workgroup's tiles, with a turn for each of their terms.
struct Turn {
  int group;
  int column;
  int tile;
  int term;

  CONVKIT_DEVICE Turn next(const WideJob& job) const {
    const bool is_last = term + 1 == job.terms();
    return {group, column, tile + (is_last ? 1 : 0), is_last ? 0 : term + 1};
  }
  CONVKIT_DEVICE TilePlace source(const WideJob& job) const {
    return job.sources.place(group, term, tile);
  }
};

// For the level. All wavefronts read the same samples, so they need no barrier to agree.
CONVKIT_DEVICE uint32_t load_probe(const TileTensor& tensor, const TilePlace& place) {
  const HeldPlaces held(tensor, place);
  if (!tensor.is_dense() || held.rows.count == 0 || held.columns.count == 0) return 0;
  return load_word(tensor.data + (place.plane + (place.y + held.probed_row()) * tensor.y.stride +
                                  (place.x + held.probed_column()) * tensor.x.stride));
}

// Returns the level that it has taken out.
template <int kShape>
CONVKIT_DEVICE float fold_stripe(const WideJob& job, const WideTransform<kShape>& transform,
                                 const Turn& turn) {
  const auto stripe = transform.stripe(job.layout.first_buffer, transform.wavefront);
  const TilePlace place = turn.source(job);
  const uint32_t probe = load_probe(job.sources, place);
  await_copies<0>();
  stripe.finish(job.sources, place);
  uint16_t largest = stripe.largest();
  const float level = common_level(job.sources, job.dtype(), static_cast<uint16_t>(probe));
  if (largest >= least_trouble_of(job.dtype()) || level != 0) {
    clean(stripe, job.dtype(), {job.sources, place}, level, job.flag());
    largest = stripe.largest();
  }
  transform.fold(stripe, largest, job.dtype());
  return level;
}

template <int kShape>
CONVKIT_DEVICE void finish_stripe(const WideJob& job, const WideTransform<kShape>& transform,
                                  const Turn& turn, const char* record, int exponent, float level,
                                  float bias) {
  constexpr float kSquared = kWideBasisScale * kWideBasisScale;
  constexpr float kScale =
      WideTransform<kShape>::Roots::kNormalisation / (kSquared * kSquared * kSpectrumScale);
  auto stripe = transform.stripe(job.layout.second_buffer, transform.wavefront);
  const float scale = scaled_by_power(kScale, exponent);
  transform.invert_rows(stripe, job.dtype(), level != 0 ? 1 : scale, level != 0 ? 0 : bias);
  if (level != 0) {
    LevelResponse{job.correlation.right,
                  reinterpret_cast<const float*>(record + job.filters.sums),
                  job.lag_y,
                  job.lag_x,
                  level,
                  scale,
                  bias}
        .add_to(stripe, job.dtype(), {job.sources, turn.source(job)});
  }
  if (job.terms() > 1) {
    const auto total = transform.stripe(job.layout.totals, transform.wavefront);
    with_half_element(job.dtype(), [&](auto element) CONVKIT_FLATTENED {
      total.template gather<decltype(element)>(stripe, turn.term == 0);
    });
    stripe = total;
  }
  if (turn.term + 1 == job.terms())
    stripe.write(job.targets, job.targets.place(turn.group, turn.column, turn.tile));
}

template <int kShape>
CONVKIT_KERNEL(WideTransform<kShape>::kFrequencies* kWavefrontSize,
               WideTransform<kShape>::kResident)
wide_matrix_tiles(CONVKIT_PARAMETERS(WideJob) parameters, int64_t first_workgroup) {
  using Transform = WideTransform<kShape>;
  const WideJob& job = read_late(parameters);
  const WideLayout& layout = job.layout;
  const Transform transform(layout);
  Turn turn{static_cast<int>(workgroup_index(first_workgroup)), 0, 0, 0};
  turn.column = job.by_column.take_digit(turn.group);
  const int first = turn.tile = job.by_share.take_digit(turn.group) * job.share;
  const int end = smaller(first + job.share, job.tiles);
  const bool has_spare = layout.second_buffer != layout.first_buffer;
  const auto fetch_if_any = [&](const Turn& coming) CONVKIT_FLATTENED {
    if (!transform.has_stripe() || coming.tile >= end) return;
    const WideJob& late = read_late(parameters);
    transform.stripe(layout.first_buffer, transform.wavefront)
        .fetch(late.sources, coming.source(late));
    close_copies();
  };
  if (thread_index() == 0) job.flag() = 0;
  fetch_if_any(turn);
  const float bias = bias_of<float>(job.correlation.bias, turn.group, turn.column);
  transform.fill_table();

#pragma unroll 1
  for (; turn.tile < end; turn = turn.next(job)) {
    const float level =
        transform.has_stripe() ? fold_stripe(read_late(parameters), transform, turn) : 0;
    __syncthreads();
    typename Transform::Columns columns;
    int exponent = transform.transform_rows(layout.first_buffer, columns);
    __syncthreads();
    typename Transform::Spectrum spectrum;
    transform.transform_columns(columns, spectrum);
    await_previous_launch();
    char* const record = job.record(turn.group, turn.column, turn.term);
    const int filter_exponent = *reinterpret_cast<const int*>(record + job.filters.exponent);
    static_for<Transform::kFrequencies>([&](int down) CONVKIT_FLATTENED {
      Block taps[kQuarters];
      static_for<kQuarters>([&](int quarter) CONVKIT_FLATTENED {
        taps[quarter] =
            spectrum_block(record, transform.wavefront * Transform::kFrequencies + down, quarter);
      });
      multiply_spectra(spectrum[down], taps);
    });
    // No sooner, or the loads of the taps would wait behind it.
    if (has_spare) fetch_if_any(turn.next(job));
    transform.invert_columns(spectrum, layout.second_buffer);
    __syncthreads();
    if (!transform.has_stripe()) continue;
    exponent += filter_exponent + (level != 0 ? 1 : 0);
    if (may_overflow(job.dtype(), exponent, filter_exponent, level, bias, job.terms()))
      atomicOr(&job.flag(), kOverflow);
    finish_stripe(read_late(parameters), transform, turn, record, exponent, level,
                  turn.term == 0 ? bias : 0);
    if (!has_spare) fetch_if_any(turn.next(job));
  }

  __syncthreads();
  const int troubles = job.flag() & job.mending.possible;
  if (troubles != 0)
    mend_tiles(job, troubles, {turn.group, first, turn.column, 0, end - first, {0, job.terms()}});
}

}  // namespace

void WideMatrixTiles::run(const Problem& problem, const Config& config, char* workspace,
                          const Queue& queue) {
  const MatrixShape& shape = kWideShapes[config.shape];
  const MatrixTiling tiling = MatrixTiling::planned(problem, shape);
  if (problem.result == Role::kWeight)
    return launch_wide_sums(problem, tiling, config, workspace, queue);
  const WideLayout layout(shape, tiling, config.buffers);
  const WideJob job{{tiling, config.share, shape.frequencies, layout.flag, queue.device},
                    layout,
                    {shape, tiling.filter_set()},
                    workspace,
                    Divider(problem.sources())};
  with_constant(WideShapeIndices{}, config.shape, [&](auto index) {
    constexpr int kShape = decltype(index)::value;
    launch(transform_wide_filters<kWideShapes[kShape].frequencies>,
           {problem.geometry.filters(), WideFilterLayout::kThreads, job.filters.shared_bytes},
           queue, job);
    launch(wide_matrix_tiles<kShape>,
           {job.workgroups(), shape.frequencies * queue.device.wavefront_size, layout.bytes,
            Start::kEarly},
           queue, job);
  });
}

}  // namespace convkit::gpu
