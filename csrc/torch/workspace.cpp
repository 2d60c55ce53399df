// A CPU has no caching allocator. The C library may or may not give a workspace of some megabytes
// back to the system, and faulting its pages in again can take ten times as long as the call. So
// the process keeps one block for such workspaces, of which only what was used takes memory.
#include "workspace.h"

#include <atomic>

#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "cpu/engine.h"

namespace convkit {
namespace {

// Smaller ones stay with the C library, and larger ones are quick to map by huge pages.
constexpr int64_t kLeastKeptBytes = 1 << 20;
constexpr int64_t kMostKeptBytes = cpu::kFreshlyMappedBytes;

std::atomic<bool> is_block_taken{false};

char* aligned(void* memory) {
  return static_cast<char*>(memory) + -reinterpret_cast<uintptr_t>(memory) % kWorkspaceAlignment;
}

// Never freed, as other threads may still convolve while the process exits.
char* kept_block() {
  static char* const block = aligned(c10::alloc_cpu(kMostKeptBytes + kWorkspaceAlignment));
  return block;
}

}  // namespace

Workspace::Workspace(int64_t bytes, at::Device device) {
  if (bytes == 0) return;
  if (device.is_cpu() && bytes >= kLeastKeptBytes && bytes <= kMostKeptBytes) {
    char* const block = kept_block();
    if (!is_block_taken.exchange(true)) {
      data_ = block;
      c10::profiledCPUMemoryReporter().New(data_, bytes);
      return;
    }
  }
  // PyTorch aligns GPU memory well enough, but not the CPU's.
  const int64_t slack = device.is_cpu() ? kWorkspaceAlignment : 0;
  allocated_ = at::empty({bytes + slack}, at::device(device).dtype(at::kByte));
  data_ = aligned(allocated_.mutable_data_ptr());
  if (device.is_cpu()) cpu::prefer_huge_pages(data_, bytes);
}

Workspace::~Workspace() {
  if (data_ == nullptr || allocated_.defined()) return;
  c10::profiledCPUMemoryReporter().Delete(data_);
  is_block_taken = false;
}

}  // namespace convkit
