// A layer as one matrix product over cells (layout.h), at any rank. It suits small weights, and a
// stride that is a large part of the kernel: each value is fetched once, and each tap is a shift
// in shared memory.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

// Along the columns, rows and slices, and then of samples.
struct CellBox {
  static constexpr int kAxes = 3;

  int sides[kAxes];
  int samples;

  CONVKIT_INLINE int cells() const { return sides[0] * sides[1] * sides[2] * samples; }
};

struct CellGemm {
  static constexpr Traits kTraits{"implicit_gemm", "cells", Sums::kDirect};

  struct Config {
    CellBox box;  // of results; for a weight gradient, of the output's
    int wavefronts;
    // A wavefront's sums, in blocks. Their rows are cells; in a weight gradient, taps and features.
    int height;
    int width;
    int teams;  // of wavefronts that stand side by side, in a weight gradient
    int chunk;  // the packets of a source cell that are staged at once
    int turns;  // a workgroup's panels; in a weight gradient, its boxes
    int parts;  // of the chunks. Each has its own workgroups, and a last launch adds their sums

    Choices choices() const {
      return {{"box_columns", box.sides[0]},
              {"box_rows", box.sides[1]},
              {"box_slices", box.sides[2]},
              {"box_samples", box.samples},
              {"wavefronts", wavefronts},
              {"block_rows", height},
              {"block_columns", width},
              {"teams", teams},
              {"packets", chunk},
              {"turns", turns},
              {"parts", parts},
              {"matrix_cores", 1}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

struct VolumeCellGemm : CellGemm {
  static constexpr Traits kTraits{"implicit_gemm", "volume_cells", Sums::kDirect,
                                  Reading::kAnyLayout, Takes::kVolumes};

  static void offer(Search& search);
};

}  // namespace convkit::gpu
