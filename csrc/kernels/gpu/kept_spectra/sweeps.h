// The kernels that transform all lines along one axis. A workgroup takes a tile at a time. Pixels
// and the kernel's bins pass through the cache, so that the images' spectra can stay in it.
#pragma once

#include "gpu/device/passing_data.h"
#include "gpu/kept_spectra/margins.h"

namespace convkit::gpu {

struct Sweep {
  SweepLines lines;
  Complex<float>* spectra;
  int image_pitch;  // in values
  int tiles;
  bool is_real;
  // Every other sweep starts at the end, with what the cache still holds of the one before.
  bool goes_back;
  // A sweep over the kernel is left out unless one of these flags is set, if there are any.
  const int* changes = nullptr;
  int change_count = 0;
  int workgroups = 0;
  // It reads nothing that the launch before writes, and waits for that one only at its end.
  bool goes_ahead = false;
  // The next launch may start before the one ahead of this has ended.
  bool lets_pass = false;

  // Returns whether there is work.
  CONVKIT_DEVICE bool start() const {
    if (lets_pass) allow_early_launch();
    if (change_count == 0) lines.fill_tables();
    if (!goes_ahead) await_previous_launch();
    allow_early_launch();
    if (change_count > 0) {
      int changed = 0;
      for (int i = lane_index(); i < change_count; i += kWavefrontSize) changed |= changes[i];
      if (!any_lane(changed != 0)) return false;
      lines.fill_tables();
    }
    return true;
  }

  // Calls body(tile), after the tables or the tile before are done. Only a sweep that will most
  // likely be left out has fewer workgroups than tiles.
  template <class Body>
  CONVKIT_DEVICE void for_own_tiles(int64_t first_workgroup, const Body& body) const {
#pragma unroll 1
    for (auto index = static_cast<int>(workgroup_index(first_workgroup)); index < tiles;
         index += workgroups) {
      __syncthreads();
      body(goes_back ? tiles - 1 - index : index);
    }
  }
};

// What becomes of the pixels between the rows' inverse transform and their next one.
enum class PixelStep : int {
  kLoadTaps,  // these two have no inverse before them
  kLoad,
  kStore,  // and this has no transform after it
  kRatio,
  kUpdate,
  kLastUpdate,
};

struct RowSweep : Sweep {
  PixelStep step;
  LineMargins margins;
  int height;
  int all_lines;
  Divider by_line;
  Divider by_slice;
  int slice_pitch;
  int pair_pitch;
  float scale;

  // The tensors. In a ratio, `second` is the background; in an update, the
  // coverage.
  const float* first = nullptr;
  const float* second = nullptr;
  float* target = nullptr;
  bool shares_second = false;  // among the images
  const float* floors = nullptr;
  float least_coverage = 0;

  // Of taps.
  int before = 0;
  bool flips = false;
  float imaginary_sign = 1;

  int* troubles = nullptr;  // may be null; a sweep over the taps clears them
  // The kernel's new fingerprints, which become the kept ones once its spectrum is whole.
  const uint64_t* fingerprints = nullptr;
  uint64_t* kept_fingerprints = nullptr;
  int fingerprint_count = 0;
  int row_taps = 0;

  // Of a tensor's row, in floats.
  CONVKIT_DEVICE int width() const { return margins.samples * (is_real ? 1 : 2); }
  CONVKIT_DEVICE bool transforms() const {
    return step != PixelStep::kStore && step != PixelStep::kLastUpdate;
  }
};

enum class ColumnStep : int { kTransform, kInvert, kKeep, kFilter, kFilterAdjoint };

// A line is a column of a matrix, of which an image has several: a slice's spectrum, or else all
// slices with one row for each.
struct ColumnSweep : Sweep {
  ColumnStep step;
  LineMargins source;
  LineMargins target;
  int width;
  int matrix_pitch;
  Divider by_tile;
  Divider by_matrix;
  // In values: to the second of two rows or columns, and to the next two.
  int row_step;
  int row_pair_step;
  int column_step;
  int column_pair_step;
  int kept_neighbours;  // columns whose bins lie side by side
  ValuePair* kernel;
  int before = 0;  // of taps: so many wrap around
};

void launch_sweep(const RowSweep& sweep, const LaunchShape& shape, const Queue& queue);
void launch_sweep(const ColumnSweep& sweep, const LaunchShape& shape, const Queue& queue);

}  // namespace convkit::gpu
