// How the CPU engines lay out their work, for the planner and the kernels.
#pragma once

#include <vector>

#include "common/chunks.h"
#include "common/line_fft.h"
#include "common/phases.h"
#include "common/plan.h"

namespace convkit {

constexpr int kPortableVectorBytes = 16;
constexpr int kAvx2VectorBytes = 32;
constexpr int kAvx512VectorBytes = 64;

constexpr int kMostCpuPasses = Radices::kMost;  // of a line
using CpuRadices = std::integer_sequence<int, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16>;

// A tile's spectrum is `blocks` lines of tile.width complex vectors; the lanes of a vector are
// neighbouring rows. Offsets count bytes, and pitches count complex vectors.
struct CpuTileLayout {
  struct Spectra {
    int64_t offset;
    int64_t tile_pitch;
    int64_t bin_pitch;
    // Of staged threads, to transform a chunk: two if they share each tile, as tiles are few.
    int steps;
  };

  int64_t blocks;
  int64_t bins;
  // With many channels the tiles' values for one bin lie together, as the product reads them.
  bool by_bins;
  Spectra left;
  Spectra right;
  Spectra result;
  int64_t carries;  // laid out like the results; negative if there are none
  int64_t chunk_bytes;

  int64_t scratch_line;  // one column of vectors
  int64_t scratch_tile;
  int64_t scratch_bytes;  // for each thread
  int64_t winding_bytes;  // the twiddles of a wound tile

  CpuTileLayout(const Plan& plan, const Extents& chunk, const Extents& whole, DType real,
                int vector_bytes) {
    constexpr int64_t kFewestForBlocks = 4;
    const int lanes = vector_bytes / element_bytes(real);
    const int64_t value_bytes = int64_t{2} * vector_bytes;
    blocks = ceil_div(plan.tile.height / 2, lanes);
    bins = blocks * plan.tile.width;
    by_bins = chunk.rows > 1 && smaller(chunk.columns, chunk.terms) >= kFewestForBlocks;
    // Keeps power-of-two matrices out of one another's cache sets.
    const int64_t padding = ceil_div(kTransposePadding, 2 * lanes) | 1;
    Sections sections;
    const auto add = [&](int64_t tiles) {
      constexpr int64_t kTilesForBalance = 8;  // of each thread
      const bool is_balanced = tiles % plan.slots == 0 || tiles >= kTilesForBalance * plan.slots;
      return by_bins ? Spectra{sections.add(bins * (tiles + padding) * value_bytes), 1,
                               tiles + padding, 1}
                     : Spectra{sections.add(tiles * (bins + padding) * value_bytes), bins + padding,
                               1, is_balanced ? 1 : 2};
    };
    left = add(chunk.groups * chunk.rows * chunk.terms);
    right = add(chunk.groups * chunk.columns * chunk.terms);
    result = add(chunk.groups * chunk.rows * chunk.columns);
    carries =
        needs_carries(whole, chunk) ? add(chunk.groups * chunk.rows * chunk.columns).offset : -1;
    chunk_bytes = sections.total();
    Sections scratch;
    scratch_line = scratch.add(blocks * lanes * value_bytes);
    scratch_tile = scratch.add(by_bins ? bins * value_bytes : 0);
    scratch_bytes = scratch.total();
    winding_bytes = plan.is_wound() ? round_up(bins * value_bytes, kWorkspaceAlignment) : 0;
  }

  int64_t staged_steps(const ChunkCounts& counts) const {
    return counts.left_steps * left.steps + counts.right_steps * right.steps +
           counts.multiply_steps + counts.invert_steps * result.steps;
  }

  // Each of fused_tiles' threads has a chunk of its own; staged_tiles' threads share one.
  int64_t total_bytes(const Plan& plan) const {
    return winding_bytes + plan.slots * scratch_bytes +
           (plan.algorithm == Algorithm::kFusedTiles ? plan.slots : 1) * chunk_bytes;
  }
};

constexpr int64_t kWidestBand = 512;

// The direct engine copies a band of the source so that every tap reads it at a fixed offset:
// padded with zeros, and with one copy for each residue of the stride. Position i of a copy holds
// source origin + (first cell + i) * step. Where dilation would make the halo the larger part,
// every tap gets a copy of its own.
struct BandAxis {
  struct Tap {
    int64_t copy;
    int64_t shift;
  };

  Phases phases;
  TapRange taps;
  int64_t copies;
  int64_t halo;
  bool copy_per_tap;

