#pragma once

#include "common/chip_tiles.h"
#include "common/chunks.h"
#include "gpu/engine.h"

namespace convkit::gpu {

// For each frequency and group of a chunk, result = left * conj(right)^T, or += after the first
// chunk of terms.
void multiply_spectra(const Plan& plan, const StagedLayout& layout, const Chunk& chunk,
                      char* workspace, const Queue& queue);

}  // namespace convkit::gpu
