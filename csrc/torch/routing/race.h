// Times several ways of doing one thing, on the caller's own stream.
#pragma once

#include <functional>
#include <limits>
#include <vector>

#include <c10/core/Device.h>

namespace convkit::routing {

struct Time {
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  double device = kNever;  // on a GPU, with a cold cache
  double host = kNever;    // until the call returns
  bool ran_out_of_memory = false;

  bool has_failed() const { return device == kNever; }
};

// The least of a few turns for each. One that throws has failed.
std::vector<Time> race(c10::Device device, const std::vector<std::function<void()>>& runners);

}  // namespace convkit::routing
