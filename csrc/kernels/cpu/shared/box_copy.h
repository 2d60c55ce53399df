#pragma once

#include "core/box_copy.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

// One parallel step.
template <Isa>
void copy_box(const BoxCopy& copy, const Pool& pool);

}  // namespace convkit::cpu
