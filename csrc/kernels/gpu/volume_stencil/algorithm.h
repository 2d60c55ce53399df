// Depthwise layers on volumes, with small kernels: a thread keeps one slice of the filter, or of
// its gradient, in registers.
#pragma once

#include "core/running_sum.h"
#include "gpu/device/queue.h"
#include "gpu/shared/partial_sums.h"
#include "gpu/shared/stencils.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

constexpr int kVolumeStencilRows = 4;  // of a thread's results

// The workgroups that a processor's registers hold.
CONVKIT_INLINE constexpr int volume_stencil_workgroups(int side) { return side > 5 ? 3 : 4; }

// The workspace of a VolumeStencil: the taps in float32, with the channels innermost. As they lie
// in the weight, those of neighbouring channels would each cost a cache line. Strides count taps.
struct VolumeTaps {
  int64_t column;
  int64_t row;
  int64_t slice;
  int64_t bytes;

  explicit VolumeTaps(const Geometry& geometry)
      : column(geometry.filters()),
        row(geometry.x.kernel * column),
        slice(geometry.y.kernel * row),
        bytes(round_up(geometry.z.kernel * slice * element_bytes(DType::kFloat32),
                       kWorkspaceAlignment)) {}
};

struct VolumeStencil {
  static constexpr Traits kTraits{"direct", "volume_stencil", Sums::kDirect, Reading::kByPlanes,
                                  Takes::kVolumes};

  struct Config {
    static Choices choices() { return {}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct VolumeStencilWeight {
  static constexpr Traits kTraits = VolumeStencil::kTraits;

  struct Config {
    static Choices choices() { return {}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

// An image is a volume of one slice.
struct StencilWeight : VolumeStencilWeight {
  static constexpr Traits kTraits{"direct", "stencil", Sums::kDirect, Reading::kByPlanes};

  static void offer(Search& search);
};

// A thread of the weight gradient takes a strip of a few columns of one input slice, short enough
// for plain sums. A workgroup adds up its strips of each of `channel_lanes` channels into a split.
struct GradientStrips {
  int rows;
  int64_t down;
  int64_t across;
  int channel_lanes;  // a power of two
  int64_t channel_blocks;
  int64_t splits;

  explicit GradientStrips(const Problem& problem) {
    constexpr int kMostChannelLanes = 32;
    const Geometry& geometry = problem.geometry;
    rows = static_cast<int>(even_piece(geometry.y.input, kLongestPlainSum / kStencilColumns));
    down = ceil_div(geometry.y.input, rows);
    across = ceil_div(geometry.x.output, kStencilColumns);
    channel_lanes = 1;
    while (problem.output.channels_last() &&
           channel_lanes < smaller(geometry.filters(), kMostChannelLanes))
      channel_lanes *= 2;
    channel_blocks = ceil_div(geometry.filters(), channel_lanes);
    splits = ceil_div(geometry.batch * geometry.z.output * down * across,
                      kStencilThreads / channel_lanes);
  }

  int64_t workgroups(const Problem& problem) const {
    return splits * channel_blocks * problem.geometry.z.kernel;
  }

  // To add up the splits, the filter's slices count as input channels.
  static Problem as_image(Problem problem) {
    problem.geometry.inputs = std::exchange(problem.geometry.z, kAbsentAxis).kernel;
    problem.weight.channel = problem.weight.slice;
    return problem;
  }

  PartialSums partial_sums(const Problem& problem, char* workspace) const {
    return PartialSums::of_all_taps(workspace, as_image(problem).geometry, splits);
  }
};

}  // namespace convkit::gpu
