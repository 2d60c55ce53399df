#pragma once

#include "gpu/device/platform.h"

namespace convkit::gpu {

// A kernel's first argument, whose members are then read where they are used. AMD's compiler would
// read all at the start, and have no scalar registers for them.
template <class Parameters>
CONVKIT_DEVICE const Parameters& read_late([[maybe_unused]] const Parameters& parameters) {
#if defined(__AMDGCN__)
  auto* first = __builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(first));
  return *(const Parameters*)first;  // No named cast leaves an address space.
#else
  return parameters;
#endif
}

}  // namespace convkit::gpu
