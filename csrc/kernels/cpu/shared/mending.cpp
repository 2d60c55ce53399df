#include "cpu/shared/mending.h"

#include <limits>

#include "cpu/shared/footprints.h"
#include "mending/direct_sum.h"
#include "mending/silence.h"
#include "mending/volume_filters.h"

namespace convkit::cpu::CONVKIT_ISA {
namespace {

// Trouble lies in clusters, so each thread takes several stretches of regions, far apart.
constexpr int64_t kStretchesPerThread = 8;
// Two maps fill a small second-level cache.
constexpr MapRoom kMapRoom{Footprint<MapWord>::kWordBits, 1 << 15};

// The cores of a region along one axis. Small planes are one region each, and share them.
class AxisCores {
 public:
  AxisCores(const Correlation& correlation, Comb TileSet::* along, const MendingAxis& axis)
      : correlation_(correlation), along_(along), axis_(axis) {}

  const std::vector<Core>& of(const Span& region) {
    if (region.first == first_) return cores_;
    first_ = region.first;
    cores_.clear();
    const int cells = axis_.parts(region.count, axis_.cell);
    for (int index = 0; index < cells; ++index) {
      const Span cell = axis_.part(region, axis_.cell, index);
      if (cell.count > 0) cores_.emplace_back(correlation_, along_, axis_, cell);
    }
    return cores_;
  }

 private:
  const Correlation& correlation_;
  Comb TileSet::* along_;
  const MendingAxis& axis_;
  int first_ = -1;
  std::vector<Core> cores_;
};

// One thread's work.
template <class Element>
class RegionMender {
 public:
  RegionMender(const Correlation& correlation, const Depth& depth, const Mending& mending)
      : whole_(correlation),
        depth_(depth),
        correlation_(correlation),
        lying_{&depth},
        mending_(mending),
        is_bounded_(depth.is_bounded(correlation)),
        down_(correlation, &TileSet::y, mending.y),
        across_(correlation, &TileSet::x, mending.x) {}

  // In these slices of the result. An image has one.
  void mend(const Region& region, const Span& slices, int troubles) {
    if ((troubles & kHuge) != 0) troubles |= kOverflow;
    for (int trouble = kFirstTrouble; trouble <= troubles; trouble *= 2) {
      if ((troubles & trouble) == 0) continue;
      troubled_slices_.clear();
      const int stop = slices.first + slices.count;
      for (int first = slices.first; first < stop; first += depth_.probed_together()) {
        const Span run{first, smaller(depth_.probed_together(), stop - first)};
        if (trouble == kZero && !may_be_silent(region, run)) continue;
        for (int slice = first; slice < first + run.count; ++slice) {
          if (move_to({slice, 1}).count == 0) continue;
          if (trouble == kOverflow) {
            redo_overflows(region);
          } else {
            troubled_slices_.push_back(slice);
          }
        }
      }
      if (!troubled_slices_.empty())
        mend_pieces(region, static_cast<Trouble>(trouble), (troubles & kOverflow) != 0);
    }
  }

 private:
  using Real = Arithmetic<Element>;
  using Bits = std::conditional_t<sizeof(Element) == sizeof(uint16_t), uint16_t, BitsOf<Real>>;

  // Returns the slices of the source that all of these read.
  Span move_to(const Span& slices) {
    if (depth_.taps == 0) return {0, 1};
    const Span read = depth_.read_by_all(slices);
    correlation_ = whole_;
    depth_.narrow_to(slices.first, read, correlation_);
    lying_ = {&depth_, slices.first, read.first};
    return read;
  }

  bool may_be_silent(const Region& region, const Span& slices) {
    if (move_to(slices).count == 0) return true;
    const Bits* const plane =
        static_cast<const Bits*>(correlation_.left.data) + region.source_offset(correlation_.left);
    const std::vector<Core>& columns = across_.of(region.x);
    for (const Core& y : down_.of(region.y)) {
      for (const Core& x : columns) {
        if (!(is_bounded_ ? has_sound<true>(correlation_, plane, y, x, lying_)
                          : has_sound(correlation_, plane, y, x, lying_)))
          return true;
      }
    }
    return false;
  }

