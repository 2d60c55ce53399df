// A pool that runs its tasks one after another, in a chosen order.
#pragma once

#include "cpu/shared/threads.h"
#include "workgroup.h"

namespace convkit::emulator {

cpu::Pool pool_in(Order order);

}  // namespace convkit::emulator
