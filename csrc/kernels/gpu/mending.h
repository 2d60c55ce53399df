// Mends regions of results (common/mending.h), in the kernel that wrote them or in a launch of its
// own. It takes over the start of shared memory.
#pragma once

#include "common/direct_sum.h"
#include "common/silence.h"
#include "gpu/footprints.h"

namespace convkit::gpu {

constexpr int kMostRegionsAtOnce = 256;

// What lies before the teams' maps.
struct alignas(kVectorBytes) MendingBoard {
  static constexpr int kBits = 32;

  int may_be_silent[kMostRegionsAtOnce / kBits];  // a bit for each region
  int vote;
};

struct MendingPlan {
  Tile region;
  bool by_workgroup;  // else each wavefront takes regions of its own
  Mending mending;

  // A workgroup has `regions` of at most this size, and `bytes` of shared memory to spare.
  MendingPlan(const Correlation& correlation, Tile size, int64_t regions, int64_t columns,
              int threads, int bytes, const DeviceLimits& device)
      : region(size),
        by_workgroup(regions == 1 ||
                     product(size.area(), larger(correlation.extents.terms, columns)) >=
                         product(threads, Strips::kLength)),
        mending(correlation, size, room(threads, bytes, device.wavefront_size)) {}

  // For a kernel whose regions are its result tiles.
  static MendingPlan of_tiles(const Correlation& correlation, int64_t tiles, int threads, int bytes,
                              const DeviceLimits& device) {
    const auto most = [](const Comb& result) {
      return smaller(ceil_div(result.span, result.step), result.count);
    };
    return {correlation, {most(correlation.result.y), most(correlation.result.x)},
            tiles,       1,
            threads,     bytes,
            device};
  }

 private:
  MapRoom room(int threads, int bytes, int lanes) const {
    const int teams = by_workgroup ? 1 : ceil_div(threads, lanes);
    return {lanes, (bytes - static_cast<int>(sizeof(MendingBoard))) * 8 / (2 * teams * lanes)};
  }
};

// All threads of a workgroup make the same calls. Of its regions, region_at(i) is the i-th.
template <class Real>
class Mender {
 public:
  // `terms` are those of the results' sums, which lie `shift` elements further on.
  CONVKIT_DEVICE Mender(const Correlation& correlation, const MendingPlan& plan, const Span& terms,
                        int64_t shift)
      : correlation_(correlation),
        plan_(plan),
        terms_(terms),
        shift_(shift),
        team_{plan.by_workgroup ? wavefront_index() : 0,
              plan.by_workgroup ? workgroup_size() / kWavefrontSize : 1} {}

  // Reads no result. A thread takes a few cells, one below the other.
  template <class RegionAt>
  CONVKIT_DEVICE void probe_for_silence(int regions, const RegionAt& region_at) const {
    constexpr int kMostCellsInTurn = 4;
    __syncthreads();
    if (thread_index() < kMostRegionsAtOnce / MendingBoard::kBits)
      board().may_be_silent[thread_index()] = 0;
    __syncthreads();
    const Mending& mending = plan_.mending;
    const int across = mending.x.parts(plan_.region.width, mending.x.cell);
    const int down = mending.y.parts(plan_.region.height, mending.y.cell);
    const int64_t cells = int64_t{regions} * down * across;
    const int in_turn = cells > workgroup_size() * kMostCellsInTurn ? kMostCellsInTurn
                        : cells > workgroup_size()                  ? kMostCellsInTurn / 2
                                                                    : 1;
    const int strips = multiples_below(down, in_turn);
#pragma unroll 1
    for (int64_t item = thread_index(); item < int64_t{regions} * strips * across;
         item += workgroup_size()) {
      int64_t rest = item;
      const auto column = static_cast<int>(take_digit(rest, across));
      const auto row = static_cast<int>(take_digit(rest, strips)) * in_turn;
      const auto index = static_cast<int>(rest);
      if (!has_silent_core(region_at(index), {row, in_turn}, column)) continue;
      atomicOr(&board().may_be_silent[index / MendingBoard::kBits],
               static_cast<int>(1U << index % MendingBoard::kBits));
    }
    __syncthreads();
  }