  Element& result_at(const Region& region, int64_t column, int y, int x) const {
    const TileSet& result = correlation_.result;
    return static_cast<Element*>(
        result.data)[region.offset_in(result, column) + y * result.y.stride + x * result.x.stride];
  }

  Real bias_of(const Region& region, int64_t column) const {
    const Bias& bias = correlation_.bias;
    return bias_at<Real>(bias.data, bias.dtype, region.group * bias.columns + column);
  }

  void mend_pieces(const Region& region, Trouble trouble, bool has_non_finite_results) {
    const MendingAxis& y = mending_.y;
    const MendingAxis& x = mending_.x;
    for (int row = 0; row < y.parts(region.y.count, y.piece); ++row) {
      for (int column = 0; column < x.parts(region.x.count, x.piece); ++column) {
        const Span rows = y.part(region.y, y.piece, row);
        const Span columns = x.part(region.x, x.piece, column);
        if (rows.count == 0 || columns.count == 0) continue;
        Footprint<Bits> footprint(correlation_, mending_, region, rows, columns,
                                  {trouble, correlation_.left.dtype},
                                  smaller(depth_.taps, depth_.sources), maps_);
        for (const int slice : troubled_slices_) {
          move_to({slice, 1});
          if (footprint.find(lying_) || trouble == kZero)
            fill(region, footprint, trouble == kZero, has_non_finite_results);
        }
      }
    }
  }

  // Writes the bias outside the footprint, or else NaN within it.
  void fill(const Region& region, const Footprint<Bits>& footprint, bool silences,
            bool has_non_finite_results) const {
    const int64_t step = mending_.x.period * correlation_.result.x.stride;
    // Zero times a non-finite weight is NaN.
    const bool looks_first = silences && has_non_finite_results;
    footprint.for_runs(!silences, [&](int y, const Span& run) {
      for (int64_t column = 0; column < region.columns; ++column) {
        Element value;
        narrow(silences ? bias_of(region, column) : std::numeric_limits<Real>::quiet_NaN(), value);
        Element* const first = &result_at(region, column, y, run.first);
        if (step == 1 && !looks_first) {
          std::fill_n(first, run.count, value);
          continue;
        }
        for (int i = 0; i < run.count; ++i) {
          if (!looks_first || is_finite(widen(first[i * step]))) first[i * step] = value;
        }
      }
    });
  }

  void redo_overflows(const Region& region) {
    if (region.group == spoiled_group_) return;
    for (int64_t i = 0; i < region.columns; ++i) {
      if (!redo_overflows(region, region.first_column + i) && correlation_.is_weight_gradient())
        spoiled_group_ = region.group;
    }
  }

  // Returns false, having changed nothing, if an operand is to blame.
  bool redo_overflows(const Region& region, int64_t column) const {
    bool is_cleared = false;
    for (int y = region.y.first; y < region.y.first + region.y.count; ++y) {
      for (int x = region.x.first; x < region.x.first + region.x.count; ++x) {
        if (is_finite(widen(result_at(region, column, y, x)))) continue;
        if (!is_cleared && blames_operand(region, column)) return false;
        is_cleared = true;
        store_sum(region, column, y, x);
      }
    }
    return true;
  }

  bool blames_operand(const Region& region, int64_t column) const {
    for (int term = 0; term < correlation_.extents.terms; ++term) {
      if (has_non_finite_operand<true>(correlation_, region, column, term, 0, 1, lying_))
        return true;
    }
    return false;
  }

  void store_sum(const Region& region, int64_t column, int y, int x) const {
    const Span terms{0, static_cast<int>(correlation_.extents.terms)};
    const auto read = [](const TileSet& set, int64_t at) {
      return widen(static_cast<Element*>(set.data)[at]);
    };
    const double sum =
        is_bounded_ ? direct_sum<true>(correlation_, region, column, terms, y, x, read, lying_)
                    : direct_sum<false>(correlation_, region, column, terms, y, x, read, lying_);
    narrow(static_cast<Real>(sum + bias_of(region, column)), result_at(region, column, y, x));
  }

