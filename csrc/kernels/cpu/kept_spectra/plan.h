// Lines, pictures and stacks under one kernel, whose spectrum is kept from call to call. They go
// through transforms tile by tile, and the loads fill in the boundary. A complex tile is
// transformed as it is; a real one packs the lower half of each column into the imaginary parts.
#pragma once

#include <optional>

#include "core/workspace.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"
#include "spectral/kept_shape.h"

namespace convkit::cpu {

// The bins that go through their transforms along the depth together, as they share a page.
constexpr int kNeighbourBins = 8;

// How tiles of so many positions cover an axis. Tile i gives the results from i * advance on.
struct KeptCut {
  int positions;
  int advance;

  KeptCut(const KeptAxis& axis, Boundary boundary, int length, bool is_cyclic)
      : positions(length),
        advance(length >= axis.whole(boundary) ||
                        (is_cyclic && length == axis.samples && axis.may_wrap(boundary))
                    ? axis.results
                    : length - axis.taps + 1) {}
};

struct KeptPlan {
  KeptShape shape;
  // A tile's sides, in complex values.
  int depth;
  int height;
  int width;
  int threads;
  bool is_staged;  // the threads share each tile; else each has its own
  // Estimates: of one application, and of the kernel's transform.
  double seconds;
  double kernel_seconds;

  // Nothing if no tile holds the kernel within the limit. A spectrum that serves one call counts
  // towards that.
  static std::optional<KeptPlan> of(const KeptShape& shape, const DeviceLimits& device,
                                    int64_t workspace_limit, bool serves_one_call);

  // Whether a tile holds a piece of a single row, wound into its own rows.
  static bool winds(const KeptShape& shape) {
    return !shape.is_volume() && shape.axes[1].samples == 1 && shape.axes[1].extent() == 1;
  }
  int rows() const { return shape.is_complex ? height : 2 * height; }

  KeptCut cut(int axis) const {
    const bool is_wound = winds(shape);
    const int lengths[] = {depth, is_wound ? 1 : rows(), is_wound ? rows() * width : width};
    return {shape.axes.at(axis), shape.boundary, lengths[axis],
            shape.is_complex || axis != (is_wound ? 2 : 1)};
  }
  int64_t tiles(int axis) const { return ceil_div(shape.axes.at(axis).results, cut(axis).advance); }
  int64_t image_tiles() const { return tiles(0) * tiles(1) * tiles(2); }
};

// Bins and pitches count complex vectors, and the rest bytes.
struct KeptLayout {
  int64_t bins;  // of a slice
  int64_t slice_pitch;
  // What is kept: the kernel's spectrum, with each bin's depth together; then a line's twiddles.
  int64_t winding;
  int64_t kept_bytes;
  // The workspace: each thread's lines, then a tile's spectrum for each thread, or one for all.
  int64_t line_bytes;
  int64_t spectrum_bytes;
  int64_t first_spectrum;
  int64_t workspace_bytes;

  KeptLayout(const KeptPlan& plan, int vector_bytes) {
    const int lanes = vector_bytes / element_bytes(plan.shape.real);
    const int64_t value_bytes = int64_t{2} * vector_bytes;
    bins = int64_t{ceil_div(plan.height, lanes)} * plan.width;
    slice_pitch = bins | 1;  // so that slices fall into all cache sets
    Sections kept;
    kept.add(plan.depth * bins * value_bytes);
    winding = kept.add(KeptPlan::winds(plan.shape) ? bins * value_bytes : 0);
    kept_bytes = kept.total();
    line_bytes = larger(round_up(plan.height, lanes), kNeighbourBins * plan.depth) * value_bytes;
    spectrum_bytes = plan.depth * slice_pitch * value_bytes;
    first_spectrum = plan.threads * line_bytes;
    workspace_bytes = first_spectrum + (plan.is_staged ? 1 : plan.threads) * spectrum_bytes;
  }
};

// An estimate of all the way through `shape.as_layer()`, with so many further passes over the
// images.
double seconds_by_layer(const KeptShape& shape, double plan_seconds, int passes,
                        const DeviceLimits& device);

// All tensors are contiguous. `kept` and `workspace` start on a cache line.
struct KeptJob {
  const void* taps;
  bool flips;
  bool conjugates;
  char* kept;
  bool transforms_kernel;  // into `kept`; else that is only read
  const void* source;
  void* target;
  char* workspace;
};

template <Isa>
void run_kept(const KeptPlan& plan, const KeptJob& job, const Pool& pool);

}  // namespace convkit::cpu
