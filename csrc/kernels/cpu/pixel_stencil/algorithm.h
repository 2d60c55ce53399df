// Depthwise layers and upsampling in channels_last, summed where they lie: each lane holds one
// group, and only the filters are copied.
#pragma once

#include "core/workspace.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

struct PixelStencil {
  static constexpr Traits kTraits{"direct", "pixels", Sums::kDirect};

  // A thread takes a patch of the target through all slices, which then share their source in its
  // cache.
  struct Config {
    int64_t rows;
    int64_t columns;  // of cells, each one stride of the target wide
    int64_t threads;

    Choices choices() const { return {{"rows", rows}, {"columns", columns}, {"threads", threads}}; }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

struct VolumePixelStencil : PixelStencil {
  static constexpr Traits kTraits{"direct", "volume_pixels", Sums::kDirect, Reading::kAnyLayout,
                                  Takes::kVolumes};

  static void offer(Search& search);
};

// So many results of a row, or one fewer, stay in registers with their taps. Wider filters use each
// sample often enough to pay for the stencil's copies.
constexpr int kPixelResults = 8;
constexpr int kPixelTaps = 5;

struct PixelLayout {
  int64_t vectors;  // of a pixel; the last may overlap the one before
  int results;      // at a time
  int64_t cells;    // of a row
  int64_t phases;
  int64_t down;
  int64_t across;
  int64_t tasks;         // one slice of a patch each
  int64_t thread_bytes;  // for each vector, its bias and its taps

  PixelLayout(const Problem& problem, const PixelStencil::Config& config, int vector_bytes) {
    const Geometry& geometry = problem.geometry;
    vectors =
        ceil_div(geometry.groups, vector_bytes / element_bytes(arithmetic_type(problem.dtype)));
    const auto blocks = [&](int size) { return ceil_div(config.columns, size); };
    results = kPixelResults - (blocks(kPixelResults - 1) == blocks(kPixelResults) ? 1 : 0);
    down = ceil_div(problem.target_size(geometry.y), config.rows);
    cells = ceil_div(problem.target_size(geometry.x), geometry.x.stride);
    phases = smaller(problem.target_size(geometry.x), geometry.x.stride);
    across = ceil_div(cells, config.columns);
    tasks = geometry.batch * down * across * problem.target_size(geometry.z);
    thread_bytes = round_up(vectors * (geometry.taps() + 1) * vector_bytes, kWorkspaceAlignment);
  }
};

}  // namespace convkit::cpu
