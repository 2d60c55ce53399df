// The lengths that the transform of a line takes.
#pragma once

#include "spectral/line_fft.h"

namespace convkit::cpu {

constexpr int kMostCpuPasses = Radices::kMost;  // of a line
using CpuRadices = std::integer_sequence<int, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 14, 16>;

}  // namespace convkit::cpu
