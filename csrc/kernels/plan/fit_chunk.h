#pragma once

#include "spectral/correlation.h"

namespace convkit {

// Halves a chunk until bytes(chunk) is within `limit` or the chunk is one tile of each operand.
// Groups share no work, so they go first; then whichever extent frees most.
template <class Bytes>
Extents fit_chunk(const Extents& whole, int64_t limit, const Bytes& bytes) {
  // Keeps the byte counts far from overflow.
  constexpr int64_t kMostPerExtent = int64_t{1} << 16;
  constexpr double kMostTiles = 1 << 30;
  Extents chunk{even_piece(whole.groups, kMostPerExtent), even_piece(whole.rows, kMostPerExtent),
                even_piece(whole.columns, kMostPerExtent), even_piece(whole.terms, kMostPerExtent)};
  const auto tiles = [](const Extents& size) {
    return product(size.groups, (size.rows + size.columns) * size.terms + size.rows * size.columns);
  };
  while (tiles(chunk) > kMostTiles || bytes(chunk) > limit) {
    Extents smallest = chunk;
    for (const auto extent :
         {&Extents::groups, &Extents::rows, &Extents::terms, &Extents::columns}) {
      Extents halved = chunk;
      halved.*extent = ceil_div(chunk.*extent, 2);
      if (tiles(halved) < tiles(smallest)) smallest = halved;
      if (chunk.groups > 1) break;
    }
    if (tiles(smallest) == tiles(chunk)) break;
    chunk = smallest;
  }
  return chunk;
}

}  // namespace convkit
