// The workspace of stacked tiles (spectral/stack_pass.h).
#pragma once

#include <utility>

#include "cpu/tiles/algorithm.h"

namespace convkit::cpu {

// Results that share their loads. With the operands, their sums fill sixteen registers.
constexpr int kDepthBlock = 5;
// Neighbouring bins are gathered together, as a slice's lie far from the next one's.
constexpr int kGatheredBins = 4;

// Offsets count bytes, and pitches complex vectors.
struct StackLayout {
  // Of one kind, in a thread's scratch. There is one for each gathered bin.
  struct Lines {
    int64_t first;
    int64_t pitch;
  };

  int64_t bins;
  int64_t tile_pitch;  // odd, so that a bin's values fall into all cache sets
  int64_t left;
  int64_t right;
  int64_t result;
  int64_t carries;  // negative if there are none
  // A thread's scratch holds one column of a tile, or these.
  Lines left_lines;
  Lines right_lines;
  Lines total_lines;
  Lines carry_lines;
  int64_t scratch_bytes;
  int64_t scratch;
  int64_t bytes;

  // The workspace starts with the twiddles of a wound tile.
  StackLayout(const StackedTiles::Config& config, const StackPass& pass, int vector_bytes) {
    const StackExtents& chunk = config.chunk;
    const int lanes = vector_bytes / element_bytes(arithmetic_type(pass.correlation.left.dtype));
    const int64_t value_bytes = int64_t{2} * vector_bytes;
    const int64_t blocks = ceil_div(config.tile.height / 2, lanes);
    bins = blocks * config.tile.width;
    tile_pitch = bins | 1;
    int64_t gathered = 0;
    const auto add_lines = [&](int64_t count, int64_t slices) {
      const int64_t pitch = (slices + int64_t{2} * kDepthBlock) | 1;
      return Lines{std::exchange(gathered, gathered + count * kGatheredBins * pitch), pitch};
    };
    const auto add_operand = [&](bool of_filters) {
      return of_filters ? add_lines(pass.sources * chunk.targets, pass.depth.taps)
                        : add_lines(1, chunk.slices);
    };
    left_lines = add_lines(pass.sources, pass.held_sources(chunk));
    right_lines = add_operand(!pass.is_weight);
    total_lines = add_operand(pass.is_weight);
    carry_lines = add_operand(pass.is_weight);
    scratch_bytes = round_up(larger(blocks * lanes, gathered) * value_bytes, kWorkspaceAlignment);
    Sections sections;
    const auto add = [&](int64_t tiles) { return sections.add(tiles * tile_pitch * value_bytes); };
    add(config.is_wound() ? 1 : 0);
    scratch = sections.add(config.threads * scratch_bytes);
    left = add(pass.lefts(chunk));
    right = add(pass.rights(chunk));
    // A stack's lines are gathered before its results are written, so as many can take their place.
    const bool in_place = !pass.is_weight && chunk.targets == pass.sources &&
                          chunk.slices == pass.whole.slices &&
                          chunk.slices == pass.held_sources(chunk);
    result = in_place ? left : add(pass.results(chunk));
    carries = pass.needs_carries(chunk) ? add(pass.results(chunk)) : -1;
    bytes = sections.total();
  }
};

}  // namespace convkit::cpu
