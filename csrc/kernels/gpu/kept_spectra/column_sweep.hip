// Along the columns or the slices, in place. The outermost axis also takes the product.
#include "gpu/device/parameters.h"
#include "gpu/kept_spectra/sweeps.h"

namespace convkit::gpu {
namespace {

using Value = Complex<float>;
using Teeth = SweepLines::Teeth;

class ColumnTile {
 public:
  CONVKIT_DEVICE ColumnTile(const ColumnSweep& sweep, int index)
      : sweep_(sweep), first_column_(sweep.by_tile.take_digit(index) * sweep.lines.count) {
    const int matrix = sweep.by_matrix.take_digit(index);
    matrix_ = sweep.spectra + (index * sweep.image_pitch + matrix * sweep.matrix_pitch);
  }

  CONVKIT_DEVICE int lines() const {
    return smaller(sweep_.lines.count, sweep_.width - first_column_);
  }

  CONVKIT_DEVICE void prefetch_kernel() const {
    if (thread_index() == 0)
      prefetch_passing(sweep_.kernel + int64_t{first_column_} * (sweep_.lines.length / 2),
                       lines() * sweep_.lines.length * int{sizeof(Value)});
  }

  // Into zeros.
  template <int kCount>
  CONVKIT_DEVICE void load(const Teeth& teeth, Value (&values)[kCount]) const {
    const LineMargins& source = sweep_.source;
    if (!source.exist() && sweep_.before == 0) {
      for_rows<kCount>(teeth, source.samples,
                       [&](int i, const Value& value) CONVKIT_FLATTENED { values[i] = value; });
      return;
    }
    const Value* const top = column(teeth.line);
    static_for<kCount>([&](int i) CONVKIT_FLATTENED {
      int place = teeth.first + sweep_.before + i * teeth.apart;
      if (place >= sweep_.lines.length - source.before) place -= sweep_.lines.length;
      if (place < source.samples + source.after)
        values[i] = top[offset_of(source.sample_at(place))];
    });
  }

  // A real line loads two rows, so an odd count gets one more.
  template <int kCount>
  CONVKIT_DEVICE void store(const Teeth& teeth, const Value (&values)[kCount]) const {
    for_rows<kCount>(teeth, stored_rows(),
                     [&](int i, Value& value) CONVKIT_FLATTENED { value = values[i]; });
  }

  CONVKIT_DEVICE void store_from_lines() const {
    const SweepLines& all = sweep_.lines;
    all.for_places(lines(), [&](int line, int row) CONVKIT_FLATTENED {
      if (row < stored_rows()) column(line)[offset_of(row)] = all.at(line, row);
    });
  }

  // Pair p of a block's bins lies p * bin_step() further on.
  CONVKIT_DEVICE ValuePair* kernel_bins(const SweepLines::LastBlock& block) const {
    return bins_in(sweep_.kernel, block);
  }
  CONVKIT_DEVICE ValuePair* own_bins(const SweepLines::LastBlock& block) const {
    return bins_in(reinterpret_cast<ValuePair*>(matrix_), block);
  }
  CONVKIT_DEVICE int bin_step() const { return sweep_.lines.blocks() * sweep_.kept_neighbours; }

 private:
  CONVKIT_DEVICE Value* column(int line) const {
    const int index = first_column_ + line;
    return matrix_ + ((index >> 1) * sweep_.column_pair_step + (index & 1) * sweep_.column_step);
  }
  CONVKIT_DEVICE int offset_of(int row) const {
    return (row >> 1) * sweep_.row_pair_step + (row & 1) * sweep_.row_step;
  }
  CONVKIT_DEVICE int stored_rows() const {
    return sweep_.target.samples + (sweep_.row_step == 1 ? sweep_.target.samples & 1 : 0);
  }

  template <int kCount, class Visit>
  CONVKIT_DEVICE void for_rows(const Teeth& teeth, int rows, const Visit& visit) const {
    Value* const first = column(teeth.line) + offset_of(teeth.first);
    const int step = (teeth.apart >> 1) * sweep_.row_pair_step;
    static_for<kCount>([&](int i) CONVKIT_FLATTENED {
      if (i * teeth.apart < rows - teeth.first) visit(i, first[i * step]);
    });
  }

