#pragma once

#include "gpu/staged_tiles/algorithm.h"
#include "gpu/staged_tiles/layout.h"
#include "spectral/chunks.h"

namespace convkit::gpu {

// For each frequency and group of a chunk, result = left * conj(right)^T, or += after the first
// chunk of terms.
void multiply_spectra(const StagedTiles::Config& config, const StagedLayout& layout,
                      const Chunk& chunk, char* workspace, const Queue& queue);

}  // namespace convkit::gpu