  BandAxis(const Axis& axis, bool transposed)
      : phases(phases_of(axis, transposed)), taps(useful_taps(axis)) {
    copies = smaller(transposed ? 1 : axis.stride / common_divisor(axis.stride, axis.dilation),
                     taps.count);
    halo = ceil_div(larger(taps.count - 1, 0) * axis.dilation, axis.stride);
    const int64_t cells = smaller(phases.cells, kWidestBand);
    copy_per_tap = halo > cells && copies * (cells + halo) > taps.count * cells;
    if (copy_per_tap) {
      copies = taps.count;
      halo = 0;
    }
  }

  // The source that useful tap `index` reads for cell 0 of its phase.
  int64_t source_of(int64_t index) const {
    const Axis& axis = phases.axis;
    const int64_t lead = (taps.first + index) * axis.dilation - axis.padding;
    return phases.transposed ? (phase_of(index) - lead) / axis.stride : lead;
  }

  int64_t origin(int64_t copy) const {
    return source_of(phases.transposed && !copy_per_tap ? taps.count - 1 : copy);
  }

  Tap tap(int64_t index) const {
    const int64_t copy = index % copies;
    return {copy, (source_of(index) - origin(copy)) / phases.cell_step};
  }

  // For each phase, the useful taps that reach it.
  std::vector<std::vector<int64_t>> taps_by_phase() const {
    std::vector<std::vector<int64_t>> lists(phases.period);
    for (int64_t index = 0; index < taps.count; ++index) {
      if (phase_of(index) < phases.period) lists[phase_of(index)].push_back(index);
    }
    return lists;
  }

 private:
  int64_t phase_of(int64_t index) const {
    const Axis& axis = phases.axis;
    const int64_t lead = (taps.first + index) * axis.dilation - axis.padding;
    return phases.transposed ? (lead % axis.stride + axis.stride) % axis.stride : 0;
  }
};

inline int64_t count_bands(const BandAxis& y, const BandAxis& x, const Band& band, int64_t batch) {
  return ceil_div(batch, band.samples) * ceil_div(y.phases.cells, band.rows) *
         ceil_div(x.phases.cells, band.columns);
}

// The source vectors of this many terms stay in the first-level cache while all targets use them.
constexpr int64_t kBandTerms = 96;

// A band is a few samples, rows and columns of cells, read as one flat run of positions. Results
// at positions in the halo are computed and thrown away. Pitches count real values.
struct BandLayout {
  BandAxis y;
  BandAxis x;
  Band band;
  int64_t row_pitch;
  int64_t sample_pitch;
  int64_t copy_pitch;
  int64_t channel_pitch;  // of the source
  int64_t target_pitch;
  int64_t sources;
  int64_t targets;
  int64_t terms;
  int64_t weight_pitch;
  int64_t weights_per_group;

  int64_t weight_bytes;  // packed weights, or one partial sum of their gradient
  int64_t source_offset;
  int64_t target_offset;
  int64_t thread_bytes;

  BandLayout(const Problem& problem, const Band& size, int vector_bytes)
      : y(problem.geometry.y, problem.transposed()),
        x(problem.geometry.x, problem.transposed()),
        band(size) {
    constexpr int64_t kCacheLine = 64;
    const int real_bytes = element_bytes(arithmetic_type(problem.dtype));
    // An odd count of cache lines, so that planes fall into different cache sets.
    const auto spread = [&](int64_t values) {
      return (ceil_div(values * real_bytes, kCacheLine) | 1) * kCacheLine / real_bytes;
    };
    row_pitch = band.columns + x.halo;
    sample_pitch = (band.rows + y.halo) * row_pitch;
    copy_pitch = band.samples * sample_pitch;
    channel_pitch = spread(y.copies * x.copies * copy_pitch + vector_bytes / real_bytes);
    target_pitch = spread(positions(band));
    sources = problem.sources();
    targets = problem.targets();
    terms = sources * y.taps.count * x.taps.count;
    weight_pitch = targets * real_bytes > kCacheLine ? spread(targets) : targets;
    weights_per_group = terms * weight_pitch;
    // A gradient adds up any number of bands, so it keeps each sum's rounding error.
    const int weight_size = (problem.result == Role::kWeight ? 2 : 1) * real_bytes;
    weight_bytes =
        round_up(problem.geometry.groups * weights_per_group * weight_size, kWorkspaceAlignment);
    Sections sections;
    source_offset = sections.add(sources * channel_pitch * real_bytes);
    // The sums, and for a long one their folded totals.
    const bool folds = problem.result != Role::kWeight && needs_folds(ceil_div(terms, kBandTerms));
    target_offset = sections.add((folds ? 2 : 1) * targets * target_pitch * real_bytes);
    thread_bytes = sections.total();
  }

  int64_t positions(const Band& size) const {
    return (size.samples - 1) * sample_pitch + (size.rows - 1) * row_pitch + size.columns;
  }

  int64_t bands(int64_t batch) const { return count_bands(y, x, band, batch); }
};

}  // namespace convkit