  // Once the results are written. With kZero, probe_for_silence() has run.
  template <class RegionAt>
  CONVKIT_DEVICE void mend(int troubles, int regions, const RegionAt& region_at) {
    const int teams = plan_.by_workgroup ? 1 : workgroup_size() / kWavefrontSize;
    const int own = plan_.by_workgroup ? 0 : wavefront_index();
    LaneBits* const maps =
        reinterpret_cast<LaneBits*>(&board() + 1) + 2 * own * plan_.mending.map_words;
#pragma unroll 1
    for (int index = own; index < regions; index += teams) {
      const bool may_be_silent =
          (troubles & kZero) != 0 &&
          (board().may_be_silent[index / MendingBoard::kBits] >> index % MendingBoard::kBits & 1) !=
              0;
      const int pending = troubles & ~(may_be_silent ? 0 : kZero);
      if (pending != 0) mend_region(region_at(index), pending, maps);
    }
  }

 private:
  CONVKIT_DEVICE static MendingBoard& board() {
    return *reinterpret_cast<MendingBoard*>(shared_memory());
  }

  CONVKIT_DEVICE bool has_silent_core(const Region& region, const Span& rows, int column) const {
    const MendingAxis& y = plan_.mending.y;
    const MendingAxis& x = plan_.mending.x;
    if (region.y.count == 0 || region.x.count == 0) return false;
    const Span across = x.part(region.x, x.cell, column);
    if (across.count == 0) return false;
    const Core columns(correlation_, &TileSet::x, x, across);
    const auto* const plane = static_cast<const BitsOf<Real>*>(correlation_.left.data) +
                              region.source_offset(correlation_.left);
#pragma unroll 1
    for (int row = rows.first; row < rows.first + rows.count; ++row) {
      const Span down = y.part(region.y, y.cell, row);
      if (down.count > 0 &&
          !has_sound(correlation_, plane, Core(correlation_, &TileSet::y, y, down), columns))
        return true;
    }
    return false;
  }

  CONVKIT_DEVICE void mend_region(const Region& region, int troubles, LaneBits* maps) {
    if ((troubles & kOverflow) != 0) redo_overflows(region);
    const MendingAxis& y = plan_.mending.y;
    const MendingAxis& x = plan_.mending.x;
    if ((troubles & ~kOverflow) == 0) return;
    const int across = x.parts(region.x.count, x.piece);
    const int pieces = y.parts(region.y.count, y.piece) * across;
#pragma unroll 1
    for (int piece = 0; piece < pieces; ++piece) {
      int row = piece;
      const Span columns = x.part(region.x, x.piece, take_digit(row, across));
      const Span rows = y.part(region.y, y.piece, row);
      if (rows.count == 0 || columns.count == 0) continue;
      const Footprint footprint(correlation_, plan_.mending, region, team_, rows, columns, maps);
      // NaNs come last, over the sums that have met one.
#pragma unroll 1
      for (int trouble = kZero; trouble != 0; trouble /= 2) {
        if ((troubles & trouble) != 0)
          mend_piece(region, footprint, static_cast<Trouble>(trouble), troubles, maps);
      }
    }
  }

  CONVKIT_DEVICE void mend_piece(const Region& region, const Footprint& footprint, Trouble trouble,
                                 int troubles, const LaneBits* map) const {
    const TileSet& result = correlation_.result;
    bool has_met = false;
    with_bits<Real>(correlation_.left.dtype, [&](auto bits) CONVKIT_FLATTENED {
      has_met = footprint.find(Magnitudes<decltype(bits)>(trouble, correlation_.left.dtype));
    });
    if (team_.any(has_met, &board().vote)) {
      map = footprint.spread();
    } else if (trouble != kZero) {
      return;
    }
    if (trouble == kZero) {
      footprint.for_results(map, false, [&](int64_t column) CONVKIT_FLATTENED {
        const Real bias = bias_of<Real>(correlation_.bias, region.group, column);
        Real* const values = static_cast<Real*>(result.data);
        return [=](int /*y*/, int /*x*/, int64_t offset) CONVKIT_FLATTENED {
          // Zero times a non-finite weight is NaN.
          if ((troubles & kOverflow) == 0 || is_finite(values[offset])) values[offset] = bias;
        };
      });
      return;
    }
    const TopBits bits(result.dtype);
    footprint.for_results(map, true, [&](int64_t column) CONVKIT_FLATTENED {
      return [&, column](int y, int x, int64_t offset) CONVKIT_FLATTENED {
        if (trouble == kHuge) {
          store_sum(region, column, y, x, offset);
        } else {
          bits.of(result.data, offset) = TopBits::kNan;
        }
      };
    });
  }

