// A volume for the spectral engines. Each slice is transformed once, tile by tile; the tiles that
// lie one above the other are a stack. Along a stack each frequency is then a line, whose sums with
// the filter's are direct: they take about as long as a third transform's passes over memory would,
// need no padding, and keep what is wrong with one slice out of those that do not read it.
//
// The target is the result, or for a weight gradient the output's gradient.
#pragma once

#include "plan/search.h"
#include "spectral/chunks.h"
#include "spectral/depth.h"

namespace convkit {

// Of a whole volume, or of a chunk.
struct StackExtents {
  int64_t groups;
  int64_t stacks;
  int64_t slices;  // of the target

  Choices choices() const {
    return {{"chunk_groups", groups}, {"chunk_stacks", stacks}, {"tile_depth", slices}};
  }
};

// For each group, bin and stack: result[i] = sum over s of left[s] * conj(right[s - i + shift]).
struct DepthSums {
  int64_t groups;
  int64_t stacks;
  int lefts;
  int rights;
  int results;
  int shift;
  // All stacks have the same right operand, or else they all add to the same result.
  bool shares_right;
  bool is_first_part;

  CONVKIT_INLINE int64_t result_stacks() const { return shares_right ? stacks : 1; }

  // The lefts that `count` results from `first` on read.
  CONVKIT_INLINE Span lefts_of(int first, int count) const {
    const int begin = larger(first - shift, 0);
    return {begin, larger(smaller(first + count - 1 - shift + rights, lefts) - begin, 0)};
  }
};

// The work for one target channel of each group. In its sets, majors are stacks and minors slices.
struct Stacks {
  Correlation correlation;
  Depth depth;
  StackExtents whole;
  bool is_weight;

  static bool suits(const Search& search) {
    const Axis& z = search.problem.geometry.z;
    return search.has_coverage && search.problem.sources() == 1 && z.stride == 1 && z.dilation == 1;
  }

  Stacks(const Problem& problem, Tile tile, int64_t target = 0);

  bool is_bounded() const { return correlation.is_bounded(depth.echoes); }

  // The spectra that a chunk holds. It reads equally many source slices wherever it lies.
  int64_t held_sources(const StackExtents& chunk) const {
    return smaller(chunk.slices + depth.taps - 1, depth.sources);
  }
  int64_t lefts(const StackExtents& chunk) const {
    return chunk.groups * chunk.stacks * held_sources(chunk);
  }
  int64_t rights(const StackExtents& chunk) const { return spectra(chunk, !is_weight); }
  int64_t results(const StackExtents& chunk) const { return spectra(chunk, is_weight); }

  int64_t group_chunks(const StackExtents& chunk) const {
    return ceil_div(whole.groups, chunk.groups);
  }
  // For each chunk of groups.
  int64_t steps(const StackExtents& chunk) const {
    return ceil_div(whole.stacks, chunk.stacks) * ceil_div(whole.slices, chunk.slices);
  }
  bool needs_carries(const StackExtents& chunk) const {
    return is_weight && needs_folds(steps(chunk));
  }

  // Of complex values, for one bin of a step, where a block of `block` results shares its loads and
  // meets `idle` more operands than each of them needs.
  double products(const StackExtents& chunk, int block, int idle) const;

  // Cuts groups and stacks until bytes(chunk) is within `wanted`. Slabs repeat transforms, so
  // slices are cut only to keep to `limit`.
  template <class Bytes>
  StackExtents fit(int64_t wanted, int64_t limit, const Bytes& bytes) const {
    // Keeps the byte counts far from overflow.
    constexpr int64_t kMostPerExtent = 1 << 11;
    constexpr double kMostSpectra = kMaxGridExtent / 8.0;
    StackExtents chunk{even_piece(whole.groups, kMostPerExtent),
                       even_piece(whole.stacks, kMostPerExtent), whole.slices};
    const auto cut = [&](int64_t StackExtents::* extent, int64_t most) {
      for (int64_t parts = 2; chunk.*extent > 1 && bytes(chunk) > most; parts += 1 + parts / 4)
        chunk.*extent = smaller(chunk.*extent, ceil_div(whole.*extent, parts));
    };
    chunk.slices = even_piece(chunk.slices, kMostPerExtent * kMostPerExtent);
    while (product(chunk.groups, chunk.stacks, chunk.slices + depth.taps) > kMostSpectra &&
           chunk.groups * chunk.stacks > 1) {
      int64_t& most = chunk.groups > 1 ? chunk.groups : chunk.stacks;
      most = ceil_div(most, 2);
    }
    cut(&StackExtents::groups, smaller(wanted, limit));
    cut(&StackExtents::stacks, smaller(wanted, limit));
    cut(&StackExtents::slices, limit);
    return chunk;
  }

  // `engine` has transform_right(box), transform_left(box), sum(sums) and invert(box).
  template <class Engine>
  void run(const StackExtents& chunk, Engine& engine) const {
    for (int64_t group = 0; group < whole.groups; group += chunk.groups) {
      const int64_t groups = smaller(chunk.groups, whole.groups - group);
      const TileBox filters{group, 0, 0, groups, 1, depth.taps};
      if (!is_weight) engine.transform_right(filters);
      for (int64_t stack = 0; stack < whole.stacks; stack += chunk.stacks) {
        for (int64_t slice = 0; slice < whole.slices; slice += chunk.slices) {
          run_step({group, stack, slice, groups, smaller(chunk.stacks, whole.stacks - stack),
                    smaller(chunk.slices, whole.slices - slice)},
                   held_sources(chunk), engine);
        }
      }
      if (is_weight) engine.invert(filters);
    }
  }

 private:
  int64_t spectra(const StackExtents& chunk, bool of_filters) const {
    return chunk.groups * (of_filters ? depth.taps : chunk.stacks * chunk.slices);
  }

  template <class Engine>
  void run_step(const TileBox& targets, int64_t held, Engine& engine) const {
    TileBox sources = targets;
    sources.first_minor = clamped(targets.first_minor - depth.lead, 0, depth.sources - held);
    sources.minors = held;
    if (is_weight) engine.transform_right(targets);
    engine.transform_left(sources);
    const auto slices = static_cast<int>(targets.minors);
    engine.sum({targets.groups, targets.majors, static_cast<int>(held),
                is_weight ? slices : depth.taps, is_weight ? depth.taps : slices,
                static_cast<int>(sources.first_minor - targets.first_minor) + depth.lead,
                !is_weight, !is_weight || (targets.first_major == 0 && targets.first_minor == 0)});
    if (!is_weight) engine.invert(targets);
  }
};

}  // namespace convkit
