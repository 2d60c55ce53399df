#pragma once

#include "core/repack.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

template <Isa>
void run_repack(const Repack& job, const Pool& pool);

}  // namespace convkit::cpu
