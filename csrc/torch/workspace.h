#pragma once

#include <ATen/core/Tensor.h>

namespace convkit {

// The scratch memory of one call, aligned to kWorkspaceAlignment. On a GPU it belongs to the
// current stream, so it may end once the kernels are queued.
class Workspace {
 public:
  Workspace(int64_t bytes, at::Device device);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  // Null if it is empty.
  char* data() const { return data_; }

 private:
  at::Tensor allocated_;  // undefined if it is the kept block
  char* data_ = nullptr;
};

}  // namespace convkit
