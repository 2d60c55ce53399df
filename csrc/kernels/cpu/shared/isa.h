// The kernels are compiled once for each instruction set, which CONVKIT_ISA then names. Each set
// has its own namespace, or the linker could hand one set's copy of an inline function to another.
#pragma once

#include "core/device.h"

namespace convkit::cpu {

// Spelled like those namespaces.
enum class Isa { portable, avx2, avx512 };

constexpr int kPortableVectorBytes = 16;
constexpr int kAvx2VectorBytes = 32;
constexpr int kAvx512VectorBytes = 64;

constexpr int64_t kCacheLineBytes = 64;

inline int vector_bytes(const DeviceLimits& device) {
  return device.wavefront_size * static_cast<int>(sizeof(float));
}

}  // namespace convkit::cpu
