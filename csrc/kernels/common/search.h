// The planner's search: each engine offers its candidates, and the cheapest wins.
#pragma once

#include <cmath>
#include <limits>

#include "common/plan.h"

namespace convkit {

// The time of two activities that mostly overlap.
inline double overlapped(double a, double b) { return std::sqrt(a * a + b * b); }

class Search {
 public:
  const Problem& problem;
  const DeviceLimits& device;
  const PlanOptions& options;
  // False if the problem has no useful taps or is out of the spectral engines' range; the coverages
  // are then unset.
  bool has_coverage;
  Coverage y{};
  Coverage x{};

  Search(const Problem& searched, const DeviceLimits& limits, const PlanOptions& chosen);

  bool wants(Algorithm algorithm) const {
    if (options.algorithm) return *options.algorithm == algorithm;
    return !is_spectral(algorithm) || taps() > kMostTapsAlwaysDirect;
  }
  bool wants(Variant variant) const { return options.variant.value_or(variant) == variant; }
  bool wants(Tile tile) const { return options.tile.height == 0 || options.tile == tile; }
  bool wants_slots(int slots) const { return options.slots == 0 || options.slots == slots; }

  // A plan that needs more than the workspace limit counts only if `is_least`: its engine cannot
  // do with less. Even then it must be several times faster than those that fit.
  void offer(const Plan& plan, bool is_least = false);

  // Of the best plan so far, with its penalties.
  double best_seconds() const { return best_score_; }
  const std::optional<Plan>& best() const { return best_; }

  // Of the three tensors.
  double tensor_bytes() const;

  // Whether every coordinate and stride is small enough for kernels that use 32 bits for them.
  bool fits_32_bits() const;

  // Whether even whole offsets into the three tensors fit 32 bits.
  bool offsets_fit_32_bits() const;

  // The extents under `tile`, or nothing if the tile is too small or makes too many.
  std::optional<Extents> extents(Tile tile) const;

 private:
  // A direct sum of small integers is exact, and that of a causal filter reads no later sample.
  // Short filters keep this unless a transform is much faster, and the shortest always.
  static constexpr int64_t kMostTapsAlwaysDirect = 16;
  static constexpr int64_t kMostTapsMostlyDirect = 49;
  static constexpr double kLeastGainOverDirect = 1.5;

  int64_t taps() const { return problem.geometry.y.kernel * problem.geometry.x.kernel; }

  std::optional<Plan> best_;
  double best_score_ = std::numeric_limits<double>::infinity();
};

// Halves a chunk until bytes(chunk) is within `limit` or the chunk is one tile of each operand.
// Groups share no work, so they go first; then whichever extent frees most.
template <class Bytes>
Extents fit_chunk(const Extents& whole, int64_t limit, const Bytes& bytes) {
  // Keeps the byte counts far from overflow.
  constexpr int64_t kMostPerExtent = int64_t{1} << 16;
  constexpr double kMostTiles = 1 << 30;
  Extents chunk{even_piece(whole.groups, kMostPerExtent), even_piece(whole.rows, kMostPerExtent),
                even_piece(whole.columns, kMostPerExtent), even_piece(whole.terms, kMostPerExtent)};
  const auto tiles = [](const Extents& size) {
    return product(size.groups, (size.rows + size.columns) * size.terms + size.rows * size.columns);
  };
  while (tiles(chunk) > kMostTiles || bytes(chunk) > limit) {
    Extents smallest = chunk;
    for (const auto extent :
         {&Extents::groups, &Extents::rows, &Extents::terms, &Extents::columns}) {
      Extents halved = chunk;
      halved.*extent = ceil_div(chunk.*extent, 2);
      if (tiles(halved) < tiles(smallest)) smallest = halved;
      if (chunk.groups > 1) break;
    }
    if (tiles(smallest) == tiles(chunk)) break;
    chunk = smallest;
  }
  return chunk;
}

inline bool is_single(const Extents& chunk) {
  return chunk.groups == 1 && chunk.rows == 1 && chunk.columns == 1 && chunk.terms == 1;
}

void offer_gpu_direct(Search& search);
void offer_gpu_implicit_gemm(Search& search);
void offer_gpu_toeplitz(Search& search);
void offer_gpu_chip_tiles(Search& search);
void offer_gpu_large_tiles(Search& search);
void offer_cpu_direct(Search& search);
void offer_cpu_tiles(Search& search);

// The launches of a plan of these engines, on a problem that may have fewer chunks than its own.
int64_t staged_launches(const Problem& problem, const Plan& plan);
int64_t large_launches(const Problem& problem, const Plan& plan, const DeviceLimits& device);

}  // namespace convkit
