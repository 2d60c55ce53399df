// Transforms with a group in each lane, so that any tile fills the vectors.
#pragma once

#include "core/running_sum.h"
#include "cpu/shared/group_work.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"

namespace convkit::cpu {

struct ChannelTiles {
  static constexpr Traits kTraits =
      Traits{"fused_tiles", "channel_lanes", Sums::kByTransform}.with(Follows::kAllEchoes);

  struct Config : GroupLaneConfig {
    Choices choices() const { return choices_of(tile) | choices_of(threads); }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// A spectrum of as many groups as a vector has lanes: height / 2 rows of complex vectors.
struct ChannelTileLayout {
  int64_t row_pitch;  // odd, so that a column falls into all cache sets
  int64_t values;
  int64_t thread_bytes;

  static int loud_words(Tile tile) { return ceil_div(tile.height, kWordBits) * tile.width; }

  // An output needs the filter's spectrum, a tile's and its loud rows. A weight gradient needs two
  // tiles' and their sum.
  ChannelTileLayout(Tile tile, Role result, int64_t terms, int vector_bytes)
      : row_pitch(tile.width | 1), values(tile.height / 2 * row_pitch) {
    const int spectra = result != Role::kWeight ? 2 : needs_folds(terms) ? 4 : 3;
    thread_bytes =
        round_up((spectra * values * 2 + loud_words(tile)) * vector_bytes, kWorkspaceAlignment);
  }
};

}  // namespace convkit::cpu
