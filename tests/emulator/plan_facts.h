// What cases want to know of any algorithm's plan.
#pragma once

#include "plan/planner.h"

namespace convkit::emulator {

inline int64_t choice(const Plan& plan, const char* name) { return choices_of(plan)[name]; }

inline Tiling tiling_of(const Plan& plan) {
  const auto side = [&](const char* name) { return static_cast<int>(choice(plan, name)); };
  return {{side("tile_height"), side("tile_width")}, {side("wound_height"), side("wound_width")}};
}

inline Extents chunk_of(const Plan& plan) {
  return {choice(plan, "chunk_groups"), choice(plan, "chunk_rows"), choice(plan, "chunk_columns"),
          choice(plan, "chunk_terms")};
}

}  // namespace convkit::emulator
