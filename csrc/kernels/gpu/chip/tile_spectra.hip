#include "gpu/chip/tile_spectra.h"

namespace convkit::gpu {
namespace {

[[maybe_unused]] constexpr int spectra_threads(int side) {
  return threads_of_fitting_tiles(side, chip_tile_threads(side),
                                  [=](int slots) { return spectra_shared_bytes(side, slots); });
}

// The tiles of one workgroup.
template <int kSide, bool kIsBounded = false>
struct Slots {
  int64_t first;
  int count;
  TileTable& table;
  ColumnTask column;
  LineTask line{thread_index() / kSide, thread_index() % kSide};

  CONVKIT_DEVICE Slots(const SpectraJob& job, int64_t workgroup)
      : first(workgroup * job.slots),
        count(static_cast<int>(smaller(job.box.count() - first, job.slots))),
        table(TileTable::after(job.layout)),
        column(column_task(job.used, kSide, job.slots, is_odd_workgroup())) {}

  // Ends with a barrier.
  CONVKIT_DEVICE void fill_table(const SpectraJob& job) const {
    if (thread_index() < count) {
      const TileBox::Place place = job.box.at(first + thread_index());
      table.views()[thread_index()] =
          view_of(job.set, place.group, place.major,
                  kIsBounded ? job.slices.sample_of(static_cast<int>(place.minor)) : place.minor);
    }
    if (thread_index() == 0) {
      table.strides = TileStrides::of(job.set);
      table.flag(job.slots) = 0;
    }
    __syncthreads();
    if constexpr (kIsBounded) {
      if (has_line()) {
        table.row_tables(job.slots)[thread_index()] = steps_to_row<kSide>(
            job.set.y.echoes, origin_of(job, line.slot), table.views()[line.slot], line.line);
      }
      __syncthreads();
    }
  }

  CONVKIT_DEVICE TileOrigin origin_of(const SpectraJob& job, int slot) const {
    return job.origins.of(static_cast<int>(job.box.at(first + smaller(slot, count - 1)).major));
  }

  CONVKIT_DEVICE auto lying(const SpectraJob& job) const {
    if constexpr (kIsBounded) {
      return EchoedSamples{table.row_tables(job.slots) + column.slot * kSide, job.set.x.echoes,
                           origin_of(job, column.slot).x};
    } else {
      return DenseSamples{};
    }
  }

