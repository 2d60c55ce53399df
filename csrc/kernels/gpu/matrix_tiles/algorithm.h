// Large 16-bit filters on tiles of up to 64 x 64, by transforms that are products on the matrix
// cores. A wavefront keeps its tile in registers from the load to the store.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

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

}  // namespace convkit::gpu
