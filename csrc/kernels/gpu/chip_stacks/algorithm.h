// Volumes (spectral/stack_pass.h) in three steps: transforms of the slices' tiles on the chip, the
// sums along the depth, and inverse transforms.
#pragma once

#include "gpu/chip/fused_layout.h"
#include "gpu/shared/depth_sums.h"

namespace convkit::gpu {

struct ChipStacks {
  static constexpr Traits kTraits =
      Traits{"staged_tiles", "stacks", Sums::kByTransform, Reading::kByPlanes, Takes::kVolumes}
          .with(Follows::kAllEchoes);

  struct Config {
    int side;
    int slots;  // the tiles of a workgroup
    StackExtents chunk;

    Tile tile() const { return {side, side}; }
    Choices choices() const {
      return choices_of(tile()) | chunk.choices() | Choices{{"slots", slots}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

// Byte offsets.
struct ChipStackLayout {
  Sections sections;
  StackSpectra spectra;
  int64_t flag;
  int64_t bytes;

  ChipStackLayout(Tile tile, const StackPass& pass, const StackExtents& chunk)
      : spectra(sections, pass, chunk, tile.area() * element_bytes(DType::kFloat32)),
        flag(sections.add(sizeof(int))),
        bytes(sections.total()) {}
};

}  // namespace convkit::gpu
