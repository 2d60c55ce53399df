// Narrows the many tiles that run-time transforms allow to a few worth costing.
#pragma once

#include <algorithm>
#include <vector>

#include "plan/search.h"
#include "spectral/line_fft.h"

namespace convkit {

struct LineLength {
  int length;  // of complex values
  int passes;
};

// The multiples of `unit`, rising, for which passes_of(length) is not negative.
template <class Passes>
std::vector<LineLength> lengths_of(int unit, int longest, const Passes& passes_of) {
  std::vector<LineLength> lengths;
  for (int length = unit; length <= longest; length += unit) {
    if (const int passes = passes_of(length); passes >= 0) lengths.push_back({length, passes});
  }
  return lengths;
}

// The shortest line that holds the filter, then the cheapest along this axis alone. A line covers
// `samples_per_value` times its length, and costs `fixed_passes` on top of its own.
inline std::vector<LineLength> promising_lengths(const std::vector<LineLength>& lengths,
                                                 const Coverage& cover, int samples_per_value,
                                                 double fixed_passes) {
  constexpr size_t kKept = 9;
  std::vector<std::pair<double, LineLength>> ranked;
  // Of lines that need equally many tiles, a longer one is of use only if it takes fewer passes.
  int last_tiles = 0;
  int last_passes = 0;
  for (const LineLength& line : lengths) {
    const int tiles = cover.tiles(line.length * samples_per_value);
    if (tiles == 0 || (tiles == last_tiles && line.passes >= last_passes)) continue;
    // Long lines fall out of the nearest caches, which a gentle power stands for.
    constexpr double kLengthPower = 1.1;
    ranked.emplace_back(
        ranked.empty() ? 0
                       : tiles * std::pow(line.length, kLengthPower) * (fixed_passes + line.passes),
        line);
    last_tiles = tiles;
    last_passes = line.passes;
  }
  std::sort(ranked.begin(), ranked.end(),
            [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<LineLength> kept(smaller(ranked.size(), kKept));
  for (size_t i = 0; i < kept.size(); ++i) kept[i] = ranked[i].second;
  return kept;
}

// The piece of an image that a wound tile holds, if it is `breadth` across.
inline Tile wound_piece(Tile tile, int breadth, bool along_x) {
  const auto length = static_cast<int>(tile.area() / breadth);
  return along_x ? Tile{breadth, length} : Tile{length, breadth};
}

// The narrowest piece that holds the filter across the winding.
inline int least_breadth(const Coverage& across) {
  int breadth = 1;
  while (breadth < across.filter) breadth *= 2;
  return breadth;
}

template <class Visit>
void for_each_wound_tile(const Search& search, const std::vector<LineLength>& columns,
                         const std::vector<LineLength>& rows, double fixed_passes, bool along_x,
                         const Visit& visit) {
  constexpr int kShortestColumn = 32;  // a shorter one has too few loads in flight
  // Wider pieces than this many times the narrowest save little more overlap.
  constexpr int kMostWidening = 4;
  const Coverage& along = along_x ? search.x : search.y;
  const Coverage& across = along_x ? search.y : search.x;
  const int least = least_breadth(across);
  const int most = across.filter == 1 ? 1 : smaller(kMostWidening * least, rows.back().length);
  for (int breadth = least; breadth <= most && breadth < 2 * across.whole; breadth *= 2) {
    // Lengths in steps of the breadth.
    std::vector<LineLength> shortened;
    for (const LineLength& row : rows) {
      if (row.length % breadth == 0) shortened.push_back({row.length / breadth, row.passes});
    }
    for (const LineLength& column : columns) {
      const bool is_power_of_two = (column.length & (column.length - 1)) == 0;
      if (column.length < larger(kShortestColumn, breadth) || !is_power_of_two) continue;
      for (LineLength row : promising_lengths(shortened, along, 2 * column.length, fixed_passes)) {
        row.length *= breadth;
        visit(column, row, wound_piece({2 * column.length, row.length}, breadth, along_x));
      }
      if (shortened.empty() || 2 * column.length * shortened.front().length >= along.whole) break;
    }
  }
}

// Calls visit(wound piece) for a forced tile. Unless the winding is forced too, it is wound only
// for a filter of one row or one that it cannot hold.
template <class Visit>
void for_each_forced_winding(const Search& search, Tile tile, const Visit& visit) {
  const auto can_wind = [&](int breadth) {
    return tile.width % breadth == 0 && breadth < tile.height;
  };
  if (search.forced("wound_height")) {
    visit(Tile{});
    for (int breadth = 1; can_wind(breadth); breadth *= 2) {
      for (const bool along_x : {false, true}) {
        const Tile piece = wound_piece(tile, breadth, along_x);
        if (search.allows("wound_height", piece.height)) visit(piece);
      }
    }
    return;
  }
  const bool along_x = search.y.filter == 1 || search.x.filter > tile.width;
  const int breadth = least_breadth(along_x ? search.y : search.x);
  const bool winds = (along_x || search.y.filter > tile.height) && can_wind(breadth);
  visit(winds ? wound_piece(tile, breadth, along_x) : Tile{});
}

// Calls visit(column, row, wound piece). Tiles are wound for a filter of one row, and
// for one that would leave the longest line more overlap than results.
template <class Visit>
void for_each_line_pair(const Search& search, const std::vector<LineLength>& columns,
                        const std::vector<LineLength>& rows, double fixed_passes,
                        const Visit& visit) {
  if (const Tile forced = search.forced_tile(); forced.height > 0) {
    for (const LineLength& column : columns) {
      if (2 * column.length != forced.height) continue;
      for (const LineLength& row : rows) {
        if (row.length != forced.width) continue;
        for_each_forced_winding(search, forced, [&](Tile piece) { visit(column, row, piece); });
      }
    }
    return;
  }
  const std::vector<LineLength> across = promising_lengths(rows, search.x, 1, fixed_passes);
  const std::vector<LineLength> down = promising_lengths(columns, search.y, 2, fixed_passes);
  for (const LineLength& column : down) {
    for (const LineLength& row : across) visit(column, row, Tile{});
  }
  const bool is_wide = across.empty() || 2 * search.x.filter > rows.back().length;
  const bool is_tall = down.empty() || search.y.filter > columns.back().length;
  if (search.y.filter == 1 || is_wide)
    for_each_wound_tile(search, columns, rows, fixed_passes, true, visit);
  if (search.y.filter > 1 && is_tall)
    for_each_wound_tile(search, columns, rows, fixed_passes, false, visit);
}

}  // namespace convkit
