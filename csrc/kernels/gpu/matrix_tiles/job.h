// What the kernels of both widths know of their tiles.
#pragma once

#include "gpu/matrix_tiles/tiles.h"
#include "gpu/shared/mending.h"

namespace convkit::gpu {

// For outputs and input gradients.
struct TileJob : MendingPlan {
  TileTensor sources;
  TileTensor targets;
  int lag_y;
  int lag_x;
  int tiles;
  int share;
  int flag_offset;  // in shared memory, after all that mending may take
  Divider by_column;
  Divider by_share;
  Divider by_tap_pitch;

  TileJob(const MatrixTiling& tiling, int own_tiles, int wavefronts, int flag,
          const DeviceLimits& device)
      : MendingPlan(of_tiles(tiling.correlation, own_tiles, wavefronts * device.wavefront_size,
                             flag, device)),
        sources(tiling.signal, correlation.left),
        targets(tiling.image, correlation.result),
        lag_y(tiling.lag_y),
        lag_x(tiling.lag_x),
        tiles(static_cast<int>(tiling.tiles())),
        share(own_tiles),
        flag_offset(flag),
        by_column(correlation.extents.columns),
        by_share(ceil_div(tiles, share)),
        by_tap_pitch(tap_pitch(correlation.right)) {
    static_assert(kMostMatrixTiles <= kMostRegionsAtOnce);
    // Unlike a float32 transform's, this rounding can carry a float16 result over the limit.
    mending.possible |= kOverflow;
  }

  int64_t workgroups() const {
    return correlation.extents.groups * by_column.divisor * by_share.divisor;
  }

  CONVKIT_DEVICE DType dtype() const { return correlation.left.dtype; }
  CONVKIT_DEVICE int& flag() const { return shared_at<int>(shared_start() + flag_offset); }
};

}  // namespace convkit::gpu
