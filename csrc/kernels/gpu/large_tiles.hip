// Tiles of any size and precision, through the workspace: real columns; then rows, product and
// inverse rows in one kernel; then inverse columns.
//
// A long 1-D line is wound into a tile row after row. Its columns are then the first step of a
// factored transform, and the twiddles between the steps are a twist of each row's modulus.
#include "common/chunks.h"
#include "gpu/algorithms.h"
#include "gpu/samples.h"
#include "gpu/shared_lines.h"

namespace convkit::gpu {
namespace {

template <class Real>
constexpr int kResident = sizeof(Real) == sizeof(float) ? kLargeTileWorkgroups : 1;

// A spectrum is column_passes.length rows of row_passes.length complex values.
struct LargeTile {
  LinePasses column_passes;
  LinePasses row_passes;
  int columns;  // of one workgroup
  int rows;     // of one workgroup
  bool wound;

  CONVKIT_DEVICE int width() const { return row_passes.length; }
  CONVKIT_DEVICE int64_t values() const { return int64_t{column_passes.length} * width(); }
};

struct ColumnJob {
  Correlation correlation;
  TileSet set;
  TileBox box;
  LargeTile tile;
  void* spectra;
  int* flag_to_set;    // with it, non-finite samples load as zero
  int* flag_to_clear;  // for the launch that comes first
};

// One thread's column of one tile: its team, its samples and its spectrum.
template <class Real>
struct Column {
  LineTeam<Real> team;
  Complex<Real>* spectrum;
  int64_t group;
  int64_t minor;

  CONVKIT_DEVICE Column(const ColumnJob& job, int64_t workgroup)
      : team{job.tile.column_passes,
             reinterpret_cast<Complex<Real>*>(shared_memory()) + thread_index() % job.tile.columns,
             job.tile.columns,
             thread_index() / job.tile.columns,
             kLargeTileThreads / job.tile.columns,
             kRealTwist} {
    const LargeTile& tile = job.tile;
    const int x = static_cast<int>(take_digit(workgroup, int64_t{tile.width() / tile.columns})) *
                      tile.columns +
                  thread_index() % tile.columns;
    spectrum = static_cast<Complex<Real>*>(job.spectra) + workgroup * tile.values() + x;
    minor = job.box.first_minor + take_digit(workgroup, job.box.minors);
    const int64_t major = job.box.first_major + take_digit(workgroup, job.box.majors);
    group = job.box.first_group + workgroup;

    const Window window = job.set.window(group, major, minor);
    const Comb& comb = tile.wound ? job.set.x : job.set.y;
    offset_ = window.offset;
    stride_ = comb.stride;
    step_ = comb.step;
    if (tile.wound) {
      top_ = x - window.x.position;
      row_step_ = tile.width();
      count_ = window.y.count == 0 ? 0 : window.x.count;
    } else {
      const int index = sample_index(x - window.x.position, job.set.x.step);
      const bool present = index >= 0 && index < window.x.count;
      offset_ += present ? index * job.set.x.stride : 0;
      top_ = -window.y.position;
      row_step_ = 1;
      count_ = present ? window.y.count : 0;
    }
  }

  // The sample in a row of the tile, or null.
  template <class Element, bool kDense>
  CONVKIT_DEVICE Element* sample(void* data, int row) const {
    const int index = sample_index(top_ + row * row_step_, kDense ? 1 : step_);
    const bool present = static_cast<unsigned>(index) < static_cast<unsigned>(count_);
    return present ? static_cast<Element*>(data) + offset_ + index * stride_ : nullptr;
  }

  // Calls body(element, dense) with both as types.
  template <class Body>
  CONVKIT_DEVICE void with_access(DType dtype, const Body& body) const {
    with_element<Real>(dtype, [&](auto element) CONVKIT_FLATTENED {
      if (step_ == 1) {
        body(element, std::true_type{});
      } else {
        body(element, std::false_type{});
      }
    });
  }

