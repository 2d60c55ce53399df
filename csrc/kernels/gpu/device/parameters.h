#pragma once

#include "gpu/device/platform.h"

namespace convkit::gpu {

// A kernel's first argument, whose members are then read where they are used. AMD's compiler would
// read all at the start, and have no scalar registers for them.
template <class Parameters>
CONVKIT_DEVICE const Parameters& read_late(const Parameters& parameters) {
  const Parameters* first = &parameters;
#if defined(__AMDGCN__)
  auto* segment = __builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(segment));
  first = (const Parameters*)segment;  // No named cast leaves an address space.
#endif
  return *first;
}

}  // namespace convkit::gpu
