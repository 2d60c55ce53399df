// A CPU's part in Framing and Extension.
#pragma once

#include "boundaries/frame.h"
#include "boundaries/margin_copy.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

double copy_seconds(const Search& search, const MarginCopy& copy);
double copy_seconds(const Search& search, const Frame& frame);

// Each is one parallel step.
template <Isa>
void copy_margins(const MarginCopy& copy, const Pool& pool);
template <Isa>
void write_frame(const Frame& frame, const Pool& pool);

}  // namespace convkit::cpu
