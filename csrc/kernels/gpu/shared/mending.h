// Mends regions of results (mending/mending.h), in the kernel that wrote them or in a launch of its
// own. It takes over the start of shared memory.
#pragma once

#include "gpu/shared/footprints.h"
#include "mending/direct_sum.h"
#include "mending/silence.h"

namespace convkit::gpu {

constexpr int kMostRegionsAtOnce = 256;

struct MendingPlan {
  Correlation correlation;
  Tile region;
  bool by_workgroup = true;  // else each wavefront takes regions of its own
  int maps;                  // of a team
  Mending mending;

  // A workgroup has `regions` of at most this size, and `bytes` of shared memory to spare.
  MendingPlan(const Correlation& work, Tile size, int64_t regions, int64_t columns, int threads,
              int bytes, const DeviceLimits& device, int most_layers = 1)
      : correlation(work),
        region(size),
        maps(most_layers + 1),
        mending(work, size, room(bytes, maps, device.wavefront_size)) {
    if (regions == 1) return;
    // A whole workgroup is soonest done with a large region, but all of it repeats the set-up.
    const int wavefronts = ceil_div(threads, device.wavefront_size);
    const bool is_small = product(size.area(), larger(work.extents.terms, columns)) <
                          product(threads, Strips::kLength);
    if (!is_small && 2 * regions < wavefronts) return;
    const MapRoom share = room(bytes, maps * wavefronts, device.wavefront_size);
    const bool fits = mending.words_used(work, share.word_bits) <= share.words;
    if (!fits && (!is_small || most_layers > 1)) return;
    by_workgroup = false;
    mending = Mending(work, size, share);
  }

  // For a kernel whose regions are its result tiles.
  static MendingPlan of_tiles(const Correlation& work, int64_t tiles, int threads, int bytes,
                              const DeviceLimits& device) {
    const auto most = [](const Comb& result) {
      return smaller(ceil_div(result.span, result.step), result.count);
    };
    const Tile size{most(work.result.y), most(work.result.x)};
    return {work, size, tiles, 1, threads, bytes, device};
  }

  static MapRoom room(int bytes, int maps, int lanes);
};

// What lies before the teams' maps.
struct alignas(kVectorBytes) MendingBoard {
  MendingPlan plan;
  int may_be_silent[kMostRegionsAtOnce / kWordBits];  // a bit for each region
  int vote;
  Layers layers;  // for a Mender that has them

  CONVKIT_DEVICE static MendingBoard& get() {
    return *reinterpret_cast<MendingBoard*>(shared_memory());
  }
};

inline MapRoom MendingPlan::room(int bytes, int maps, int lanes) {
  return {lanes, (bytes - static_cast<int>(sizeof(MendingBoard))) * 8 / (maps * lanes)};
}

// Mending reads its many parameters from shared memory. From a kernel's own, compilers would hoist
// them all into registers, which the kernel has not to spare.
CONVKIT_DEVICE void post(const MendingPlan& plan) {
  const auto* const from = reinterpret_cast<const int*>(&plan);
  auto* const to = reinterpret_cast<int*>(&MendingBoard::get().plan);
  for (unsigned i = thread_index(); i < sizeof(plan) / sizeof(int); i += workgroup_size())
    to[i] = from[i];
  __syncthreads();
}

// After post(), all threads of a workgroup make the same calls. Of its regions, region_at(i) is the
// i-th.
template <class Real, bool kIsBounded, bool kHasLayers = false>
class Mender {
 public:
  // `terms` are those of the results' sums, which lie `shift` elements further on.
  CONVKIT_DEVICE Mender(const Span& terms, int64_t shift)
      : correlation_(board().plan.correlation),
        plan_(board().plan),
        terms_(terms),
        shift_(shift),
        team_{plan_.by_workgroup ? wavefront_index() : 0,
              plan_.by_workgroup ? workgroup_size() / kWavefrontSize : 1} {}

