// Layers with many channels: tile transforms, a matrix product for each frequency, inverse
// transforms. The transposes between them are fused into the transforms: a workgroup takes tiles
// that are neighbours in the matrices, and in its row pass neighbouring threads take the same line
// of neighbouring tiles.
#include "gpu/chip/tile_edges.h"
#include "gpu/chip/tile_fft.h"
#include "gpu/shared/mend_results.h"
#include "gpu/shared/partial_sums.h"
#include "gpu/staged_tiles/spectral_gemm.h"

namespace convkit::gpu {
namespace {

struct StagedJob {
  Bias bias;
  TileSet set;
  TileBox box;
  ChipLayout layout;
  Span used;
  int slots;       // a power of two
  int64_t minors;  // of the box, with the zeros that fill up the operands' last packet
  StagedLayout::Matrices matrices;
  char* spectra;
  DType spectrum_type;
  int* flag_to_set;    // for troubles; without it, samples are not screened
  int* flag_to_clear;  // for the launch that comes first
  TileOrigins origins{set};

  CONVKIT_DEVICE ColumnTask own_column(int side) const {
    return column_task(used, side, slots, is_odd_workgroup(), has_interleaved_minors(set));
  }
};

// The tiles of one workgroup, and this thread's line among them.
template <int kSide>
struct Strip {
  int64_t group;
  int64_t major;
  int64_t first_minor;
  int slot;
  int line;
  TileTable& table;

  CONVKIT_DEVICE Strip(const StagedJob& job, int64_t workgroup)
      : group(workgroup),
        slot(thread_index() & (job.slots - 1)),
        line(thread_index() >> exponent_of(job.slots)),
        table(TileTable::after(job.layout)) {
    if (thread_index() == 0) table.strides = TileStrides::of(job.set);
    const TileBox& box = job.box;
    first_minor = take_digit(group, ceil_div(static_cast<int>(job.minors), job.slots)) * job.slots;
    major = take_digit(group, box.majors);
    if (line != 0) return;
    TileView view = view_of(job.set, box.first_group + group, box.first_major + major,
                            box.first_minor + smaller(first_minor + slot, box.minors - 1));
    if (first_minor + slot >= box.minors) view.columns = 0;
    table.views()[slot] = view;
  }

  CONVKIT_DEVICE bool has_line(const StagedJob& job) const {
    return line < kSide && first_minor + slot < job.minors;
  }

  CONVKIT_DEVICE TileColumn<kSide> samples(const StagedJob& job, const ColumnTask& task) const {
    return {table.strides, table.views() + task.slot, task.slot < job.slots, task.column};
  }

  // For a column of an operand. With echoes it needs the views, and has a barrier.
  template <bool kIsBounded>
  CONVKIT_DEVICE auto lying(const StagedJob& job, const ColumnTask& task) const {
    if constexpr (kIsBounded) {
      int* const rows = table.row_tables(job.slots);
      if (line < kSide) {
        rows[slot * kSide + line] =
            steps_to_row<kSide>(job.set.y.echoes, origin_of(job, slot), table.views()[slot], line);
      }
      __syncthreads();
      return EchoedSamples{rows + task.slot * kSide, job.set.x.echoes, origin_of(job, task.slot).x};
    } else {
      return DenseSamples{};
    }
  }

  CONVKIT_DEVICE TileOrigin origin_of(const StagedJob& job, int of_slot) const {
    const TileBox& box = job.box;
    return job.origins.of(static_cast<int>(job.set.tiled == TileSet::Tiled::kMajor
                                               ? box.first_major + major
                                               : box.first_minor + first_minor + of_slot));
  }

  // This thread's first bin; the others follow `side` bins apart.
  template <class Element>
  CONVKIT_DEVICE Element* first_bin(const StagedJob& job, int64_t row, int64_t column) const {
    return reinterpret_cast<Element*>(job.spectra) + line * job.matrices.bin_pitch +
           group * job.matrices.group_pitch + row * job.matrices.row_pitch + column;
  }
};

template <class Body>
CONVKIT_DEVICE void with_spectrum_element(DType type, const Body& body) {
  if (type == DType::kFloat32) {
    body(float{});
  } else {
    body(BFloat16{});
  }
}

template <int kSide, bool kIsBounded>
CONVKIT_KERNEL(staged_threads(kSide), resident_strips(kSide))
transform_tiles(CONVKIT_PARAMETERS(StagedJob) job, int64_t first_workgroup) {
  using Transform = TileFft<kSide>;
  const Transform transform{job.layout};
  const int64_t workgroup = workgroup_index(first_workgroup);
  allow_early_launch();
  const Strip<kSide> strip(job, workgroup);
  const ColumnTask task = job.own_column(kSide);
  int& troubles = strip.table.flag(job.slots);
  if (thread_index() == 0) troubles = 0;
  if (job.flag_to_clear != nullptr && workgroup == 0 && thread_index() == 0) *job.flag_to_clear = 0;
  __syncthreads();
  const auto lying = strip.template lying<kIsBounded>(job, task);
  typename Transform::Line z;
  transform.forward(
      strip.samples(job, task), job.flag_to_set != nullptr, &troubles, [](const auto& /*rows*/) {},
      task.slot < job.slots, task, strip.has_line(job), {strip.slot, strip.line}, z, [] {}, lying);
  pass_on_troubles(troubles, job.flag_to_set);
  if (!strip.has_line(job)) return;
  with_spectrum_element(job.spectrum_type, [&](auto element) CONVKIT_FLATTENED {
    auto* bin = strip.template first_bin<decltype(element)>(job, 2 * strip.major,
                                                            strip.first_minor + strip.slot);
    static_for<kSide / 2>([&](int i) CONVKIT_FLATTENED {
      narrow(z[i].re, bin[0]);
      narrow(z[i].im, bin[job.matrices.row_pitch]);
      bin += kSide * job.matrices.bin_pitch;
    });
  });
}

template <int kSide, bool kIsBounded>
CONVKIT_KERNEL(staged_threads(kSide), resident_strips(kSide))
invert_tiles(CONVKIT_PARAMETERS(StagedJob) job, int64_t first_workgroup) {
  using Transform = TileFft<kSide>;
  static_assert(Transform::kProductFactor == 1);
  const Transform transform{job.layout};
  allow_early_launch();
  const Strip<kSide> strip(job, workgroup_index(first_workgroup));
  const ColumnTask task = job.own_column(kSide);
  __syncthreads();
  typename Transform::Line z = {};
  if (strip.has_line(job)) {
    with_spectrum_element(job.spectrum_type, [&](auto element) CONVKIT_FLATTENED {
      using Element = decltype(element);
      const Element* bin =
          strip.template first_bin<Element>(job, strip.major, 2 * (strip.first_minor + strip.slot));
      static_for<kSide / 2>([&](int i) CONVKIT_FLATTENED {
        const Complex<Element> value = *reinterpret_cast<const Complex<Element>*>(bin);
        z[i] = {widen(value.re), widen(value.im)};
        bin += kSide * job.matrices.bin_pitch;
      });
    });
  }
  const int64_t minor =
      job.box.first_minor + smaller(strip.first_minor + task.slot, job.minors - 1);
  transform.inverse(any_lane(strip.has_line(job)), strip.has_line(job), {strip.slot, strip.line}, z,
                    task, strip.samples(job, task),
                    bias_of<float>(job.bias, job.box.first_group + strip.group, minor),
                    job.flag_to_set, fold_of<kIsBounded>(job.set, strip.origin_of(job, 0)));
}

class StagedEngine {
 public:
  StagedEngine(const Correlation& correlation, const StagedTiles::Config& config, char* workspace,
               const Queue& queue)
      : correlation_(correlation),
        config_(config),
        layout_(config.tile, config.chunk, correlation.extents, config.spectrum_type),
        workspace_(workspace),
        queue_(queue) {}

