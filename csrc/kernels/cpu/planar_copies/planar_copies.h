// A CPU's part in PlanarCopies.
#pragma once

#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"
#include "planar/algorithm.h"

namespace convkit::cpu {

// Whether pixels are shorter than a vector, with no gaps between them.
inline bool has_short_pixels(const PlanarCopy& copy, int lanes) {
  return copy.channels < lanes && copy.interleaved.column == copy.channels;
}

double copy_seconds(const Search& search, const PlanarCopy& copy);

// One parallel step.
template <Isa>
void copy_planes(const PlanarCopy& copy, const Pool& pool);

}  // namespace convkit::cpu
