// Finds the results of a piece that read some kind of sample, with a bit for each position that a
// tap reaches. The bits of such samples are set, and then spread back over the filter's length in
// steps that double. So a piece costs about what reading its samples does.
//
// With 4 results and 3 taps, the sample at position 3 is read by results 1 to 3:
//
//   samples        0 0 0 1 0 0
//   spread by 1    0 0 1 1 0 0
//   and by 1 more  0 1 1 1 0 0
#pragma once

#include "mending/mending.h"

namespace convkit {

// One axis of a map. Its lines are rows of one position each, or words of `unit` positions. Lines
// that all of the piece's windows hold are merged, so a map is about twice its piece at most.
struct MapAxis {
  Span results;
  Meeting samples;  // `right` counts positions of the map before merging
  int lead;         // positions before the first window, so that the first sample starts a line
  int core;         // the line that takes in the next `merged`
  int merged;
  int taps;  // without those
  int lines;

  CONVKIT_INLINE MapAxis(const Correlation& correlation, Comb TileSet::* along,
                         const MendingAxis& axis, const Span& piece, int unit)
      : results(piece) {
    const Comb& filter = correlation.right.*along;
    const int edge = (piece.count - 1) * axis.advance;
    samples = samples_under(correlation.left.*along, filter,
                            (correlation.result.*along).position(piece.first), edge + filter.count);
    lead = (unit - samples.right % unit) % unit;
    samples.right += lead;
    core = ceil_div(lead + edge, unit);
    merged = larger((lead + filter.count) / unit - 1 - core, 0);
    taps = filter.count - merged * unit;
    lines = ceil_div(lead + edge + taps, unit);
  }

  static int64_t most_lines(const MendingAxis& axis, int taps, int unit) {
    const int64_t edge = int64_t{axis.piece - 1} * axis.advance + unit - 1;
    return smaller(ceil_div(edge + taps, unit), 2 * ceil_div(edge, unit) + 2);
  }

  CONVKIT_INLINE int line_of(int unmerged) const {
    return unmerged - clamped(unmerged - core, 0, merged);
  }
};

// Spreads the bits of `map`, with `spare` as a second one, and returns which holds the outcome.
// Each of a team's `threads` calls it, and wait() is their barrier.
template <class Word, class Wait>
CONVKIT_INLINE const Word* spread_bits(const MapAxis& y, const MapAxis& x, Word* map, Word* spare,
                                       int thread, int threads, const Wait& wait, int maps = 1) {
  constexpr int kBits = 8 * sizeof(Word);
  const int words = maps * y.lines * x.lines;
  // The rows of all maps form one string of bits. What runs into a row from the next lands past its
  // windows.
  int down = 1;
  int across = 1;
  while (down < y.taps || across < x.taps) {
    const bool goes_down = down < y.taps;
    const int step = goes_down ? smaller(down, y.taps - down) : smaller(across, x.taps - across);
    down += goes_down ? step : 0;
    across += goes_down ? 0 : step;
    const int far = goes_down ? step * x.lines : step / kBits;
    const int shift = goes_down ? 0 : step % kBits;
    for (int i = thread; i < words; i += threads) {
      const Word low = i + far < words ? map[i + far] : 0;
      const Word high = i + far + 1 < words ? map[i + far + 1] : 0;
      spare[i] = map[i] | low >> shift | high << 1 << (kBits - 1 - shift);
    }
    wait();
    Word* const done = spare;
    spare = map;
    map = done;
  }
  return map;
}

}  // namespace convkit