 private:
  int64_t offset_;
  int64_t stride_;
  int top_;
  int row_step_;
  int step_;
  int count_;
};

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResident<Real>)
transform_columns(CONVKIT_PARAMETERS(ColumnJob) job, int64_t first_workgroup) {
  const int64_t workgroup = workgroup_index(first_workgroup);
  if (job.flag_to_clear != nullptr && workgroup == 0 && thread_index() == 0) *job.flag_to_clear = 0;
  const Column<Real> column(job, workgroup);
  const LineTeam<Real>& team = column.team;
  const int length = team.passes.length;
  bool met_non_finite = false;
  column.with_access(job.set.dtype, [&](auto element, auto dense) CONVKIT_FLATTENED {
    using Element = decltype(element);
    constexpr int kBatch = decltype(dense)::value ? 8 : 1;  // pairs of loads in flight
    for (int first = team.member; first < length; first += kBatch * team.members) {
      Element samples[kBatch][2] = {};
      static_for<2 * kBatch>([&](int i) CONVKIT_FLATTENED {
        const int row = first + i / 2 * team.members;
        const Element* sample = column.template sample<Element, decltype(dense)::value>(
            job.set.data, row + i % 2 * length);
        if (row < length && sample != nullptr) samples[i / 2][i % 2] = *sample;
      });
      static_for<kBatch>([&](int i) CONVKIT_FLATTENED {
        Complex<Real> value{widen(samples[i][0]), widen(samples[i][1])};
        if (!is_finite(value.re + value.im) && job.flag_to_set != nullptr) {
          met_non_finite = true;
          value = finite_or_zero(value);
        }
        const int row = first + i * team.members;
        if (row < length) team.at(row) = value;
      });
    }
  });
  if (met_non_finite) atomicOr(job.flag_to_set, 1);
  team.split_outer();
  const int width = job.tile.width();
  for (int block = team.member; block < length / kInnerRadix; block += team.members) {
    Complex<Real>* first = column.spectrum + block * kInnerRadix * width;
    team.split_inner(
        block, [&](int bin, Complex<Real> value) CONVKIT_FLATTENED { first[bin * width] = value; });
  }
}

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResident<Real>)
invert_columns(CONVKIT_PARAMETERS(ColumnJob) job, int64_t first_workgroup) {
  const Column<Real> column(job, workgroup_index(first_workgroup));
  const LineTeam<Real>& team = column.team;
  const int length = team.passes.length;
  const int width = job.tile.width();
  for (int block = team.member; block < length / kInnerRadix; block += team.members) {
    const Complex<Real>* first = column.spectrum + block * kInnerRadix * width;
    team.merge_inner(block, [&](int bin) CONVKIT_FLATTENED { return first[bin * width]; });
  }
  team.merge_outer();
  const Real scale = 1 / static_cast<Real>(job.tile.values());
  const Real bias = bias_of<Real>(job.correlation, column.group, column.minor);
  column.with_access(job.set.dtype, [&](auto element, auto dense) CONVKIT_FLATTENED {
    using Element = decltype(element);
    const auto store = [&](int row, Real value) CONVKIT_FLATTENED {
      Element* sample = column.template sample<Element, decltype(dense)::value>(job.set.data, row);
      if (sample != nullptr) narrow(value * scale + bias, *sample);
    };
#pragma unroll 2
    for (int row = team.member; row < length; row += team.members) {
      const Complex<Real> value = team.at(row);
      store(row, value.re);
      store(row + length, value.im);
    }
  });
}

// One thread's row of a spectrum. It holds inner block `member`, and the row's finished bins are
// stored as it holds them: bin i of every block, then bin i + 1.
template <class Real>
struct Row {
  LineTeam<Real> team;
  int64_t start;  // of this thread's values within a spectrum
  bool active;

