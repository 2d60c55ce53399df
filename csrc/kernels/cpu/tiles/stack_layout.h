// The workspace of stacked tiles (spectral/stacks.h).
#pragma once

#include "cpu/tiles/algorithm.h"

namespace convkit::cpu {

// Results that share their loads. With the operands, their sums fill sixteen registers.
constexpr int kDepthBlock = 5;
// Neighbouring bins are gathered together, as a slice's lie far from the next one's.
constexpr int kGatheredBins = 4;

// Offsets count bytes, and pitches complex vectors.
struct StackLayout {
  int64_t bins;
  int64_t tile_pitch;  // odd, so that a bin's values fall into all cache sets
  int64_t left;
  int64_t right;
  int64_t result;
  int64_t carries;  // negative if there are none
  // A thread's scratch holds one column of a tile, or the four lines of each gathered bin.
  int64_t line_pitch;
  int64_t scratch_bytes;
  int64_t scratch;
  int64_t bytes;

  // The workspace starts with the twiddles of a wound tile.
  StackLayout(const StackedTiles::Config& config, const Stacks& stacks, int vector_bytes) {
    const StackExtents& chunk = config.chunk;
    const int lanes = vector_bytes / element_bytes(arithmetic_type(stacks.correlation.left.dtype));
    const int64_t value_bytes = int64_t{2} * vector_bytes;
    const int64_t blocks = ceil_div(config.tile.height / 2, lanes);
    bins = blocks * config.tile.width;
    tile_pitch = bins | 1;
    line_pitch = chunk.slices + stacks.depth.taps + int64_t{2} * kDepthBlock;
    scratch_bytes = round_up(larger(blocks * lanes, line_pitch * 4 * kGatheredBins) * value_bytes,
                             kWorkspaceAlignment);
    Sections sections;
    const auto add = [&](int64_t tiles) { return sections.add(tiles * tile_pitch * value_bytes); };
    add(config.is_wound() ? 1 : 0);
    scratch = sections.add(config.threads * scratch_bytes);
    left = add(stacks.lefts(chunk));
    right = add(stacks.rights(chunk));
    // A line is gathered whole before its results are written, so as many can take its place.
    const bool in_place = !stacks.is_weight && chunk.slices == stacks.whole.slices &&
                          chunk.slices == stacks.held_sources(chunk);
    result = in_place ? left : add(stacks.results(chunk));
    carries = stacks.needs_carries(chunk) ? add(stacks.results(chunk)) : -1;
    bytes = sections.total();
  }
};

}  // namespace convkit::cpu
