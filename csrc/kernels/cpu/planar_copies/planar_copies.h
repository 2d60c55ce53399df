// A CPU's part in PlanarCopies.
#pragma once

#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"
#include "planar/algorithm.h"

namespace convkit::cpu {

double copy_seconds(const Search& search, const PlanarCopy& copy);

// One parallel step.
template <Isa>
void copy_planes(const PlanarCopy& copy, const Pool& pool);

}  // namespace convkit::cpu