  const Correlation& whole_;
  const Depth& depth_;
  Correlation correlation_;  // of the slice at hand
  SliceTerms lying_;         // likewise
  const Mending& mending_;
  bool is_bounded_;
  AxisCores down_;
  AxisCores across_;
  std::vector<MapWord> maps_;
  std::vector<int> troubled_slices_;
  // Of a weight gradient with a non-finite operand, which would take long to find for each filter.
  int64_t spoiled_group_ = -1;
};

}  // namespace

Mender::Mender(const Correlation& correlation, const Pool& pool, const Depth& depth)
    : depth_(depth),
      correlation_(along_long_rows(depth.with_fewest_terms(correlation, depth.probed_together()))),
      pool_(pool),
      grid_(correlation_, kStretchesPerThread * pool.threads),
      mending_(correlation_, grid_.size, kMapRoom),
      zeros_(zero_test(correlation)),
      troubles_((correlation.is_weight_gradient() ? 1 : correlation.batch) *
                correlation.extents.groups) {}

// Of `threads`, this is the share of the one that is `turn`-th. A stretch goes through all slices
// of a region before the next region.
template <class Element>
void Mender::mend_stretches(int presumed, int64_t turn, int64_t threads) const {
  const int64_t slices = depth_.targets;
  const int64_t per_plane = grid_.count / static_cast<int64_t>(troubles_.size()) * slices;
  // A stretch that starts within a region reads a filter's depth of slices again.
  const int64_t stretches = threads * clamped(grid_.count / threads, 1, kStretchesPerThread);
  RegionMender<Element> mender(correlation_, depth_, mending_);
  for (int64_t stretch = turn; stretch < stretches; stretch += threads) {
    const Range own = Range::part(grid_.count * slices, stretch, stretches);
    for (int64_t index = own.first, plane = index / per_plane; index < own.stop; ++plane) {
      const int64_t stop = smaller((plane + 1) * per_plane, own.stop);
      const int troubles = (troubles_[plane] | presumed) & mending_.possible;
      while (troubles != 0 && index < stop) {
        const auto first = static_cast<int>(index % slices);
        const Span run{first, static_cast<int>(smaller(slices - first, stop - index))};
        mender.mend(grid_.at(correlation_, index / slices), run, troubles);
        index += run.count;
      }
      index = stop;
    }
  }
}

void Mender::mend(int presumed) const {
  // Mending fewer results takes less time than waking the other threads.
  constexpr double kFewestForThreads = 1 << 15;
  if (mending_.possible == 0) return;
  const Extents& whole = correlation_.extents;
  const double work =
      product(depth_.targets, grid_.count, grid_.size.area(), larger(whole.terms, whole.columns));
  const int64_t threads = work < kFewestForThreads ? 1 : pool_.threads;
  pool_.run(threads, [&](int64_t thread) {
    with_any_element(correlation_.left.dtype, [&](auto element) {
      mend_stretches<decltype(element)>(presumed, thread, threads);
    });
  });
}

void mend_volume_filters(const Problem& problem, const Pool& pool) {
  const Geometry& geometry = problem.geometry;
  const auto mend_taps = [&](auto element, const VolumeFilter& filter, Range taps) {
    using Element = decltype(element);
    const auto read = [](const void* data, int64_t at) {
      return widen(static_cast<const Element*>(data)[at]);
    };
    bool is_cleared = false;
    for (int64_t tap = taps.first; tap < taps.stop; ++tap) {
      Element& result = static_cast<Element*>(problem.weight.data)[filter.offset_of(tap)];
      if (is_finite(widen(result))) continue;
      for (int64_t value = 0; !is_cleared && value < filter.values(); ++value) {
        if (filter.is_non_finite(value)) return;
      }
      is_cleared = true;
      narrow(static_cast<Arithmetic<Element>>(filter.direct_sum(tap, read)), result);
    }
  };
  run_split(pool, split_2d(pool.threads, geometry.filters(), geometry.taps()), geometry.filters(),
            geometry.taps(), [&](int64_t /*thread*/, Range filters, Range taps) {
              with_any_element(problem.dtype, [&](auto element) {
                for (int64_t filter = filters.first; filter < filters.stop; ++filter)
                  mend_taps(element, VolumeFilter(problem, filter), taps);
              });
            });
}

}  // namespace convkit::cpu::CONVKIT_ISA