  // Returns whether any region may have some. Reads no result. A thread takes a few cells, one
  // below the other.
  template <class RegionAt>
  CONVKIT_DEVICE bool probe_for_silence(int regions, const RegionAt& region_at) const {
    constexpr int kMostCellsInTurn = 4;
    __syncthreads();
    if (thread_index() < kMostRegionsAtOnce / kWordBits) board().may_be_silent[thread_index()] = 0;
    __syncthreads();
    const Mending& mending = plan_.mending;
    const int across = mending.x.parts(plan_.region.width, mending.x.cell);
    const int down = mending.y.parts(plan_.region.height, mending.y.cell);
    const auto cells = static_cast<int>(
        smaller<int64_t>(int64_t{regions} * down * across, kMostCellsInTurn * kMaxWorkgroupSize));
    const int in_turn = smaller(ceil_div(cells, workgroup_size()), kMostCellsInTurn);
#pragma unroll 1
    for (Turns turn(thread_index(), multiples_below(down, in_turn) * across); turn.set < regions;
         turn.advance(workgroup_size())) {
      int strip = turn.item;
      const int column = take_digit(strip, across);
      if (!has_silent_core(region_at(turn.set), {strip * in_turn, in_turn}, column)) continue;
      atomicOr(&board().may_be_silent[turn.set / kWordBits],
               static_cast<int>(1U << turn.set % kWordBits));
    }
    __syncthreads();
    int any = 0;
    for (const int word : board().may_be_silent) any |= word;
    return any != 0;
  }

  // Once the results are written. With kZero, probe_for_silence() has run.
  template <class RegionAt>
  CONVKIT_DEVICE void mend(int troubles, int regions, const RegionAt& region_at) {
    const int teams = plan_.by_workgroup ? 1 : workgroup_size() / kWavefrontSize;
    const int own = plan_.by_workgroup ? 0 : wavefront_index();
    LaneBits* const maps =
        reinterpret_cast<LaneBits*>(&board() + 1) + plan_.maps * own * plan_.mending.map_words;
#pragma unroll 1
    for (int index = own; index < regions; index += teams) {
      const bool may_be_silent =
          (troubles & kZero) != 0 &&
          (board().may_be_silent[index / kWordBits] >> index % kWordBits & 1) != 0;
      const int pending = troubles & ~(may_be_silent ? 0 : kZero);
      if (pending != 0) mend_region(region_at(index), pending, maps);
    }
  }

 private:
  using Footprint =
      gpu::Footprint<kIsBounded, std::conditional_t<kHasLayers, SliceTerms, PlainTerms>>;

  CONVKIT_DEVICE static MendingBoard& board() { return MendingBoard::get(); }