  // Leaves the spectrum's index in `workgroup`.
  CONVKIT_DEVICE Row(const LargeTile& tile, int64_t& workgroup)
      : team{tile.row_passes, nullptr, 1, 0, tile.width() / kInnerRadix, 0} {
    const LinePasses& columns = tile.column_passes;
    const int local = thread_index() / team.members;
    const int row =
        static_cast<int>(take_digit(workgroup, columns.length / tile.rows)) * tile.rows + local;
    active = local < tile.rows;
    team.line =
        reinterpret_cast<Complex<Real>*>(shared_memory()) + local * padded_position(tile.width());
    team.member = active ? thread_index() % team.members : tile.width();
    start = int64_t{row} * tile.width() + team.member;
    if (tile.wound) {
      const int frequency = columns.frequency(columns.outer, row / kInnerRadix) +
                            row % kInnerRadix * (columns.length / kInnerRadix);
      team.twist =
          (static_cast<Real>(frequency) + Real{kRealTwist}) / static_cast<Real>(columns.length);
    }
  }

  CONVKIT_DEVICE void load(const Complex<Real>* spectrum,
                           Complex<Real> (&values)[kInnerRadix]) const {
    static_for<kInnerRadix>(
        [&](int i) CONVKIT_FLATTENED { values[i] = spectrum[start + i * team.members]; });
  }

  CONVKIT_DEVICE void transform(const Complex<Real>* spectrum,
                                Complex<Real> (&bins)[kInnerRadix]) const {
    if (active) {
      load(spectrum, bins);
      static_for<kInnerRadix>(
          [&](int i) CONVKIT_FLATTENED { team.at(team.member + i * team.members) = bins[i]; });
    }
    team.split_outer();
    if (!active) return;
    team.split_inner(team.member,
                     [&](int bin, Complex<Real> value) CONVKIT_FLATTENED { bins[bin] = value; });
  }
};

struct RowJob {
  LargeTile tile;
  Extents size;
  void* left;
  void* right;
  void* result;
  bool left_is_finished;  // its rows are transformed already; else there is one term
  bool adds;
};

// In place, on job.result.
template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResident<Real>)
transform_rows(CONVKIT_PARAMETERS(RowJob) job, int64_t first_workgroup) {
  int64_t index = workgroup_index(first_workgroup);
  const Row<Real> row(job.tile, index);
  Complex<Real>* spectrum = static_cast<Complex<Real>*>(job.result) + index * job.tile.values();
  Complex<Real> bins[kInnerRadix];
  row.transform(spectrum, bins);
  if (!row.active) return;
  static_for<kInnerRadix>(
      [&](int i) CONVKIT_FLATTENED { spectrum[row.start + i * row.team.members] = bins[i]; });
}

template <class Real>
CONVKIT_KERNEL(kLargeTileThreads, kResident<Real>)
multiply_rows(CONVKIT_PARAMETERS(RowJob) job, int64_t first_workgroup) {
  using Value = Complex<Real>;
  const Extents& size = job.size;
  const int64_t values = job.tile.values();
  int64_t group = workgroup_index(first_workgroup);
  const Row<Real> row(job.tile, group);
  const LineTeam<Real>& team = row.team;
  Value* result = static_cast<Value*>(job.result) + group * values + row.start;
  const int64_t minor = take_digit(group, size.columns);
  const int64_t major = take_digit(group, size.rows);
  const Value* left =
      static_cast<Value*>(job.left) + (group * size.rows + major) * size.terms * values;
  const Value* right =
      static_cast<Value*>(job.right) + (group * size.columns + minor) * size.terms * values;

  Value sums[kInnerRadix] = {};
  if (!job.left_is_finished) {
    row.transform(left, sums);
    if (row.active) {
      static_for<kInnerRadix>([&](int i) CONVKIT_FLATTENED {
        sums[i] = times_conjugate(sums[i], right[row.start + i * team.members]);
      });
    }
  } else if (row.active) {
    for (int64_t term = 0; term < size.terms; ++term) {
      static_for<kInnerRadix>([&](int i) CONVKIT_FLATTENED {
        const int64_t bin = term * values + row.start + i * team.members;
        add_times_conjugate(sums[i], left[bin], right[bin]);
      });
    }
  }
  if (row.active)
    team.merge_inner(team.member, [&](int bin) CONVKIT_FLATTENED { return sums[bin]; });
  team.merge_outer();
  if (!row.active) return;
  static_for<kInnerRadix>([&](int i) CONVKIT_FLATTENED {
    const Value value = team.at(team.member + i * team.members);
    result[i * team.members] = job.adds ? result[i * team.members] + value : value;
  });
}

