// Transforms write spectra in matrix order; a matrix product for each frequency mixes the channels;
// inverse transforms follow.
#pragma once

#include "gpu/device/queue.h"
#include "gpu/shared/gemm_shape.h"
#include "plan/algorithm.h"

namespace convkit::gpu {

struct StagedTiles {
  static constexpr Traits kTraits =
      Traits{"staged_tiles", "plain", Sums::kByTransform, Reading::kByPlanes}.with(
          Follows::kAllEchoes);

  struct Config {
    Tile tile;
    DType spectrum_type;
    Extents chunk;
    int slots;  // the tiles of a workgroup
    GemmShape gemm;

    Choices choices() const {
      return choices_of(tile) | choices_of(chunk) | gemm.choices() |
             Choices{{"slots", slots}, {"spectrum_bytes", element_bytes(spectrum_type)}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
