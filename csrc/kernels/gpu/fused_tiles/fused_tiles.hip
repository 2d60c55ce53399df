// One filter over many tiles, in one kernel: load, transform, multiply, invert, store. No
// spectrum reaches device memory.
//
// A workgroup goes through its tiles in rounds, a slot for each. The filter is the first of them:
// it takes the same steps up to its spectrum, which then stays in shared memory. Where many filters
// meet each tile, the tiles' spectra may lie ready in the workspace.
//
// In channels_last the slots take neighbouring channels, so that their pixels move together. The
// first round then has a filter in each slot, and their spectra go to the workspace. Workgroups
// that share a filter all write the same there, and a thread reads only what it has written itself.
#include "gpu/chip/fused.h"
#include "gpu/device/parameters.h"
#include "gpu/fused_tiles/algorithm.h"
#include "gpu/shared/divider.h"

namespace convkit::gpu {
namespace {

// A weight has fewer than 2^31 elements, so filters are counted in 32 bits.
struct TilesJob : FusedJob {
  int filters;  // of a workgroup
  int all_filters;
  int neighbours;  // workgroups whose tiles lie in the same memory
  Complex<float>* filter_spectra;
  int fetched_bytes;  // for each column of a tile
  Divider by_filter;
  Divider by_column;
};

// The filters and tiles of one workgroup.
struct Share {
  int first_filter;
  int first_row;
  int rows;

  CONVKIT_DEVICE Share(const TilesJob& job, int64_t workgroup) {
    const auto inner = static_cast<int>(take_digit(workgroup, job.neighbours));
    first_row = static_cast<int>(take_digit(workgroup, job.shares)) * job.share;
    first_filter = (static_cast<int>(workgroup) * job.neighbours + inner) * job.filters;
    rows = smaller(static_cast<int>(job.correlation.extents.rows) - first_row, job.share);
  }
};

struct Filter {
  int group;
  int column;
  bool exists;

