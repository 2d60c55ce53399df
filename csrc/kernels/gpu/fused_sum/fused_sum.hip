// One result tile as a sum of correlations, in one kernel: the weight gradient of a layer with few
// channels in a group, or an output that gathers a few channels.
//
// Each round transforms pairs of tiles, left ones in the first half of the slots and right ones in
// the second, and adds their products to a spectrum in shared memory, which is inverted once. Where
// one operand's spectra lie ready in the workspace, all slots take the other.
#include "gpu/chip/fused.h"
#include "gpu/device/parameters.h"
#include "gpu/fused_sum/algorithm.h"

namespace convkit::gpu {
namespace {

// Adds the products of a round's first `pairs` pairs to the slot after the last. With ready
// spectra, the slots already hold products.
template <int kSide, bool kIsReady>
CONVKIT_DEVICE void add_products(const FusedJob& job, int pairs, bool is_first_round) {
  constexpr int kHalf = kSide / 2;
  constexpr int kPitch = TileFft<kSide>::kPitch;
  constexpr int kMostPairs = fused_threads(kSide) / kSide / (kIsReady ? 1 : 2);
  // Large tiles have so few pairs that a loop would cost more than their products.
  [[maybe_unused]] constexpr int kUnrolled = kMostPairs <= 4 ? kMostPairs : 2;
  const TileFft<kSide> transform{job.layout};
  const int to_right = job.slots / 2 * job.layout.slot_pitch;
  const auto add = [&](Complex<float>& sum, const Complex<float>* left) CONVKIT_FLATTENED {
    if constexpr (kIsReady) {
      sum = sum + left[0];
    } else {
      add_times_conjugate(sum, left[0], left[to_right]);
    }
  };
  for (int bin = thread_index(); bin < kHalf * kHalf; bin += workgroup_size()) {
    const int offset = bin + bin / kHalf * (kPitch - kHalf);
    Complex<float>* const total = transform.slot_start(job.slots) + offset;
    Complex<float> low{0, 0};
    Complex<float> high{0, 0};
    if (!is_first_round) {
      low = total[0];
      high = total[job.layout.half_pitch];
    }
    const Complex<float>* left = transform.slot_start(0) + offset;
    add(low, left);
    add(high, left + job.layout.half_pitch);
#pragma unroll kUnrolled
    for (int pair = 1; pair < kMostPairs && pair < pairs; ++pair) {
      left += job.layout.slot_pitch;
      add(low, left);
      add(high, left + job.layout.half_pitch);
    }
    total[0] = low;
    total[job.layout.half_pitch] = high;
  }
}

enum class Operands { kTiles, kReadySpectra, kBoundedTiles };

template <int kSide, Operands kOperands>
CONVKIT_KERNEL(fused_threads(kSide), 1)
fused_sum(CONVKIT_PARAMETERS(FusedJob) job, int64_t first_workgroup) {
  using Transform = TileFft<kSide>;
  constexpr bool kIsReady = kOperands == Operands::kReadySpectra;
  constexpr bool kIsBounded = kOperands == Operands::kBoundedTiles;
  const Transform transform{job.layout};
  const Correlation& correlation = job.correlation;
  int64_t group = workgroup_index(first_workgroup);
  const int64_t column = take_digit(group, correlation.extents.columns);
  const int64_t row = take_digit(group, correlation.extents.rows);
  const int64_t split = take_digit(group, job.shares);
  const int64_t first_term = split * job.share;
  const auto terms = static_cast<int>(smaller(correlation.extents.terms - first_term, job.share));

  FusedTables& tables = FusedTables::of(job);
  tables.fill(job);
  // The left tiles, the right tiles, the result.
  TileView* const views = tables.views();
  for (int view = thread_index(); view <= 2 * terms; view += workgroup_size()) {
    const bool is_result = view == 2 * terms;
    const bool is_right = view >= terms && !is_result;
    const TileSet& set = is_result  ? correlation.result
                         : is_right ? correlation.right
                                    : correlation.left;
    views[view] = view_of(set, group, is_right ? column : row,
                          is_result ? column : first_term + (is_right ? view - terms : view));
    if (is_result) views[view].data += split * job.split_stride * sizeof(float);
  }
  const int64_t first_ready = (job.ready.is_left ? group * correlation.extents.rows + row
                                                 : group * correlation.extents.columns + column) *
                                  correlation.extents.terms +
                              first_term;
  const int most_pairs = kIsReady ? job.slots : job.slots / 2;
  // The right tiles' columns get the same share, moved to where their samples start.
  ColumnTask load = column_task(job.loads, kSide, job.slots, is_odd_workgroup());
  const bool loads_second = !kIsReady && load.slot >= most_pairs;
  const bool loads_right = loads_second || (kIsReady && job.ready.is_left);
  const int load_pair = loads_second ? load.slot - most_pairs : load.slot;
  if (loads_second) load.column = (load.column + kSide - job.loads.first) % kSide;
  const int slot = thread_index() / kSide;
  const int line = thread_index() % kSide;
  const bool is_second = !kIsReady && slot >= most_pairs;
  const bool is_right = is_second || (kIsReady && job.ready.is_left);
  const int pair = is_second ? slot - most_pairs : slot;
  const bool screens = !loads_right && !correlation.is_weight_gradient();
  int* const flag = tables.flag(job);
  __syncthreads();
  if (kIsReady) {
    await_previous_launch();
    job.ready.pass_on_flags(first_ready, terms, tables.flag(job));
  }
  // A weight gradient's terms are tiles; those of any other result are channels of its own tile.
  const bool is_weight = correlation.is_weight_gradient();
  const auto tile_of = [&](int term) CONVKIT_FLATTENED {
    return static_cast<int>(is_weight ? first_term + term : row);
  };
  const auto prepare = [&](int term, bool is_odd) CONVKIT_FLATTENED {
    const FusedJob& late = read_late(job);
    prepare_row<kSide>(late.operand(is_right), late.origins.of(tile_of(term)),
                       is_right ? tables.right : tables.left, views[term + (is_right ? terms : 0)],
                       line, tables.row_table<kSide>(job, is_odd, slot));
  };
  if constexpr (kIsBounded) {
    if (pair < terms) prepare(pair, false);
    __syncthreads();
  }

  bool is_odd_round = false;
  for (int first = 0; first < terms; first += most_pairs, is_odd_round = !is_odd_round) {
    const int pairs = smaller(most_pairs, terms - first);
    const auto fetch_next = [&]() CONVKIT_FLATTENED {
      if (pair >= pairs) return;
      if (kIsReady) job.ready.fetch<kSide>(first_ready + first + pair, line);
      const int next = first + most_pairs + pair;
      if (next >= terms) return;
      if constexpr (kIsBounded) return prepare(next, !is_odd_round);
      const TileStrides& strides = is_right ? tables.right : tables.left;
      prefetch_row<kSide>(strides, views[next + (is_right ? terms : 0)], line,
                          strides.column_bytes);
    };
    // Whole wavefronts take the lines; idle lanes read the running sum.
    const bool has_line = any_lane(pair < pairs);
    const LineTask own{pair < pairs ? slot : job.slots, line};
    const TileView* const view = &views[first + load_pair + (loads_right ? terms : 0)];
    typename Transform::Line z;
    const TileColumn<kSide> samples{loads_right ? tables.right : tables.left, view,
                                    load_pair < pairs, load.column};
    transform.forward(
        samples, screens, flag,
        [&](const auto& rows)
            CONVKIT_FLATTENED { note_silence(samples, rows, z, read_late(job).test, flag); },
        load_pair < pairs, load, has_line, own, z, fetch_next,
        read_late(job).template lying<kIsBounded>(
            loads_right, tile_of(first + load_pair),
            tables.row_table<kSide>(job, is_odd_round, load.slot)));
    if constexpr (kIsReady) {
      if (pair < pairs)
        job.ready.read<kSide>(first_ready + first + pair, line,
                              [&](int bin, Complex<float> value)
                                  CONVKIT_FLATTENED { z[bin] = times_conjugate(z[bin], value); });
    }
    if (has_line) transform.put_line(pair < pairs, own, z);
    __syncthreads();
    add_products<kSide, kIsReady>(job, pairs, first == 0);
  }
  __syncthreads();

  typename Transform::Line z;
  const Complex<float>* total = transform.line_start({job.slots, line});
  // A ready left spectrum has made the conjugate of the sum.
  constexpr float kFactor = Transform::kProductFactor;
  const float imaginary_factor = kIsReady && job.ready.is_left ? -kFactor : kFactor;
  static_for<kSide / 2>([&](int bin) CONVKIT_FLATTENED {
    z[bin] = {total[bin].re * kFactor, total[bin].im * imaginary_factor};
  });
  transform.inverse(
      any_lane(slot == 0), slot == 0, {0, line}, z, {0, line},
      {tables.result, &views[2 * terms], slot == 0, line},
      bias_of<float>(correlation.bias, group, column), tables.flag(job),
      read_late(job).template fold<kIsBounded>(is_weight ? 0 : static_cast<int>(row)));
  if (const int troubles = tables.troubles(job); troubles != 0)
    mend_tiles<kIsBounded>(
        read_late(job), troubles,
        {group, row, column, split * job.split_stride, 1, {static_cast<int>(first_term), terms}});
}

}  // namespace

void FusedSum::run(const Problem& problem, const Config& config, char* workspace,
                   const Queue& queue) {
  const Geometry& geometry = problem.geometry;
  const Correlation correlation = correlation_of(problem, config.tile());
  const Extents& extents = correlation.extents;
  FusedJob job(correlation, make_spectra(correlation, config, workspace, queue), config, 1,
               queue.device);
  const FusedSumLayout layout(problem, config, extents);
  PartialSums partial = layout.partial;
  if (config.splits > 1) {
    partial.sums.data = workspace + layout.sums_offset;
    partial.receive(job.correlation.result, geometry);
    job.split_stride = partial.split_stride;
  } else {
    zero_dropped_taps(problem, queue);
  }
  with_constant(ChipTileSides{}, config.side, [&](auto side) {
    constexpr int kSide = decltype(side)::value;
    if constexpr (fused_shared_bytes(kSide, 2, 1) <= kSharedBytesCeiling) {
      constexpr bool kHasReady = is_among(ReadyTileSides{}, kSide);
      constexpr bool kHasBounded = is_among(BoundedTileSides{}, kSide);
      constexpr Operands kIfReady = kHasReady ? Operands::kReadySpectra : Operands::kTiles;
      constexpr Operands kIfBounded = kHasBounded ? Operands::kBoundedTiles : Operands::kTiles;
      const bool is_ready = config.ready != Ready::kNone;
      const bool is_bounded = config.is_bounded;
      if ((is_ready && !kHasReady) || (is_bounded && !kHasBounded)) throw_not_compiled(kSide);
      launch(is_ready     ? fused_sum<kSide, kIfReady>
             : is_bounded ? fused_sum<kSide, kIfBounded>
                          : fused_sum<kSide, Operands::kTiles>,
             job.shape(config, extents.groups * extents.rows * extents.columns), queue, job);
    } else {
      throw_not_compiled(kSide);
    }
  });
  if (config.splits > 1) add_partial_sums(problem, partial, queue);
}

}  // namespace convkit::gpu
