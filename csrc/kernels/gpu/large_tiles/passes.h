// The kernels of the engine whose tiles pass through the workspace.
#pragma once

#include "gpu/large_tiles/shared_lines.h"
#include "spectral/chunks.h"

namespace convkit::gpu {

// A spectrum is column_passes.length rows of row_passes.length complex values.
struct LargeTile {
  LinePasses column_passes;
  LinePasses row_passes;
  DType real;
  // In a wound tile, one line of the image takes this many columns; zero if it is not wound.
  int across;
  bool winds_x;  // those lines are the image's columns

  LargeTile(const Tiling& tiling, DType arithmetic)
      : column_passes(tiling.tile.height / 2, arithmetic),
        row_passes(tiling.tile.width, arithmetic),
        real(arithmetic),
        across(tiling.wound_across()),
        winds_x(tiling.winds_x()) {}

  CONVKIT_INLINE int width() const { return row_passes.length; }
  CONVKIT_INLINE int64_t values() const { return int64_t{column_passes.length} * width(); }
};

template <class Real>
constexpr int kResidentLargeTiles = sizeof(Real) == sizeof(float) ? kLargeTileWorkgroups : 1;

// An early launch fills whichever processors come free first. That pays only if later waves even
// them out.
inline Start start_of(int64_t workgroups, const Queue& queue) {
  const int64_t wave = int64_t{queue.device.processors} * kLargeTileWorkgroups;
  return workgroups > 2 * wave ? Start::kEarly : Start::kInTurn;
}

// The spectra of a box of tiles, in the workspace.
struct LargeSpectra {
  void* data;
  HeldColumns held;

  template <class Real>
  CONVKIT_DEVICE Complex<Real>* row(const LargeTile& tile, int64_t spectrum, int index) const {
    return static_cast<Complex<Real>*>(data) +
           (spectrum * tile.column_passes.length + index) * held.pitch;
  }
};

struct ColumnWork {
  TileSet set;
  TileBox box;
  LargeSpectra spectra;
  int64_t workgroups;  // zero if there is nothing to do
  Echoes slices{};     // among the minors of a stack, or around those of its result

  bool is_bounded() const { return set.has_echoes() || slices.exist(); }
};

inline ColumnWork column_work(const LargeShape& shape, const TileSet& set, const TileBox& box,
                              const LargeSpectra& spectra) {
  return {set, box, spectra, box.count() * (spectra.held.used.count / shape.columns)};
}

struct ColumnJob {
  LargeTile tile;
  int columns;  // of one workgroup; a power of two
  ColumnWork left;
  ColumnWork right;
  int* flags;  // for the troubles of each left workgroup; without them, nothing is screened
  int* overflow_flag;
  bool clears_flags;
  int rows_per_zero_test = 0;  // none if zero; a wound tile counts along its line
};

struct InverseColumnJob {
  LargeTile tile;
  int columns;
  ColumnWork result;
  Bias bias;
  int* overflow_flag;
  int bias_step = 1;  // from one minor to the next; zero for slices
};

void launch_column_transforms(const ColumnJob& job, Start start, const Queue& queue);
void launch_column_inverses(const InverseColumnJob& job, const Queue& queue);

struct RowJob {
  LargeTile tile;
  RowTeams teams;
  int64_t workgroups;
  Extents size;
  LargeSpectra left;
  LargeSpectra right;
  LargeSpectra result;
  void* carries;  // laid out like the result, or null
  bool left_is_finished;
  bool adds;
};

// For a launch that changes the spectra of `work` in place.
inline RowJob rows_in_place(const LargeTile& tile, const LargeShape& shape,
                            const ColumnWork& work) {
  const RowTeams teams = shape.lone_teams(work.box.count());
  RowJob job{tile, teams, shape.row_workgroups(work.box.count(), teams)};
  job.result = work.spectra;
  return job;
}

// Finishes the spectra at job.result, in place.
void launch_row_transforms(const RowJob& job, Start start, const Queue& queue);

// Inverts the rows of the finished spectra at job.result, in place.
void launch_row_inverses(const RowJob& job, const Queue& queue);

// The sum of products, with its rows inverted. The right spectra are finished; so are the left
// ones, or else there is one term.
void launch_row_products(const RowJob& job, const Queue& queue);

// The same, from spectra of which neither is finished.
void launch_row_pairs(const RowJob& job, const Queue& queue);

}  // namespace convkit::gpu
