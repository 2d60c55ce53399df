// One filter over many tiles, in one kernel: load, transform, multiply, invert, store. No
// spectrum reaches device memory.
//
// A workgroup goes through its tiles in rounds, a slot for each. The filter is the first of them:
// it takes the same steps up to its spectrum, which then stays in shared memory. Where many filters
// meet each tile, the tiles' spectra may lie ready in the workspace.
#include "gpu/chip/fused.h"
#include "gpu/fused_tiles/algorithm.h"

namespace convkit::gpu {
namespace {

template <int kSide, bool kIsReady>
CONVKIT_KERNEL(fused_threads(kSide), 1)
fused_tiles(CONVKIT_PARAMETERS(FusedJob) job, int64_t first_workgroup) {
  using Transform = TileFft<kSide>;
  const Transform transform{job.layout};
  const Correlation& correlation = job.correlation;
  int64_t group = workgroup_index(first_workgroup);
  const int64_t column = take_digit(group, correlation.extents.columns);
  const int64_t first_row = take_digit(group, job.shares) * job.share;
  const int items = 1 + static_cast<int>(smaller(correlation.extents.rows - first_row, job.share));

  FusedTables& tables = FusedTables::of(job);
  tables.fill(job);
  TileView* const sources = tables.views();
  TileView* const targets = sources + items;
  for (int view = thread_index(); view < 2 * items; view += workgroup_size()) {
    const bool is_target = view >= items;
    const int item = is_target ? view - items : view;
    const TileSet& set = item == 0   ? correlation.right
                         : is_target ? correlation.result
                                     : correlation.left;
    sources[view] = view_of(set, group, item == 0 ? column : first_row + item - 1,
                            is_target && item > 0 ? column : 0);
  }
  const ColumnTask load = column_task(job.loads, kSide, job.slots, false);
  const ColumnTask store = column_task(job.stores, kSide, job.slots, true);
  const int slot = thread_index() / kSide;
  const int line = thread_index() % kSide;
  Complex<float>* const filter = transform.line_start({job.slots, line});
  const float bias = bias_of<float>(correlation.bias, group, column);
  const int64_t first_tile = group * correlation.extents.rows + first_row;
  __syncthreads();
  if (kIsReady) job.ready.pass_on_flags(first_tile, items - 1, tables.flag(job));

  for (int first = 0; first < items; first += job.slots) {
    const int slots = smaller(job.slots, items - first);
    const auto fetch_next = [&]() CONVKIT_FLATTENED {
      const int next = first + job.slots + slot;
      if (slot >= slots || next >= items) return;
      if constexpr (kIsReady) {
        job.ready.fetch<kSide>(first_tile + next - 1, line);
      } else {
        prefetch_row<kSide>(tables.left, sources[next], line);
      }
    };
    // Whole wavefronts take the lines. Idle lanes read what the wavefront's first lane reads,
    // which no other wavefront writes.
    const int first_lane = thread_index() - lane_index();
    const bool has_line = first_lane < slots * kSide;
    const LineTask own =
        slot < slots ? LineTask{slot, line} : LineTask{first_lane / kSide, first_lane % kSide};
    const bool is_filter = first + load.slot == 0;
    const bool loads = kIsReady ? is_filter : load.slot < slots;
    typename Transform::Line z;
    transform.forward({is_filter ? tables.right : tables.left,
                       loads ? &sources[first + load.slot] : nullptr, load.column},
                      is_filter ? nullptr : tables.flag(job),
                      kIsReady ? ZeroTest::kNone : job.zeros, loads, load,
                      kIsReady ? first + slot == 0 : has_line, own, z, fetch_next);
    if (kIsReady && first + own.slot > 0 && has_line) {
      const Complex<float>* const bins =
          job.ready.of<kSide>(first_tile + first + own.slot - 1) + own.line;
      static_for<kSide / 2>([&](int bin) CONVKIT_FLATTENED { z[bin] = bins[bin * kSide]; });
    }
    if (first == 0) {
      if (slot == 0)
        static_for<kSide / 2>([&](int bin) CONVKIT_FLATTENED {
          filter[bin] = scaled(z[bin], Transform::kProductFactor);
        });
      __syncthreads();
    }
    if (has_line)
      static_for<kSide / 2>(
          [&](int bin) CONVKIT_FLATTENED { z[bin] = times_conjugate(z[bin], filter[bin]); });
    const bool stores = store.slot < slots && first + store.slot > 0;
    transform.inverse(
        has_line, slot < slots, own, z, store,
        {tables.result, stores ? &targets[first + store.slot] : nullptr, store.column}, bias,
        tables.flag(job));
  }
  tables.mend(job, {group, first_row, column, 0, items - 1, {0, 1}});
}

}  // namespace

void FusedTiles::run(const Problem& problem, const Config& config, char* workspace,
                     const Queue& queue) {
  const Correlation correlation = correlation_of(problem, config.tile());
  const Extents& extents = correlation.extents;
  const FusedJob job(correlation, make_spectra(correlation, config, workspace, queue), config,
                     config.share, queue.device);
  with_constant(ChipTileSides{}, config.side, [&](auto side) {
    constexpr int kSide = decltype(side)::value;
    if constexpr (fused_shared_bytes(kSide, 1, 1) <= kSharedBytesCeiling) {
      launch(job.ready.data == nullptr ? fused_tiles<kSide, false>
                                       : fused_tiles<kSide, is_among(ReadyTileSides{}, kSide)>,
             job.shape(kSide, extents.groups * extents.columns), queue, job);
    } else {
      throw_not_compiled(kSide);
    }
  });
}

}  // namespace convkit::gpu
