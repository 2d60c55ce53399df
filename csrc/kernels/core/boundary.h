#pragma once

namespace convkit {

// What lies outside a signal, as numpy.pad would fill it.
enum class Boundary : int { kZeros, kCircular, kReflect, kSymmetric, kReplicate };

}  // namespace convkit
