// Transforms the tiles of one operand into the workspace, for fused kernels that use each of them
// many times.
#include "gpu/chip/fused.h"

namespace convkit::gpu {
namespace {

struct SpectraJob {
  TileSet set;
  TileBox box;
  ChipLayout layout;
  Span used;
  int slots;
  ReadySpectra spectra;
  ZeroTest zeros;
};

template <int kSide>
CONVKIT_KERNEL(fused_threads(kSide), 1)
tile_spectra(CONVKIT_PARAMETERS(SpectraJob) job, int64_t first_workgroup) {
  using Transform = TileFft<kSide>;
  const Transform transform{job.layout};
  TileTable& table = TileTable::after(job.layout);
  TileView* const views = table.views();
  int* const flag = reinterpret_cast<int*>(views + job.slots);
  const int64_t first = workgroup_index(first_workgroup) * job.slots;
  const auto slots = static_cast<int>(smaller(job.box.count() - first, job.slots));
  if (thread_index() < slots) {
    const TileBox::Place place = job.box.at(first + thread_index());
    views[thread_index()] = view_of(job.set, place.group, place.major, place.minor);
  }
  if (thread_index() == 0) {
    table.strides = TileStrides::of(job.set);
    *flag = 0;
  }
  __syncthreads();

  const ColumnTask task = column_task(job.used, kSide, job.slots, is_odd_workgroup());
  const LineTask own{thread_index() / kSide, thread_index() % kSide};
  int* const flags = job.spectra.flags;
  typename Transform::Line z;
  transform.forward({table.strides, task.slot < slots ? &views[task.slot] : nullptr, task.column},
                    flags == nullptr ? nullptr : flag, job.zeros, task.slot < slots, task,
                    own.slot < slots, own, z, [] {});
  if (own.slot >= slots) return;
  Complex<float>* const bins = job.spectra.of<kSide>(first + own.slot) + own.line;
  static_for<kSide / 2>([&](int bin) CONVKIT_FLATTENED { bins[bin * kSide] = z[bin]; });
  if (flags != nullptr && own.line == 0) flags[first + own.slot] = *flag;
}

}  // namespace

ReadySpectra make_spectra(const Correlation& correlation, const FusedConfig& config,
                          char* workspace, const Queue& queue) {
  if (config.ready == Ready::kNone) return {};
  const int side = config.side;
  const ReadyLayout ready(config.ready, correlation.extents, config.tile());
  const bool is_left = config.ready == Ready::kLeft;
  const bool keeps_local = is_left && !correlation.is_weight_gradient();
  const ReadySpectra spectra{
      reinterpret_cast<Complex<float>*>(workspace),
      keeps_local ? reinterpret_cast<int*>(workspace + ready.flags) : nullptr, is_left};
  const TileSet& set = is_left ? correlation.left : correlation.right;
  const SpectraJob job{set,
                       ready.box,
                       ChipLayout::of(side, config.slots, false),
                       set.x.used(),
                       config.slots,
                       spectra,
                       zero_test(correlation)};
  with_constant(ReadyTileSides{}, side, [&](auto constant) {
    constexpr int kSide = decltype(constant)::value;
    if constexpr (fused_shared_bytes(kSide, 1, 1) <= kSharedBytesCeiling) {
      launch(tile_spectra<kSide>,
             {ceil_div(ready.box.count(), config.slots), config.slots * kSide,
              ready_shared_bytes(kSide, config.slots)},
             queue, job);
    } else {
      throw_not_compiled(kSide);
    }
  });
  return spectra;
}

}  // namespace convkit::gpu
