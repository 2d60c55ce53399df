// The kernels of the engine whose tiles pass through the workspace.
#pragma once

#include "common/chunks.h"
#include "gpu/shared_lines.h"

namespace convkit::gpu {

// A spectrum is column_passes.length rows of row_passes.length complex values.
struct LargeTile {
  LinePasses column_passes;
  LinePasses row_passes;
  int columns;  // of one workgroup; a power of two
  int rows;     // likewise
  bool wound;
  DType real;

  CONVKIT_INLINE int width() const { return row_passes.length; }
  CONVKIT_INLINE int64_t values() const { return int64_t{column_passes.length} * width(); }
};

template <class Real>
constexpr int kResidentLargeTiles = sizeof(Real) == sizeof(float) ? kLargeTileWorkgroups : 1;

struct ColumnJob {
  Correlation correlation;
  TileSet set;
  TileBox box;
  LargeTile tile;
  void* spectra;
  int* flag_to_set;    // with it, non-finite samples load as zero
  int* flag_to_clear;  // for the launch that comes first
};

void launch_column_transforms(const ColumnJob& job, const Queue& queue);
void launch_column_inverses(const ColumnJob& job, const Queue& queue);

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
void launch_row_transforms(const RowJob& job, int64_t spectra, const Queue& queue);

// The sum of products, with its rows inverted.
void launch_row_products(const RowJob& job, int64_t spectra, const Queue& queue);

}  // namespace convkit::gpu
