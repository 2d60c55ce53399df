#pragma once

#include "core/constants.h"

namespace convkit {

// How an image lies in the tiles of a transform whose lengths are set at run time.
struct Tiling {
  Tile tile;
  // If not empty, the tile holds this piece of an image as one long line, row after row. The line
  // takes the piece's short side first, whose length is a power of two.
  Tile wound;

  bool is_wound() const { return wound.height > 0; }
  bool winds_x() const { return wound.width > tile.width; }
  int wound_across() const { return winds_x() ? wound.height : wound.width; }
  // What one tile holds of an image.
  Tile grid() const { return is_wound() ? wound : tile; }
};

}  // namespace convkit