  int* flag() const { return reinterpret_cast<int*>(workspace_ + layout_.flag); }

  void transform_right(const Chunk& chunk) {
    StagedJob job = operand_job(correlation_.right, right_box(chunk), layout_.right);
    job.flag_to_clear = flag_is_clear_ ? nullptr : flag();
    flag_is_clear_ = true;
    run(job, false, Start::kInTurn);
    left_start_ = Start::kEarly;
  }

  void transform_left(const Chunk& chunk) {
    StagedJob job = operand_job(correlation_.left, left_box(chunk), layout_.left);
    if (!correlation_.is_weight_gradient()) job.flag_to_set = flag();
    run(job, false, left_start_);
  }

  void multiply(const Chunk& chunk) {
    left_start_ = Start::kInTurn;
    multiply_spectra(config_, layout_, chunk, workspace_, queue_);
  }

  void invert(const Chunk& chunk) const {
    StagedJob job = job_for(correlation_.result, result_box(chunk), layout_.result);
    job.flag_to_set = flag();
    run(job, true, Start::kInTurn);
  }

 private:
  StagedJob job_for(const TileSet& set, const TileBox& box,
                    const StagedLayout::Matrices& matrices) const {
    return {correlation_.bias,
            set,
            box,
            ChipLayout::of(config_.tile.width, config_.slots, true),
            set.x.used(),
            config_.slots,
            box.minors,
            matrices,
            workspace_ + matrices.offset,
            config_.spectrum_type,
            nullptr,
            nullptr};
  }

  StagedJob operand_job(const TileSet& set, const TileBox& box,
                        const StagedLayout::Matrices& matrices) const {
    StagedJob job = job_for(set, box, matrices);
    job.minors = round_up(box.minors, packet_size(config_.spectrum_type));
    return job;
  }

  void run(const StagedJob& job, bool inverts, Start start) const {
    with_constant(ChipTileSides{}, config_.tile.width, [&](auto side) {
      constexpr int kSide = decltype(side)::value;
      if constexpr (kSide <= kLargestStagedTile) {
        constexpr bool kHasBounded = is_among(BoundedTileSides{}, kSide);
        const bool is_bounded = job.set.has_echoes();
        if (is_bounded && !kHasBounded) throw_not_compiled(kSide);
        const auto plain = inverts ? invert_tiles<kSide, false> : transform_tiles<kSide, false>;
        const auto bounded =
            inverts ? invert_tiles<kSide, kHasBounded> : transform_tiles<kSide, kHasBounded>;
        launch(is_bounded ? bounded : plain,
               {job.box.groups * job.box.majors * ceil_div(job.minors, job.slots),
                job.slots * kSide, staged_shared_bytes(kSide, job.slots, is_bounded), start},
               queue_, job);
      } else {
        throw_not_compiled(kSide);
      }
    });
  }

  const Correlation& correlation_;
  const StagedTiles::Config& config_;
  StagedLayout layout_;
  char* workspace_;
  const Queue& queue_;
  bool flag_is_clear_ = false;
  Start left_start_ = Start::kInTurn;  // it may run beside the right operand's transform
};

}  // namespace

void StagedTiles::run(const Problem& problem, const Config& config, char* workspace,
                      const Queue& queue) {
  const Correlation correlation = correlation_of(problem, config.tile);
  zero_dropped_taps(problem, queue);
  StagedEngine engine(correlation, config, workspace, queue);
  run_in_chunks(correlation.extents, config.chunk, engine);
  if (needs_mending(problem)) mend_results(correlation, {nullptr, 0, engine.flag()}, queue);
}

}  // namespace convkit::gpu
