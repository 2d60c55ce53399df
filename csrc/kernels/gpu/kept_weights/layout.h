// Sizes and layout, for the planner and the kernels. A feature is one channel of one stride phase,
// and a panel the features that a workgroup keeps.
#pragma once

#include "gpu/kept_weights/algorithm.h"

namespace convkit::gpu {

constexpr int kPanelFeatures = kGemmRows;  // so a step of either operand has the same bytes
constexpr int kStageBytes = kGemmRows * kStepBytes;
// The first that fits is taken: a deep ring gains more than a second workgroup would.
using StageCounts = std::integer_sequence<int, 6, 3, 2>;

struct FeatureTable {
  // Where each lane's runs of features start in the target; negative past the last feature.
  int offsets[kPanelFeatures];
  float biases[kPanelFeatures];  // by columns
};

// A panel is its weights' steps and then its table, in the workspace as in shared memory. There the
// stages follow.
struct PanelSizes {
  bool is_planar;
  int sample_pixels;
  int pixels;
  int tiles;
  int panels;
  int steps;

  explicit PanelSizes(const Problem& problem)
      : is_planar(!problem.target().channels_last()),
        sample_pixels(static_cast<int>(problem.geometry.z.output * problem.geometry.y.output *
                                       problem.geometry.x.output)),
        pixels(static_cast<int>(problem.geometry.batch) * sample_pixels),
        tiles(ceil_div(pixels, kGemmRows)),
        panels(static_cast<int>(
            ceil_div(problem.targets() * problem.geometry.taps(), kPanelFeatures))),
        steps(static_cast<int>(
            ceil_div(problem.sources() * element_bytes(problem.dtype), kStepBytes))) {}

  CONVKIT_INLINE int table_offset() const { return steps * kStageBytes; }
  CONVKIT_INLINE int panel_bytes() const {
    return table_offset() + static_cast<int>(sizeof(FeatureTable));
  }
  int shared_bytes(int stages) const { return panel_bytes() + stages * kStageBytes; }
  int64_t workspace_bytes() const { return int64_t{panels} * panel_bytes(); }
};

// The features that a lane stores at once: two columns of a row, or a packet of a pixel's channels.
CONVKIT_INLINE constexpr int stored_run(bool is_planar, int element_bytes) {
  return is_planar ? 2 : kVectorBytes / element_bytes;
}

// Whether the pixels can be copied in packets, and the runs stored whole.
inline bool is_aligned(const Problem& problem, const PanelSizes& sizes) {
  const int size = element_bytes(problem.dtype);
  const auto lies_in = [&](const Strided& tensor, int64_t others, int run) {
    const auto first = static_cast<int64_t>(reinterpret_cast<uintptr_t>(tensor.data) / size);
    const int64_t across = sizes.is_planar ? tensor.channel : tensor.column;
    return (first | tensor.outer | across | others) % run == 0;
  };
  const Strided& target = problem.target();
  return lies_in(problem.source(), sizes.is_planar ? sizes.sample_pixels : problem.sources(),
                 packet_size(problem.dtype)) &&
         lies_in(target, target.slice | target.row, stored_run(sizes.is_planar, size));
}

}  // namespace convkit::gpu