  CONVKIT_DEVICE ValuePair* bins_in(ValuePair* all, const SweepLines::LastBlock& block) const {
    const int index = first_column_ + block.line;
    const int neighbour = index & (sweep_.kept_neighbours - 1);
    return all + int64_t{index - neighbour} * (sweep_.lines.length / 2) +
           (block.index * sweep_.kept_neighbours + neighbour);
  }

  const ColumnSweep& sweep_;
  int first_column_;
  Value* matrix_;
};

// The last pass, and all up to its inverse.
CONVKIT_DEVICE void step_block(const ColumnSweep& sweep, const ColumnTile& tile,
                               const SweepLines::LastBlock& block) {
  constexpr int kPairs = kLastRadix / 2;
  const ColumnStep step = sweep.step;
  ValuePair* const held =
      step >= ColumnStep::kKeep ? tile.kernel_bins(block) : tile.own_bins(block);
  SweepLines::Bins bins;
  if (step == ColumnStep::kTransform || step == ColumnStep::kKeep) {
    block.split(bins);
    static_for<kPairs>([&](int i) CONVKIT_FLATTENED {
      store_to_global(held + i * tile.bin_step(), bin_pair(bins, i));
    });
    return;
  }
  static_for<kPairs>([&](int i) CONVKIT_FLATTENED {
    set_bin_pair(bins, i, load_passing(held + i * tile.bin_step()));
  });
  if (step != ColumnStep::kInvert) {
    SweepLines::Bins own;
    block.split(own);
    const float sign = step == ColumnStep::kFilter ? -1 : 1;
    static_for<kLastRadix>(
        [&](int i) CONVKIT_FLATTENED { bins[i] = own[i] * Value{bins[i].re, sign * bins[i].im}; });
  }
  block.merge(bins);
}

template <class Choices>
CONVKIT_DEVICE void sweep_tile(const ColumnSweep& sweep, const ColumnTile& tile) {
  const SweepLines& lines = sweep.lines;
  const ColumnStep step = sweep.step;
  if (step != ColumnStep::kInvert) {
    lines.split_from<Choices>(tile.lines(), [&](const Teeth& teeth, auto& values)
                                                CONVKIT_FLATTENED { tile.load(teeth, values); });
    // Any sooner, it would hold up the tile's own loads.
    if (step >= ColumnStep::kFilter) tile.prefetch_kernel();
    lines.outer_passes<true, Choices>(tile.lines(), 1);
  }
  lines.for_last_blocks(tile.lines(), [&](const SweepLines::LastBlock& block)
                                          CONVKIT_FLATTENED { step_block(sweep, tile, block); });
  if (step == ColumnStep::kTransform || step == ColumnStep::kKeep) return;
  const bool folds = sweep.target.exist();
  lines.outer_passes<false, Choices>(tile.lines(), folds ? 0 : 1);
  if (folds) {
    sweep.target.fold(lines);
    tile.store_from_lines();
  } else {
    lines.merge_into<Choices>(tile.lines(), [&](const Teeth& teeth, const auto& values)
                                                CONVKIT_FLATTENED { tile.store(teeth, values); });
  }
}

template <bool kHasLoneRadix>
CONVKIT_KERNEL(kSweepThreads, kSweepWorkgroups)
sweep_columns(CONVKIT_PARAMETERS(ColumnSweep) parameters, int64_t first_workgroup) {
  if (!read_late(parameters).start()) return;
  read_late(parameters).for_own_tiles(first_workgroup, [&](int tile) CONVKIT_FLATTENED {
    const ColumnSweep& sweep = read_late(parameters);
    sweep_tile<std::conditional_t<kHasLoneRadix, LoneRadices, OuterRadices>>(sweep, {sweep, tile});
  });
}

}  // namespace

void launch_sweep(const ColumnSweep& sweep, const LaunchShape& shape, const Queue& queue) {
  launch(sweep.lines.has_lone_radix() ? sweep_columns<true> : sweep_columns<false>, shape, queue,
         sweep);
}

}  // namespace convkit::gpu
