// Large 16-bit filters, by transforms that are products on the matrix cores.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

// A wavefront keeps a tile of up to 64 x 64 samples in registers from the load to the store.
struct MatrixTiles {
  static constexpr Traits kTraits{"matrix_tiles", "plain", Sums::kByTransform, Reading::kByPlanes};

  struct Config {
    int shape;       // an index of kMatrixShapes
    int period;      // that shape's
    int share;       // the tiles of one workgroup
    int wavefronts;  // of a workgroup

    Choices choices() const {
      return choices_of(Tile{period, period}) |
             Choices{{"shape", shape}, {"share", share}, {"wavefronts", wavefronts}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

// A workgroup shares a tile of up to 128 x 128 samples (wide_layout.h).
struct WideMatrixTiles {
  static constexpr Traits kTraits{"matrix_tiles", "wide", Sums::kByTransform, Reading::kByPlanes};

  struct Config {
    int shape;    // an index of kWideShapes
    int period;   // that shape's
    int share;    // the tiles of one workgroup
    int buffers;  // with two, a tile is fetched while the one before is worked on

    Choices choices() const {
      return choices_of(Tile{period, period}) |
             Choices{{"shape", shape}, {"share", share}, {"buffers", buffers}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
