// Kernels that work plane by plane read and write along rows. A channels-last tensor reaches them
// as a planar copy in the workspace, a piece at a time.
#pragma once

#include "core/workspace.h"
#include "gpu/device/queue.h"
#include "plan/plan.h"

namespace convkit::gpu {

// Lanes along the channels, then along the pixels, so that both sides move whole sectors.
constexpr int kChannelLanes = 8;
constexpr int kPixelLanes = 4;
constexpr int kWideChannels = 4;  // of a thread, where they are aligned

struct PlanarPiece {
  Problem original;  // the piece, where it lies in the caller's tensors
  Problem planar;    // the same, with the copies in place of channels-last tensors
  int64_t bytes;     // of the copies

  static bool needs_copy(const Strided& tensor, int64_t channels) {
    return channels > 1 && tensor.channels_last();
  }

  // The size of the dimension that is cut. A weight gradient sums over samples, so it is cut by
  // groups.
  static int64_t total(const Problem& problem) {
    return problem.result == Role::kWeight ? problem.geometry.groups : problem.geometry.batch;
  }

  // With no `workspace`, only the shapes and strides are of use.
  PlanarPiece(const Problem& problem, int64_t first, int64_t count, char* workspace)
      : original(problem) {
    Geometry& geometry = original.geometry;
    const int size = element_bytes(problem.dtype);
    const auto skip = [&](Strided& tensor, int64_t stride) {
      if (first > 0) tensor.data = static_cast<char*>(tensor.data) + first * stride * size;
    };
    if (problem.result == Role::kWeight) {
      geometry.groups = count;
      skip(original.input, geometry.inputs * problem.input.channel);
      skip(original.output, geometry.outputs * problem.output.channel);
      skip(original.weight, problem.weight_group_stride());
    } else {
      geometry.batch = count;
      skip(original.input, problem.input.outer);
      skip(original.output, problem.output.outer);
    }
    planar = original;
    Sections sections;
    const auto replace = [&](Strided& tensor, int64_t per_group, int64_t Axis::* extent) {
      if (!needs_copy(tensor, problem.geometry.groups * per_group)) return;
      const int64_t width = geometry.x.*extent;
      const int64_t slice = geometry.y.*extent * width;
      // Each plane starts a packet.
      const int64_t plane = round_up(geometry.z.*extent * slice, packet_size(problem.dtype));
      const int64_t sample = geometry.groups * per_group * plane;
      const int64_t offset = sections.add(geometry.batch * sample * size);
      tensor = {workspace == nullptr ? nullptr : workspace + offset,
                sample,
                plane,
                width,
                1,
                geometry.z.*extent == 1 ? 0 : slice};
    };
    replace(planar.input, geometry.inputs, &Axis::input);
    replace(planar.output, geometry.outputs, &Axis::output);
    bytes = sections.total();
  }
};

// It wraps the plan of an algorithm that goes by planes, and bears that one's names. The workspace
// holds the copies, then the inner plan's own.
struct PlanarCopies {
  struct Config {
    int64_t piece;  // samples at a time; for a weight gradient, groups
    Plan inner;

    Choices choices() const;
  };

  static void offer(Search& search);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
