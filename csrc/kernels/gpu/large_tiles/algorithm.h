// Tiles too large for the chip go through the workspace: columns, then rows.
#pragma once

#include "gpu/device/queue.h"
#include "plan/algorithm.h"
#include "spectral/stack_pass.h"

namespace convkit::gpu {

struct LargeTiles {
  static constexpr Traits kTraits{"large_tiles",      "plain",        Sums::kByTransform,
                                  Reading::kByPlanes, Takes::kImages, Weights::kAlsoWide,
                                  Follows::kAllEchoes};

  struct Config : Tiling {
    bool pairs_rows;
    int columns;  // of one workgroup; 0 until a LargeShape has chosen them
    Extents chunk;

    Choices choices() const { return choices_of(*this) | choices_of(chunk); }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

// For spectra that are used once: the product's kernel transforms the rows of both operands.
struct LargeRowPairs : LargeTiles {
  static constexpr Traits kTraits{"large_tiles",      "row_pairs",    Sums::kByTransform,
                                  Reading::kByPlanes, Takes::kImages, Weights::kAlsoWide,
                                  Follows::kAllEchoes};

  static void offer(Search& search);
};

// For volumes: the same passes over each slice, and between them sums along the depth.
struct LargeStacks {
  static constexpr Traits kTraits =
      Traits{"large_tiles", "stacks", Sums::kByTransform, Reading::kByPlanes, Takes::kVolumes}.with(
          Follows::kAllEchoes);

  struct Config : Tiling {
    int columns;  // as above
    StackExtents chunk;

    Choices choices() const { return choices_of(*this) | chunk.choices(); }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  static void run(const Problem& problem, const Config& config, char* workspace,
                  const Queue& queue);
};

}  // namespace convkit::gpu
