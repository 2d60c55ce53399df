// How the direct algorithms cut an image into bands, for the planner and the kernels.
#pragma once

#include <vector>

#include "core/phases.h"
#include "plan/algorithm.h"

namespace convkit::cpu {

// The cells that one task takes.
struct Band {
  int64_t samples = 0;
  int64_t rows = 0;
  int64_t columns = 0;

  Choices choices() const { return {{"samples", samples}, {"rows", rows}, {"columns", columns}}; }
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

// One band of one group.
struct BandTask {
  int64_t group;
  Band first;
  Band size;

  template <class Layout>
  BandTask(const Layout& layout, int64_t batch, int64_t in_group, int64_t index) : group(in_group) {
    const int64_t height = layout.y.phases.cells;
    const int64_t width = layout.x.phases.cells;
    first.columns = take_digit(index, ceil_div(width, layout.band.columns)) * layout.band.columns;
    first.rows = take_digit(index, ceil_div(height, layout.band.rows)) * layout.band.rows;
    first.samples = index * layout.band.samples;
    size = {smaller(layout.band.samples, batch - first.samples),
            smaller(layout.band.rows, height - first.rows),
            smaller(layout.band.columns, width - first.columns)};
  }
};

// Position i of a buffer's axis is index origin + i * step of a tensor's; [first, stop) exist.
struct Sampling {
  int64_t origin;
  int64_t step;
  int64_t first;
  int64_t stop;

  Sampling(int64_t start, int64_t spacing, int64_t count, int64_t size)
      : origin(start),
        step(spacing),
        first(multiples_below(-start, spacing)),
        stop(smaller(multiples_below(size - start, spacing), count)) {}
};

}  // namespace convkit::cpu
