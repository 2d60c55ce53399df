#pragma once

#include "core/constants.h"

namespace convkit {

// Hands out aligned sections of a workspace.
class Sections {
 public:
  int64_t add(int64_t bytes) {
    const int64_t offset = total_;
    total_ += round_up(bytes, kWorkspaceAlignment);
    return offset;
  }
  int64_t total() const { return total_; }

 private:
  int64_t total_ = 0;
};

}  // namespace convkit
