// Transforms with a line in each lane.
#pragma once

#include "core/workspace.h"
#include "cpu/shared/isa.h"
#include "cpu/shared/threads.h"
#include "spectral/stack_pass.h"

namespace convkit::cpu {

// Each thread takes its own tiles through all steps, in chunks that stay in its cache.
struct FusedTiles {
  static constexpr Traits kTraits =
      Traits{"fused_tiles", "plain", Sums::kByTransform, Reading::kByPlanes}.with(
          Follows::kAllEchoes);

  struct Config : Tiling {
    bool is_staged;
    int threads;
    Extents chunk;

    Choices choices() const {
      return choices_of(*this) | choices_of(chunk) | Choices{{"threads", threads}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// The threads share each step, and if tiles are few, each tile.
struct StagedTiles : FusedTiles {
  static constexpr Traits kTraits =
      Traits{"staged_tiles", "plain", Sums::kByTransform, Reading::kByPlanes}.with(
          Follows::kAllEchoes);

  static void offer(Search& search);
};

// For volumes: the threads share the transforms of the slices, and then the sums along the depth.
struct StackedTiles {
  static constexpr Traits kTraits =
      Traits{"staged_tiles", "stacks", Sums::kByTransform, Reading::kByPlanes, Takes::kVolumes}
          .with(Follows::kAllEchoes);

  struct Config : Tiling {
    int threads;
    StackExtents chunk;

    Choices choices() const {
      return choices_of(*this) | chunk.choices() | Choices{{"threads", threads}};
    }
  };

  static bool supports(const Search& search);
  static void offer(Search& search);
  static Needs needs(const Problem& problem, const DeviceLimits& device, const Config& config);
  template <Isa>
  static void run(const Problem& problem, const Config& config, char* workspace, const Pool& pool);
};

// A tile's spectrum is `blocks` lines of tile.width complex vectors; the lanes of a vector are
// neighbouring rows. Offsets count bytes, and pitches count complex vectors.
struct TileLayout {
  struct Spectra {
    int64_t offset;
    int64_t tile_pitch;
    int64_t bin_pitch;
    // Of staged threads, to transform a chunk: two if they share each tile, as tiles are few.
    int steps;
  };

  int64_t blocks;
  int64_t bins;
  // With many channels the tiles' values for one bin lie together, as the product reads them.
  bool by_bins;
  Spectra left;
  Spectra right;
  Spectra result;
  int64_t carries;  // laid out like the results; negative if there are none
  int64_t chunk_bytes;
  // Where staged threads share each tile, each multiplies the rows that it is about to invert.
  bool multiplies_late;

  int64_t scratch_line;  // one column of vectors
  int64_t scratch_tile;
  int64_t scratch_bytes;  // for each thread

  // The workspace holds the twiddles of a wound tile, each thread's scratch, and the chunks: one
  // for each of fused_tiles' threads, or one that staged_tiles' threads share.
  int64_t scratch_offset;
  int64_t chunks_offset;
  int64_t bytes;

  TileLayout(const FusedTiles::Config& config, const Extents& whole, DType real, int vector_bytes) {
    const Extents& chunk = config.chunk;
    constexpr int64_t kFewestForBlocks = 4;
    const int lanes = vector_bytes / element_bytes(real);
    const int64_t value_bytes = int64_t{2} * vector_bytes;
    blocks = ceil_div(config.tile.height / 2, lanes);
    bins = blocks * config.tile.width;
    by_bins = chunk.rows > 1 && smaller(chunk.columns, chunk.terms) >= kFewestForBlocks;
    // Keeps power-of-two matrices out of one another's cache sets.
    const int64_t padding = ceil_div(kTransposePadding, 2 * lanes) | 1;
    Sections sections;
    const auto add = [&](int64_t tiles) {
      constexpr int64_t kTilesForBalance = 8;  // of each thread
      const bool is_balanced =
          tiles % config.threads == 0 || tiles >= kTilesForBalance * config.threads;
      return by_bins ? Spectra{sections.add(bins * (tiles + padding) * value_bytes), 1,
                               tiles + padding, 1}
                     : Spectra{sections.add(tiles * (bins + padding) * value_bytes), bins + padding,
                               1, is_balanced ? 1 : 2};
    };
    left = add(chunk.groups * chunk.rows * chunk.terms);
    right = add(chunk.groups * chunk.columns * chunk.terms);
    result = add(chunk.groups * chunk.rows * chunk.columns);
    carries =
        needs_carries(whole, chunk) ? add(chunk.groups * chunk.rows * chunk.columns).offset : -1;
    chunk_bytes = sections.total();
    multiplies_late = config.is_staged && result.steps == 2 && chunk.terms >= whole.terms;
    Sections scratch;
    scratch_line = scratch.add(blocks * lanes * value_bytes);
    scratch_tile = scratch.add(by_bins ? bins * value_bytes : 0);
    scratch_bytes = scratch.total();
    Sections workspace;
    workspace.add(config.is_wound() ? bins * value_bytes : 0);
    scratch_offset = workspace.add(config.threads * scratch_bytes);
    chunks_offset = workspace.add((config.is_staged ? 1 : config.threads) * chunk_bytes);
    bytes = workspace.total();
  }

  int64_t staged_steps(const ChunkCounts& counts) const {
    return counts.left_steps * left.steps + counts.right_steps * right.steps +
           (multiplies_late ? 0 : counts.multiply_steps) + counts.invert_steps * result.steps;
  }
};

}  // namespace convkit::cpu
