// A HIP runtime that runs nothing. It links with the objects that HIP's own compiler made, and
// notes the most that each kernel is ever launched with.
#pragma once

#include <map>
#include <string>

namespace convkit::emulator {

struct RecordedDevice {
  std::string target;
  int compute_units;
};

// What hipGetDeviceProperties() describes from now on.
void set_device(const RecordedDevice& device);

struct Requests {
  long launches = 0;
  unsigned most_threads = 0;
  size_t most_shared_bytes = 0;
};

// By the kernels' mangled names.
const std::map<std::string, Requests>& requests();

// A grid of over 2^32 threads goes in parts, and counts once, as in a plan.
long total_launches();

}  // namespace convkit::emulator
