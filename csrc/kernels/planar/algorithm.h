// Kernels that work plane by plane read and write along rows. A channels-last tensor reaches them
// as a planar copy in the workspace, a piece at a time.
#pragma once

#include <vector>

#include "core/workspace.h"
#include "parts/parts.h"
#include "plan/plan.h"

namespace convkit {

// Between one tensor of a piece and its copy. A volume counts as one tall image.
struct PlanarCopy {
  Strided interleaved;
  Strided planar;
  DType dtype;
  bool to_planar;
  int64_t samples;
  int64_t channels;
  int64_t rows;
  int64_t width;
};

struct PlanarPiece {
  Problem planar;  // the piece, with the copies in place of channels-last tensors
  int64_t bytes;   // of the copies
  std::vector<PlanarCopy> copies;

  static bool needs_copy(const Strided& tensor, int64_t channels) {
    return channels > 1 && tensor.channels_last();
  }

  // A weight gradient sums over samples, so it is cut only by groups; the others first by samples.
  static int64_t SamplesAndGroups::* first_cut(const Problem& problem) {
    return problem.result == Role::kWeight ? &SamplesAndGroups::groups : &SamplesAndGroups::samples;
  }
  static int64_t total(const Problem& problem) {
    return SamplesAndGroups::of(problem).*first_cut(problem);
  }

  // The last may be smaller than `count`. With no `workspace`, only shapes and strides are of use.
  PlanarPiece(const Problem& problem, SamplesAndGroups first, SamplesAndGroups count,
              char* workspace)
      : planar(view_of(problem, first, count)) {
    const Geometry& geometry = planar.geometry;
    const int size = element_bytes(problem.dtype);
    Sections sections;
    const auto replace = [&](Role role, Strided& tensor, int64_t per_group,
                             int64_t Axis::* extent) {
      if (!needs_copy(tensor, problem.geometry.groups * per_group)) return;
      const int64_t width = geometry.x.*extent;
      const int64_t slice = geometry.y.*extent * width;
      // Each plane starts a packet.
      const int64_t plane = round_up(geometry.z.*extent * slice, packet_size(problem.dtype));
      const int64_t sample = geometry.groups * per_group * plane;
      const int64_t offset = sections.add(geometry.batch * sample * size);
      const Strided interleaved = tensor;
      tensor = {workspace == nullptr ? nullptr : workspace + offset,
                sample,
                plane,
                width,
                1,
                geometry.z.*extent == 1 ? 0 : slice};
      copies.push_back({interleaved, tensor, problem.dtype, role != problem.result, geometry.batch,
                        geometry.groups * per_group, geometry.z.*extent * geometry.y.*extent,
                        width});
    };
    replace(Role::kInput, planar.input, geometry.inputs, &Axis::input);
    replace(Role::kOutput, planar.output, geometry.outputs, &Axis::output);
    bytes = sections.total();
  }
};

// It wraps the plan of an algorithm that goes by planes, and bears that one's names. The workspace
// holds the copies, then the inner plan's own.
struct PlanarCopies {
  struct Config {
    SamplesAndGroups piece;
    int64_t first_cut;  // that one of the two, by which the piece is forced
    Plan inner;

    Choices choices() const;
  };

  static void offer(Search& search);

  // With the back end's copy(planar copy) and convolve(problem, plan, workspace).
  template <class Copy, class Convolve>
  static void run(const Problem& problem, const Config& config, char* workspace, const Copy& copy,
                  const Convolve& convolve) {
    const SamplesAndGroups size = config.piece;
    for (int64_t sample = 0; sample < problem.geometry.batch; sample += size.samples) {
      for (int64_t group = 0; group < problem.geometry.groups; group += size.groups) {
        const PlanarPiece piece(problem, {sample, group}, size, workspace);
        for (const PlanarCopy& each : piece.copies) {
          if (each.to_planar) copy(each);
        }
        convolve(piece.planar, config.inner, workspace + piece.bytes);
        for (const PlanarCopy& each : piece.copies) {
          if (!each.to_planar) copy(each);
        }
      }
    }
  }
};

}  // namespace convkit
