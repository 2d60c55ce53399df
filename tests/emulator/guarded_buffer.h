// Memory of an exact size, between wide margins that ASan lets nobody touch.
#pragma once

#include <sanitizer/asan_interface.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/constants.h"

namespace convkit::emulator {

class GuardedBuffer {
 public:
  // The bytes start `offset` after a multiple of kWorkspaceAlignment.
  explicit GuardedBuffer(int64_t bytes, int64_t offset = 0)
      : total_(2 * kMarginBytes + round_up(offset + bytes, kWorkspaceAlignment)),
        block_(static_cast<char*>(std::aligned_alloc(kWorkspaceAlignment, total_))),
        data_(block_ + kMarginBytes + offset),
        bytes_(bytes) {
    __asan_poison_memory_region(block_, total_);
    __asan_unpoison_memory_region(data_, bytes_);
  }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;
  ~GuardedBuffer() { std::free(block_); }

  char* data() const { return data_; }
  void fill(unsigned char byte) const { std::memset(data_, byte, bytes_); }
  std::vector<char> contents() const { return {data_, data_ + bytes_}; }

 private:
  // A wrong row or plane would jump over ASan's own narrow red zones.
  static constexpr int64_t kMarginBytes = 32 << 10;

  int64_t total_;
  char* block_;
  char* data_;
  int64_t bytes_;
};

}  // namespace convkit::emulator
