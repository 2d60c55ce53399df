// A small square filter stays in registers, and slides down a few columns.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

using StencilSides = std::integer_sequence<int, 3, 5, 7>;
constexpr int kStencilColumns = 4;  // of a thread
constexpr int kStencilThreads = 128;

// The workgroups that a processor's registers hold.
CONVKIT_INLINE constexpr int stencil_workgroups(int side) { return side > 5 ? 4 : 6; }

// Whether a stencil's columns are whole vectors in both images, if those are aligned.
inline bool has_column_groups(const Problem& problem) {
  const Axis& x = problem.geometry.x;
  const auto is_grouped = [](const Strided& tensor) {
    return tensor.column == 1 &&
           (tensor.outer | tensor.channel | tensor.row) % kStencilColumns == 0;
  };
  return x.padding == x.kernel / 2 && (x.input | x.output) % kStencilColumns == 0 &&
         is_grouped(problem.input) && is_grouped(problem.output);
}

struct DirectStencil {
  static constexpr Traits kTraits{"direct", "stencil", Sums::kDirect};

  struct Config {
    int64_t rows;  // of a thread

    Choices choices() const { return {{"rows", rows}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