  // One that does not exist counts as the last.
  CONVKIT_DEVICE Filter(const TilesJob& job, const Share& share, int index)
      : group(smaller(share.first_filter + index, job.all_filters - 1)),
        column(job.by_column.take_digit(group)),
        exists(share.first_filter + index < job.all_filters) {}
};

enum class Slots { kTiles, kReadyTiles, kChannels, kBoundedTiles };

template <int kSide, Slots kSlots>
CONVKIT_KERNEL(fused_threads(kSide, kSlots == Slots::kChannels), 1)
fused_tiles(CONVKIT_PARAMETERS(TilesJob) job, int64_t first_workgroup) {
  using Transform = TileFft<kSide>;
  constexpr int kHalf = kSide / 2;
  constexpr bool kIsReady = kSlots == Slots::kReadyTiles;
  constexpr bool kTakesChannels = kSlots == Slots::kChannels;
  constexpr bool kIsBounded = kSlots == Slots::kBoundedTiles;
  const Transform transform{job.layout};
  const Correlation& correlation = job.correlation;
  const int filters = kTakesChannels ? job.filters : 1;
  const Share share(job, workgroup_index(first_workgroup));
  const int items = filters * (1 + share.rows);

  FusedTables& tables = FusedTables::of(job);
  tables.fill(job);
  TileView* const sources = tables.views();
  const TileView* const targets = sources + items;
  for (int view = thread_index(); view < 2 * items; view += workgroup_size()) {
    const bool is_target = view >= items;
    int item = is_target ? view - items : view;
    const Filter filter(job, share, kTakesChannels ? job.by_filter.take_small_digit(item) : 0);
    const TileSet& set = item == 0   ? correlation.right
                         : is_target ? correlation.result
                                     : correlation.left;
    sources[view] =
        view_of(set, filter.group, item == 0 ? filter.column : share.first_row + item - 1,
                is_target && item > 0 ? filter.column : 0);
    if (!filter.exists) sources[view].columns = 0;
  }
  const ColumnTask load = column_task(job.loads, kSide, job.slots, false, kTakesChannels);
  const ColumnTask store = column_task(job.stores, kSide, job.slots, true, kTakesChannels);
  const int slot = thread_index() / kSide;
  const int line = thread_index() % kSide;
  const int own_filter = kTakesChannels ? share.first_filter + smaller(slot, filters - 1) : 0;
  // This thread's bins of that lie kHalf apart.
  const auto filter_bins = [&]() CONVKIT_FLATTENED {
    return kTakesChannels
               ? job.filter_spectra + FilterSpectra::first_bin(kSide, opaque(own_filter), line)
               : transform.slot_start(job.slots) + (line % 2 * job.layout.half_pitch + line / 2);
  };
  const Filter stored(job, share, kTakesChannels ? store.slot : 0);
  const float bias = bias_of<float>(correlation.bias, stored.group, stored.column);
  const int64_t first_tile = stored.group * correlation.extents.rows + share.first_row;
  __syncthreads();
  if (kIsReady) await_previous_launch();
  for (int tile = thread_index(); kIsReady && tile < share.rows; tile += workgroup_size()) {
    const int met = job.ready.flags[first_tile + tile];
    sources[1 + tile].may_be_silent = met & kZero;
    if ((met & ~kZero) != 0) atomicOr(tables.flag(job), met & ~kZero);
  }

  // The filter's does not matter.
  const auto tile_of = [&](int item)
                           CONVKIT_FLATTENED { return share.first_row + larger(item - 1, 0); };
  const auto prepare = [&](int item, bool is_odd) CONVKIT_FLATTENED {
    const TilesJob& late = read_late(job);
    prepare_row<kSide>(late.operand(item == 0), late.origins.of(tile_of(item)),
                       item == 0 ? tables.right : tables.left, sources[item], line,
                       tables.row_table<kSide>(job, is_odd, slot));
  };
  if constexpr (kIsBounded) {
    if (slot < items) prepare(slot, false);
    __syncthreads();
  }

  bool is_odd_round = false;
  int loud_set = 0;  // its first slot
  for (int first = 0; first < items; first += job.slots, is_odd_round = !is_odd_round) {
    if (loud_row_sets(kSide) > 1) loud_set = job.slots - loud_set;
    const int slots = smaller(job.slots, items - first);
    const auto fetch_next = [&]() CONVKIT_FLATTENED {
      const int next = first + job.slots + slot;
      if (slot >= slots || next >= items) return;
      if constexpr (kIsReady) {
        job.ready.fetch<kSide>(first_tile + next - 1, line);
      } else if constexpr (kIsBounded) {
        prepare(next, !is_odd_round);
      } else {
        prefetch_row<kSide>(tables.left, sources[next], line, job.fetched_bytes, own_filter);
      }
    };
    // Whole wavefronts take the lines. Idle lanes read what the wavefront's first lane reads,
    // which no other wavefront writes.
    const int first_lane = thread_index() - lane_index();
    const bool has_line = first_lane < slots * kSide;
    const LineTask own =
        slot < slots ? LineTask{slot, line} : LineTask{first_lane / kSide, first_lane % kSide};
    const bool is_filter = first + load.slot < filters;
    const bool loads = kIsReady ? is_filter : load.slot < slots;
    typename Transform::Line z;
    const TileColumn<kSide> samples{is_filter ? tables.right : tables.left,
                                    sources + first + load.slot, loads, load.column};
    const auto listen = [&](const auto& rows) CONVKIT_FLATTENED {
      if (kIsReady || job.test.zeros == ZeroTest::kNone) return;
      LoudRows<kSide> loud;
      if (loud.listen(samples, rows, z, read_late(job).test))
        atomicOr(&sources[first + load.slot].may_be_silent, 1);
      tables.loud_rows<kSide>(job, loud_set + load.slot)[load.column] = loud;
    };
    transform.forward(samples, loads && !is_filter, tables.flag(job), listen, loads, load,
                      kIsReady ? first + slot == 0 : has_line, own, z, fetch_next,
                      read_late(job).template lying<kIsBounded>(
                          is_filter, tile_of(first + load.slot),
                          tables.row_table<kSide>(job, is_odd_round, load.slot)));
    if constexpr (kIsReady) {
      if (first + own.slot > 0 && has_line)
        job.ready.read<kSide>(first_tile + first + own.slot - 1, own.line,
                              [&](int bin, Complex<float> value)
                                  CONVKIT_FLATTENED { z[bin] = value; });
    }
    if (first == 0) {
      Complex<float>* const filter = filter_bins();
      if (slot < filters)
        static_for<kHalf>([&](int bin) CONVKIT_FLATTENED {
          filter[bin * kHalf] = scaled(z[bin], Transform::kProductFactor);
        });
      __syncthreads();
      if (kTakesChannels) continue;
    }
    const Complex<float>* const filter = filter_bins();
    if (has_line)
      static_for<kHalf>([&](int bin) CONVKIT_FLATTENED {
        z[bin] = times_conjugate(z[bin], filter[bin * kHalf]);
      });
    const bool stores = store.slot < slots && first + store.slot > 0;
    const TileColumn<kSide> results{tables.result, targets + first + store.slot, stores,
                                    store.column};
    // Read now, as later it would wait behind the stores.
    const int may_be_silent = results.is_empty() ? 0 : sources[first + store.slot].may_be_silent;
    transform.inverse(has_line, slot < slots, own, z, store, results, bias, tables.flag(job),
                      read_late(job).template fold<kIsBounded>(tile_of(first + store.slot)));
    if (may_be_silent != 0) {
      LoudRows<kSide>::silence(
          kIsReady ? job.ready.loud_rows<kSide>(first_tile + first + store.slot - 1)
                   : tables.loud_rows<kSide>(job, loud_set + store.slot),
          read_late(job).correlation.right.x, store.column, results, bias, tables.flag(job));
    }
  }
  const int troubles = tables.troubles(job);
  if (troubles == 0) return;
  post(job);
  // Without this loop, even where it has one turn, ptxas spills in the one above.
#pragma unroll 1
  for (int index = 0; index < job.filters; ++index) {
    // Found anew, so that it takes no registers meanwhile.
    const TilesJob& late = read_late(job);
    const Share again(late, workgroup_index(first_workgroup) + opaque(0));
    const Filter mended(late, again, index);
    if (!mended.exists) return;
    __syncthreads();
    const int group = unhoisted(mended.group);
    const int column = unhoisted(mended.column);
    mend_posted_tiles<kIsBounded>(troubles,
                                  {group, again.first_row, column, 0, again.rows, {0, 1}});
  }
}

}  // namespace

void FusedTiles::run(const Problem& problem, const Config& config, char* workspace,
                     const Queue& queue) {
  const Correlation correlation = correlation_of(problem, config.tile());
  const Extents& extents = correlation.extents;
  const int64_t filters = extents.groups * extents.columns;
  const int64_t blocks = ceil_div(filters, config.filters());
  const auto size = element_bytes(problem.dtype);
  const TilesJob job{
      {correlation, make_spectra(correlation, config, workspace, queue), config, config.share,
       queue.device},
      config.filters(),
      static_cast<int>(filters),
      static_cast<int>(config.takes_channels ? blocks : extents.columns),
      reinterpret_cast<Complex<float>*>(workspace),
      config.takes_channels ? size : static_cast<int>(correlation.left.x.stride) * size,
      Divider(config.filters()),
      Divider(extents.columns)};
  with_constant(ChipTileSides{}, config.side, [&](auto side) {
    constexpr int kSide = decltype(side)::value;
    if constexpr (fused_shared_bytes(kSide, 1, 1) <= kSharedBytesCeiling) {
      constexpr bool kHasReady = is_among(ReadyTileSides{}, kSide);
      constexpr bool kHasChannels =
          is_among(ChannelTileSides{}, kSide) &&
          fused_shared_bytes(kSide, kFewestChannelSlots, 1, true) <= kSharedBytesCeiling;
      constexpr Slots kIfReady = kHasReady ? Slots::kReadyTiles : Slots::kTiles;
      constexpr Slots kIfChannels = kHasChannels ? Slots::kChannels : Slots::kTiles;
      constexpr bool kHasBounded = is_among(BoundedTileSides{}, kSide);
      constexpr Slots kIfBounded = kHasBounded ? Slots::kBoundedTiles : Slots::kTiles;
      const bool is_ready = config.ready != Ready::kNone;
      const bool is_bounded = config.is_bounded;
      if ((is_ready && !kHasReady) || (config.takes_channels && !kHasChannels) ||
          (is_bounded && !kHasBounded))
        throw_not_compiled(kSide);
      launch(config.takes_channels ? fused_tiles<kSide, kIfChannels>
             : is_ready            ? fused_tiles<kSide, kIfReady>
             : is_bounded          ? fused_tiles<kSide, kIfBounded>
                                   : fused_tiles<kSide, Slots::kTiles>,
             job.shape(config, blocks), queue, job);
    } else {
      throw_not_compiled(kSide);
    }
  });
}

}  // namespace convkit::gpu
