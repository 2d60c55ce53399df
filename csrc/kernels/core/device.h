#pragma once

#include <string>

#include "core/problem.h"

namespace convkit {

// What the planner needs to know of the machine. For a CPU, a "wavefront" is one vector of floats.
struct DeviceLimits {
  std::string backend;
  std::string name;
  bool is_gpu = false;
  int processors = 1;  // multiprocessors, compute units or threads
  int wavefront_size = 1;
  int max_workgroup_size = 1;
  int shared_bytes = 0;  // for one workgroup
  int shared_bytes_per_processor = 0;
  bool matrix_cores_16bit = false;
  bool matrix_cores_tf32 = false;
  bool matrix_cores_float32 = false;
  bool matrix_cores_depth_rows = false;  // they take 16-bit operands that lie either way round
  bool async_copies = false;             // from device memory to shared memory
  bool early_launches = false;           // a kernel may start before the one ahead of it has ended
};

}  // namespace convkit
