// Narrows the many tiles that run-time transforms allow to a few worth costing.
#pragma once

#include <algorithm>
#include <vector>

#include "common/line_fft.h"
#include "common/search.h"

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
  constexpr size_t kKept = 7;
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

// Calls visit(column, row, wound, is_smallest). A filter of one row also gets wound tiles, in which
// each row of the image is a line of its own.
template <class Visit>
void for_each_line_pair(const Search& search, const std::vector<LineLength>& columns,
                        const std::vector<LineLength>& rows, double fixed_passes,
                        const Visit& visit) {
  const bool may_wind = search.y.filter == 1;
  if (const Tile forced = search.options.tile; forced.height > 0) {
    for (const LineLength& column : columns) {
      for (const LineLength& row : rows) {
        if (Tile{2 * column.length, row.length} == forced) visit(column, row, may_wind, true);
      }
    }
    return;
  }
  const std::vector<LineLength> across = promising_lengths(rows, search.x, 1, fixed_passes);
  const std::vector<LineLength> down = promising_lengths(columns, search.y, 2, fixed_passes);
  for (const LineLength& column : down) {
    for (const LineLength& row : across)
      visit(column, row, false, &column == down.data() && &row == across.data());
  }
  if (!may_wind) return;
  constexpr int kShortestWoundColumn = 16;
  bool is_first = true;
  for (const LineLength& column : columns) {
    const bool is_power_of_two = (column.length & (column.length - 1)) == 0;
    if (column.length < kShortestWoundColumn || !is_power_of_two) continue;
    for (const LineLength& row :
         promising_lengths(rows, search.x, 2 * column.length, fixed_passes)) {
      visit(column, row, true, is_first);
      is_first = false;
    }
    if (2 * column.length * rows.front().length >= search.x.whole) break;
  }
}

}  // namespace convkit
