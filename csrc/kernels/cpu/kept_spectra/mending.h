#pragma once

#include <atomic>
#include <vector>

#include "cpu/kept_spectra/plan.h"

namespace convkit::cpu::CONVKIT_ISA {

// For each image, those that its tiles have met (mending/troubles.h).
using ImageTroubles = std::vector<std::atomic<uint8_t>>;

void mend_kept(const KeptShape& shape, const KeptJob& job, const ImageTroubles& troubles,
               const Pool& pool);

}  // namespace convkit::cpu::CONVKIT_ISA