template <class Real>
class LargeEngine {
 public:
  LargeEngine(const Correlation& correlation, const Plan& plan, char* workspace, const Queue& queue)
      : correlation_(correlation),
        tile_{LinePasses(plan.tile.height / 2), LinePasses(plan.tile.width),
              columns_per_workgroup(plan.tile, kReal, queue.device),
              rows_per_workgroup(plan.tile, kReal, queue.device), plan.wound},
        layout_(plan.tile, plan.chunk, correlation.extents, kReal),
        workspace_(workspace),
        queue_(queue) {}

  int* flag() const {
    return correlation_.is_weight_gradient() ? nullptr
                                             : reinterpret_cast<int*>(workspace_ + layout_.flag);
  }

  void transform_right(const Chunk& chunk) {
    const TileBox box = right_box(chunk);
    columns(transform_columns<Real>, correlation_.right, box, layout_.right, nullptr,
            flag_is_clear_ ? nullptr : flag());
    flag_is_clear_ = true;
    rows(transform_rows<Real>, chunk, box, layout_.right);
  }

  void transform_left(const Chunk& chunk) {
    const TileBox box = left_box(chunk);
    columns(transform_columns<Real>, correlation_.left, box, layout_.left, flag(), nullptr);
    if (correlation_.extents.terms > 1) rows(transform_rows<Real>, chunk, box, layout_.left);
  }

  void multiply(const Chunk& chunk) {
    rows(multiply_rows<Real>, chunk, result_box(chunk), layout_.result);
  }

  void invert(const Chunk& chunk) {
    columns(invert_columns<Real>, correlation_.result, result_box(chunk), layout_.result, nullptr,
            nullptr);
  }

 private:
  static constexpr DType kReal = std::is_same_v<Real, double> ? DType::kFloat64 : DType::kFloat32;

  void columns(void (*kernel)(ColumnJob, int64_t), const TileSet& set, const TileBox& box,
               int64_t offset, int* flag_to_set, int* flag_to_clear) const {
    launch(
        kernel,
        {box.count() * (tile_.row_passes.length / tile_.columns), kLargeTileThreads,
         tile_.columns * line_bytes(tile_.column_passes.length, kReal)},
        queue_,
        ColumnJob{correlation_, set, box, tile_, workspace_ + offset, flag_to_set, flag_to_clear});
  }

  void rows(void (*kernel)(RowJob, int64_t), const Chunk& chunk, const TileBox& box,
            int64_t offset) const {
    const int width = tile_.row_passes.length;
    launch(kernel,
           {box.count() * (tile_.column_passes.length / tile_.rows),
            tile_.rows * width / kInnerRadix, tile_.rows * line_bytes(width, kReal)},
           queue_,
           RowJob{tile_, chunk.size, workspace_ + layout_.left, workspace_ + layout_.right,
                  workspace_ + offset, correlation_.extents.terms > 1, chunk.first.terms > 0});
  }

  const Correlation& correlation_;
  LargeTile tile_;
  LargeLayout layout_;
  char* workspace_;
  const Queue& queue_;
  bool flag_is_clear_ = false;
};

}  // namespace

void run_large_tiles(const Problem& problem, const Plan& plan, char* workspace,
                     const Queue& queue) {
  const Correlation correlation =
      correlation_of(problem, plan.wound ? Tile{1, static_cast<int>(plan.tile.area())} : plan.tile);
  zero_dropped_taps(problem, queue);
  with_arithmetic(problem.dtype, [&](auto real) {
    LargeEngine<decltype(real)> engine(correlation, plan, workspace, queue);
    run_in_chunks(correlation.extents, plan.chunk, engine);
    if (engine.flag() != nullptr) mark_non_finite(correlation, engine.flag(), queue);
  });
}

}  // namespace convkit::gpu
