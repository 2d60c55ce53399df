#pragma once

#include <any>

#include "plan/algorithm.h"

namespace convkit {

// How one problem will be run.
struct Plan {
  const Traits* traits;
  std::any config;  // the algorithm's own Config
  double seconds;   // the cost model's estimate
  int64_t launches;
  int64_t workspace_bytes;
};

}  // namespace convkit