  CONVKIT_DEVICE static auto lying() {
    if constexpr (kHasLayers) {
      return board().layers.terms();
    } else {
      return PlainTerms{};
    }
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
          !has_sound<kIsBounded>(correlation_, plane, Core(correlation_, &TileSet::y, y, down),
                                 columns, lying()))
        return true;
    }
    return false;
  }

  CONVKIT_DEVICE void mend_region(const Region& region, int troubles, LaneBits* maps) {
    const MendingAxis& y = plan_.mending.y;
    const MendingAxis& x = plan_.mending.x;
#pragma unroll 1
    for (int trouble = kFirstTrouble; trouble <= kLastTrouble; trouble *= 2) {
      if ((troubles & trouble) == 0) continue;
      if (trouble == kOverflow) {
        redo_overflows(region);
        continue;
      }
      if (trouble == kHuge) troubles |= kOverflow;
      const int across = x.parts(region.x.count, x.piece);
#pragma unroll 1
      for (int piece = y.parts(region.y.count, y.piece) * across - 1; piece >= 0; --piece) {
        int row = piece;
        const Span columns = x.part(region.x, x.piece, take_digit(row, across));
        const Span rows = y.part(region.y, y.piece, row);
        if (rows.count == 0 || columns.count == 0) continue;
        mend_piece(region,
                   {correlation_, plan_.mending, region, team_, rows, columns, maps, lying()},
                   static_cast<Trouble>(trouble), (troubles & kOverflow) != 0);
      }
      team_.wait();
    }
  }

  CONVKIT_DEVICE void mend_piece(const Region& region, const Footprint& footprint, Trouble trouble,
                                 bool has_non_finite_results) const {
    const int layers = kHasLayers ? board().layers.count : 1;
    const bool has_met =
        team_.any(layers > 1 ? footprint.template find<Real>(trouble, board().layers)
                             : footprint.template find<Real>(trouble),
                  &board().vote);
    if (!has_met && trouble != kZero) return;
    const int at_once =
        layers > 1 ? plan_.maps * plan_.mending.map_words / footprint.words() - layers : 1;
#pragma unroll 1
    for (int layer = 0; layer < layers; layer += at_once) {
      if (layer > 0 && has_met) team_.wait();
      const Span some{layer, smaller(at_once, layers - layer)};
      mend_layers(region, footprint, has_met ? footprint.spread(some, layers) : nullptr, some,
                  trouble, has_non_finite_results);
    }
  }

  CONVKIT_DEVICE void mend_layers(const Region& region, const Footprint& footprint,
                                  const LaneBits* map, const Span& layers, Trouble trouble,
                                  bool has_non_finite_results) const {
    const TileSet& result = correlation_.result;
    footprint.for_strips(
        map, layers, trouble != kZero,
        [&](int64_t column, int64_t offset, int64_t jump, unsigned marks) CONVKIT_FLATTENED {
          if (trouble != kZero) {
            const TopBits bits(result.dtype);
            void* const data = result.data;
#pragma unroll 1
            for (; marks != 0; marks /= 2, offset += jump) {
              if (marks % 2 != 0) bits.of(data, offset) = TopBits::kNan;
            }
            return;
          }
          const Real bias = bias_of<Real>(correlation_.bias, region.group, column);
          Real* value = static_cast<Real*>(result.data) + offset;
          if (has_non_finite_results) {
        // Zero times a non-finite weight is NaN.
#pragma unroll 1
            for (unsigned i = 0; marks >> i != 0; ++i) {
              if ((marks >> i & 1U) != 0 && !is_finite(value[i * jump])) marks ^= 1U << i;
            }
          }
          static_for<Strips::kLength>([&](int i) CONVKIT_FLATTENED {
            if ((marks & 1U << i) != 0) store_global(value, bias);
            value += jump;
          });
        });
  }

  CONVKIT_DEVICE void redo_overflows(const Region& region) {
    const TileSet& result = correlation_.result;
    const TopBits bits(result.dtype);
    const unsigned area = region.y.count * region.x.count;
    // Each column is gone over twice: to find a non-finite result, and to replace all of them.
#pragma unroll 1
    for (int turn = 0; turn < 2 * region.columns && region.group != spoiled_group_; ++turn) {
      const int64_t column = region.first_column + turn / 2;
      const bool replaces = turn % 2 != 0;
      bool has_found = false;
#pragma unroll 1
      for (unsigned i = team_.thread(); i < area && !has_found; i += team_.threads()) {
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
        ++turn;
        if (correlation_.is_weight_gradient()) spoiled_group_ = region.group;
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
      if (any_lane(has_non_finite_operand<kIsBounded>(
              correlation_, region, column, terms_.first + term,
              shares ? team_.thread() : lane_index(), shares ? team_.threads() : kWavefrontSize,
              lying())))
        return true;
    }
    return false;
  }

  CONVKIT_DEVICE void store_sum(const Region& region, int64_t column, int y, int x,
                                int64_t offset) const {
    const auto read = [](const TileSet& set, int64_t at)
                          CONVKIT_FLATTENED { return value_at<Real>(set.data, set.dtype, at); };
    const double sum =
        direct_sum<kIsBounded>(correlation_, region, column, terms_, y, x, read, lying());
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
  // Of a weight gradient with a non-finite operand, which would take long to find for each filter.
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

template <bool kIsBounded>
CONVKIT_COLD_DEVICE void mend_posted_tiles(int troubles, ResultTiles tiles) {
  const Correlation& correlation = MendingBoard::get().plan.correlation;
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
  Mender<float, kIsBounded> mender(tiles.terms, tiles.shift);
  if ((troubles & kZero) != 0) mender.probe_for_silence(tiles.rows, region_at);
  mender.mend(troubles, tiles.rows, region_at);
}

// The whole workgroup calls it, after a barrier that follows its own writes to the tiles.
template <bool kIsBounded = false>
CONVKIT_DEVICE void mend_tiles(const MendingPlan& plan, int troubles, const ResultTiles& tiles) {
  post(plan);
  mend_posted_tiles<kIsBounded>(troubles, tiles);
}

}  // namespace convkit::gpu
