// A transposed layer with few target channels, multiplied first and summed second: a patch of
// source pixels times all (channel, tap) columns at once, and then each target adds up its taps.
// That gathers each source value once, where the implicit product gathers it for every tap.
#pragma once

#include "gpu/implicit_gemm/products.h"

namespace convkit::gpu {

struct PatchCells {
  int rows = 0;
  int columns = 0;
};

struct PatchProduct {
  // The same layer with its stride widened to its kernel, so that no taps overlap. Its folded
  // product is the one wanted here.
  Problem apart;
  // The layer's own cells, and how many more sources than cells a patch has.
  AxisClasses y;
  AxisClasses x;
  int halo_y;
  int halo_x;

  static bool suits(const Problem& problem, int most_columns) {
    const Geometry& geometry = problem.geometry;
    return AxisClasses::can_fold(geometry.y, problem.transposed()) &&
           AxisClasses::can_fold(geometry.x, problem.transposed()) &&
           larger(geometry.y.kernel - geometry.y.stride, geometry.x.kernel - geometry.x.stride) >
               0 &&
           larger(geometry.y.stride, geometry.x.stride) <= kMostClasses &&
           problem.targets() * geometry.y.kernel * geometry.x.kernel <= most_columns;
  }

  explicit PatchProduct(const Problem& problem)
      : apart(problem),
        y(problem.geometry.y, true, true),
        x(problem.geometry.x, true, true),
        halo_y(y.at(0).taps - 1),
        halo_x(x.at(0).taps - 1) {
    for (Axis* axis : {&apart.geometry.y, &apart.geometry.x}) {
      *axis = {axis->output * axis->kernel, axis->kernel, axis->output, axis->kernel, 0, 1};
    }
  }

  ImplicitProduct sizes() const { return {apart, true, true}; }

  int64_t patches(const PatchCells& cells) const {
    return ceil_div<int64_t>(y.cells, cells.rows) * ceil_div<int64_t>(x.cells, cells.columns);
  }

  // The cells of a patch, whose sources fill the rows of one product tile. Empty if none fit.
  PatchCells best_cells() const {
    // Planes are gathered sooner if a wavefront's lanes take whole rows of the patch.
    constexpr double kBrokenRowsFactor = 1.1;
    const auto cost = [&](const PatchCells& cells) {
      const bool is_broken =
          !apart.source().channels_last() && kGemmRows % (cells.columns + halo_x) != 0;
      return product(patches(cells), is_broken ? kBrokenRowsFactor : 1);
    };
    PatchCells best;
    for (int width = halo_x + 1; kGemmRows / width > halo_y; ++width) {
      const PatchCells cells{kGemmRows / width - halo_y, width - halo_x};
      if (best.rows == 0 || cost(cells) <= cost(best)) best = cells;
      if (cells.columns >= x.cells) break;
    }
    return best;
  }
};

}  // namespace convkit::gpu