  CONVKIT_DEVICE void redo_overflows(const Region& region) {
    const TileSet& result = correlation_.result;
    const TopBits bits(result.dtype);
    const int64_t area = int64_t{region.y.count} * region.x.count;
    // Each column is gone over twice: to find a non-finite result, and to replace all of them.
#pragma unroll 1
    for (int64_t turn = 0; turn < 2 * region.columns && region.group != spoiled_group_; ++turn) {
      const int64_t column = region.first_column + turn / 2;
      const bool replaces = turn % 2 != 0;
      bool has_found = false;
#pragma unroll 1
      for (int64_t i = team_.thread(); i < area && !has_found; i += team_.threads()) {
        auto y = static_cast<int>(i);
        const int x = region.x.first + take_digit(y, region.x.count);
        y += region.y.first;
        const int64_t offset =
            shift_ + region.offset_in(result, column) + y * result.y.stride + x * result.x.stride;
        if (!bits.is_non_finite(result.data, offset)) continue;
        has_found = !replaces;
        if (replaces) store_sum(region, column, y, x, offset);
      }
      if (replaces) continue;
      if (!team_.any(has_found, &board().vote)) {
        ++turn;
      } else if (team_.any(blames_operand(region, column), &board().vote)) {
        spoiled_group_ = region.group;
      }
    }
    team_.wait();
  }

  // Wavefronts take a term each, or share them if they are few.
  CONVKIT_DEVICE bool blames_operand(const Region& region, int64_t column) const {
    const bool shares = terms_.count < team_.wavefronts;
#pragma unroll 1
    for (int term = shares ? 0 : team_.wavefront; term < terms_.count;
         term += shares ? 1 : team_.wavefronts) {
      if (any_lane(has_non_finite_operand(correlation_, region, column, terms_.first + term,
                                          shares ? team_.thread() : lane_index(),
                                          shares ? team_.threads() : kWavefrontSize)))
        return true;
    }
    return false;
  }

  CONVKIT_DEVICE void store_sum(const Region& region, int64_t column, int y, int x,
                                int64_t offset) const {
    const double sum = direct_sum(correlation_, region, column, terms_, y, x,
                                  [](const TileSet& set, int64_t at) CONVKIT_FLATTENED {
                                    return value_at<Real>(set.data, set.dtype, at);
                                  });
    const auto value =
        static_cast<Real>(sum + bias_of<Real>(correlation_.bias, region.group, column));
    with_element<Real>(correlation_.result.dtype, [&](auto element) CONVKIT_FLATTENED {
      narrow(value, static_cast<decltype(element)*>(correlation_.result.data)[offset]);
    });
  }

  const Correlation& correlation_;
  const MendingPlan& plan_;
  Span terms_;
  int64_t shift_;
  Team team_;
  // One with a non-finite operand. Searching that again for each of its filters would take long.
  int64_t spoiled_group_ = -1;
};

// Neighbouring rows of one column of a correlation.
struct ResultTiles {
  int64_t group;
  int64_t first_row;
  int64_t column;
  int64_t shift;  // of a partial sum, in elements
  int rows;       // at most kMostRegionsAtOnce
  Span terms;
};

// The whole workgroup calls it, after a barrier that follows its own writes to the tiles.
CONVKIT_COLD_DEVICE void mend_tiles(const Correlation& correlation, const MendingPlan& plan,
                                    int troubles, ResultTiles tiles) {
  const auto region_at = [&](int index) CONVKIT_FLATTENED {
    const int64_t row = tiles.first_row + index;
    const Window tile = correlation.result.window(tiles.group, row, tiles.column);
    return Region{tiles.group,
                  correlation.is_weight_gradient() ? row : tile.sample,
                  tiles.column,
                  1,
                  {tile.y.first, tile.y.count},
                  {tile.x.first, tile.x.count}};
  };
  Mender<float> mender(correlation, plan, tiles.terms, tiles.shift);
  if ((troubles & kZero) != 0) mender.probe_for_silence(tiles.rows, region_at);
  mender.mend(troubles, tiles.rows, region_at);
}

}  // namespace convkit::gpu