  CONVKIT_DEVICE bool has_line() const { return line.slot < count; }
  CONVKIT_DEVICE TileColumn<kSide> samples(bool exist = true) const {
    return {table.strides, table.views() + column.slot, exist && column.slot < count,
            column.column};
  }
  CONVKIT_DEVICE int64_t own_tile() const { return first + line.slot; }
};

template <int kSide, bool kIsBounded>
CONVKIT_KERNEL(spectra_threads(kSide), 1)
tile_spectra(CONVKIT_PARAMETERS(SpectraJob) job, int64_t first_workgroup) {
  using Transform = TileFft<kSide>;
  allow_early_launch();
  const Slots<kSide, kIsBounded> slots(job, workgroup_index(first_workgroup));
  slots.fill_table(job);
  if (job.flag_to_clear != nullptr && slots.first == 0 && thread_index() == 0)
    *job.flag_to_clear = 0;
  int& troubles = slots.table.flag(job.slots);
  int* const flags = job.spectra.flags;
  typename Transform::Line z;
  const TileColumn<kSide> samples = slots.samples();
  const auto listen = [&](const auto& rows) CONVKIT_FLATTENED {
    if (job.test.zeros == ZeroTest::kNone || slots.column.slot >= slots.count) return;
    LoudRows<kSide> loud;
    if (loud.listen(samples, rows, z, job.test)) atomicOr(&troubles, kZero);
    job.spectra.loud_rows<kSide>(slots.first + slots.column.slot)[slots.column.column] = loud;
  };
  Transform{job.layout}.forward(
      samples, flags != nullptr || job.flag_to_set != nullptr, &troubles, listen,
      slots.column.slot < slots.count, slots.column, slots.has_line(), slots.line, z, [] {},
      slots.lying(job));
  pass_on_troubles(troubles, job.flag_to_set);
  if (!slots.has_line()) return;
  job.spectra.write<kSide>(slots.own_tile(), slots.line.line, z);
  if (flags != nullptr && slots.line.line == 0) flags[slots.own_tile()] = troubles;
}

template <int kSide, bool kIsBounded>
CONVKIT_KERNEL(spectra_threads(kSide), 1)
tile_samples(CONVKIT_PARAMETERS(SpectraJob) job, int64_t first_workgroup) {
  using Transform = TileFft<kSide>;
  allow_early_launch();
  const Slots<kSide> slots(job, workgroup_index(first_workgroup));
  typename Transform::Line z = {};
  if (slots.has_line()) {
    job.spectra.read<kSide>(slots.own_tile(), slots.line.line,
                            [&](int bin, Complex<float> value)
                                CONVKIT_FLATTENED { z[bin] = value; });
  }
  if (kIsBounded && slots.has_line()) {
    const auto own = static_cast<int>(job.box.at(slots.own_tile()).minor);
    job.slices.for_repeats(own, /*itself=*/false, [&](int slice) CONVKIT_FLATTENED {
      if (!is_within(own, job.slices.samples)) return;
      job.spectra.read<kSide>(slots.own_tile() + slice - own, slots.line.line,
                              [&](int bin, Complex<float> value)
                                  CONVKIT_FLATTENED { z[bin] = z[bin] + value; });
    });
  }
  slots.fill_table(job);
  const TileBox::Place place =
      job.box.at(slots.first + smaller(slots.column.slot, slots.count - 1));
  const bool is_margin =
      kIsBounded && !is_within(static_cast<int>(place.minor), job.slices.samples);
  const float bias = bias_of<float>(job.bias, place.group, 0);
  for (Complex<float>& bin : z) bin = scaled(bin, Transform::kProductFactor);
  Transform{job.layout}.inverse(
      any_lane(slots.has_line()), slots.has_line(), slots.line, z, slots.column,
      slots.samples(!is_margin), bias, job.flag_to_set,
      fold_of<kIsBounded>(job.set, job.origins.of(static_cast<int>(place.major))));
}

void launch_tiles(const SpectraJob& job, bool inverts, Start start, const Queue& queue) {
  with_constant(StoredTileSides{}, job.side, [&](auto side) {
    constexpr int kSide = decltype(side)::value;
    if constexpr (fused_shared_bytes(kSide, 1, 1) <= kSharedBytesCeiling) {
      constexpr bool kHasBounded = is_among(BoundedTileSides{}, kSide);
      if (job.is_bounded() && !kHasBounded) throw_not_compiled(kSide);
      const auto plain = inverts ? tile_samples<kSide, false> : tile_spectra<kSide, false>;
      const auto bounded =
          inverts ? tile_samples<kSide, kHasBounded> : tile_spectra<kSide, kHasBounded>;
      launch(job.is_bounded() ? bounded : plain,
             {ceil_div(job.box.count(), job.slots), job.slots * kSide,
              spectra_shared_bytes(kSide, job.slots, job.is_bounded()), start},
             queue, job);
    } else {
      throw_not_compiled(kSide);
    }
  });
}

}  // namespace

void launch_tile_transforms(const SpectraJob& job, Start start, const Queue& queue) {
  launch_tiles(job, false, start, queue);
}

void launch_tile_inverses(const SpectraJob& job, const Queue& queue) {
  launch_tiles(job, true, Start::kInTurn, queue);
}

ReadySpectra make_spectra(const Correlation& correlation, const FusedConfig& config,
                          char* workspace, const Queue& queue) {
  if (config.ready == Ready::kNone) return {};
  const ReadyLayout ready(config.ready, correlation.extents, config.tile());
  const bool is_left = config.ready == Ready::kLeft;
  const bool keeps_local = is_left && !correlation.is_weight_gradient();
  const ReadySpectra spectra{
      reinterpret_cast<Complex<float>*>(workspace),
      keeps_local ? reinterpret_cast<int*>(workspace + ready.flags) : nullptr, is_left,
      workspace + ready.loud_rows};
  launch_tile_transforms(
      {is_left ? correlation.left : correlation.right, ready.box, config.side, config.slots,
       spectra, keeps_local ? ColumnTest::of(correlation) : ColumnTest{}},
      Start::kInTurn, queue);
  return spectra;
}

}  // namespace convkit::gpu
