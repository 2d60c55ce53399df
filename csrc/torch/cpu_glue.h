#pragma once

#include <ATen/Parallel.h>

#include "cpu/engine.h"

namespace convkit {

// PyTorch's thread pool.
inline cpu::Pool torch_pool() {
  return {at::get_num_threads(), [](int64_t tasks, const cpu::Task& task) {
            at::parallel_for(0, tasks, 1, [&](int64_t first, int64_t stop) {
              for (int64_t index = first; index < stop; ++index) task(index);
            });
          }};
}

}  // namespace convkit
