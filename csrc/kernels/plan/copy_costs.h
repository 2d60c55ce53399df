// What a copy or a frame costs, for the plans that run on any device.
#pragma once

#include "cpu/boundaries/boundaries.h"
#include "cpu/planar_copies/planar_copies.h"
#include "cpu/shared/costs.h"
#include "gpu/boundaries/boundaries.h"
#include "gpu/planar_copies/planar_copies.h"
#include "gpu/shared/costs.h"

namespace convkit {

template <class Copy>
double seconds_to_copy(const Search& search, const Copy& copy) {
  return search.device.is_gpu ? gpu::copy_seconds(search, copy) : cpu::copy_seconds(search, copy);
}

}  // namespace convkit
