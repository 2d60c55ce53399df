// For transforms of tiles that are one row high: how the tiles of each filter are dealt out in
// shares. A weight gradient that has several shares is summed in parts.
#pragma once

#include "gpu/shared/costs.h"
#include "gpu/shared/partial_sums.h"

namespace convkit::gpu {

constexpr int kMostLineTiles = 256;  // of a share

struct LineConfig {
  int width;  // of a tile
  int share;

  Tile tile() const { return {1, width}; }
  Choices choices() const { return choices_of(tile()) | Choices{{"share", share}}; }
};

// The tiles that share a filter.
inline int64_t tiles_of_filter(const Problem& problem, const Extents& extents) {
  return problem.result == Role::kWeight ? extents.terms : extents.rows;
}

struct LineDeal {
  Correlation correlation;
  int64_t tiles;
  int share;
  int64_t splits;
  bool has_parts;
  PartialSums partial;

  LineDeal(const Problem& problem, const LineConfig& config, char* workspace = nullptr)
      : correlation(correlation_of(problem, config.tile())),
        tiles(tiles_of_filter(problem, correlation.extents)),
        share(config.share),
        splits(ceil_div(tiles, share)),
        has_parts(problem.result == Role::kWeight && splits > 1),
        partial(PartialSums::of_useful_taps(workspace, problem.geometry, splits)) {
    if (has_parts) partial.receive(correlation.result, problem.geometry);
  }

  Needs needs(const Problem& problem) const {
    if (has_parts) return {2, partial.bytes(problem.dtype)};
    return {has_dropped_taps(problem) ? 2 : 1};
  }

  // Calls launch_kernel() among the launches that a weight gradient needs.
  template <class Launch>
  void run(const Problem& problem, const Queue& queue, const Launch& launch_kernel) const {
    if (!has_parts) zero_dropped_taps(problem, queue);
    launch_kernel();
    if (has_parts) add_partial_sums(problem, partial, queue);
  }
};

inline bool suits_line_tiles(const Search& search) {
  // The step between a thread's samples is counted in 32 bits.
  constexpr int64_t kMostStride = 1 << 22;
  const Problem& problem = search.problem;
  return search.has_coverage && search.y.filter == 1 && problem.geometry.y.stride == 1 &&
         search.offsets_fit_32_bits() && problem.dtype != DType::kFloat64 &&
         (problem.result == Role::kWeight || problem.sources() == 1 || problem.is_complex != 0) &&
         larger(larger(problem.input.column, problem.output.column), problem.weight.column) <
             kMostStride;
}

// Those of a filter; zero if this width will not do.
inline int64_t line_tiles(const Search& search, int width) {
  const auto extents = search.extents({1, width});
  if (!extents || !search.allows("tile_width", width)) return 0;
  const int64_t tiles = tiles_of_filter(search.problem, *extents);
  return product(search.problem.geometry.filters(), tiles) < kMaxExtent ? tiles : 0;
}

// Of all that a weight gradient does beside its transforms.
inline double line_closing_seconds(const Search& search, int64_t splits) {
  const Problem& problem = search.problem;
  if (problem.result != Role::kWeight || splits == 1) return dropped_tap_seconds(search);
  const PartialSums partial = PartialSums::of_useful_taps(nullptr, problem.geometry, splits);
  return dropped_tap_seconds(search) +
         partial_sum_seconds(search, 2 * partial.bytes(problem.dtype));
}

}  // namespace convkit::gpu
