// A volume (spectral/stacks.h) for the spectral engines. Each slice is transformed once, tile by
// tile. Along a stack each frequency is then a line, whose sums with the filter's are direct: they
// take about as long as a third transform's passes over memory would, need no padding, and keep
// what is wrong with one slice out of those that do not read it.
#pragma once

#include "spectral/chunks.h"
#include "spectral/stacks.h"

namespace convkit {

// Of a whole pass, or of a chunk.
struct StackExtents {
  int64_t groups;
  int64_t targets;  // channels of a group; a chunk has all that its pass has
  int64_t stacks;
  int64_t slices;  // of the target, with the margins that are folded

  Choices choices() const {
    return {{"chunk_groups", groups},
            {"chunk_targets", targets},
            {"chunk_stacks", stacks},
            {"tile_depth", slices}};
  }
};

// Where an operand's lines lie among those of a chunk.
struct LineSteps {
  int group;
  int own;  // to the next column of the left operand, or row of the right one
  int term;

  CONVKIT_INLINE int line(int of_group, int of_own, int of_term) const {
    return of_group * group + of_own * own + of_term * term;
  }
};

// For each bin, the lines of a group are matrices: result[row][column] is the sum over the terms
// of left[column][term] with right[row][term], where two lines give
// result[i] = sum over s of left[s] * conj(right[s - i + shift]).
//
// Rows are target channels. Columns are stacks and terms source channels, or for a weight gradient
// the other way round.
struct DepthSums {
  int groups;
  int rows;
  int columns;
  int terms;
  LineSteps left_lines;
  LineSteps right_lines;
  // The slices of one line.
  int lefts;
  int rights;
  int results;
  int shift;
  bool is_weight;
  bool is_first_part;

  CONVKIT_INLINE int result_line(int group, int row, int column) const {
    return (group * rows + row) * columns + column;
  }

  // The lefts that `count` results from `first` on read.
  CONVKIT_INLINE Span lefts_of(int first, int count) const {
    const int begin = larger(first - shift, 0);
    return {begin, larger(smaller(first + count - 1 - shift + rights, lefts) - begin, 0)};
  }
};

// A pass over the sources serves some of each group's target channels. Those lie `passes` apart, so
// that one stride leads through all groups.
struct StackPass : Stacks {
  // Of the pass at hand. Here groups are channels; those of the filters are the layer's outputs,
  // and their majors its inputs.
  Correlation sets;
  int64_t index = 0;
  StackExtents whole;
  int64_t sources;  // channels of a group
  int64_t passes;
  bool is_transposed;
  // From one target channel of a group to the next.
  int64_t filter_stride;
  int64_t target_stride;

  static bool suits(const Search& search);

  // Calls visit(pass) for the first pass with as many targets as pay, and with a single one.
  template <class Visit>
  static void for_each(const Problem& problem, Tile tile, const Visit& visit) {
    const int64_t most = most_targets(problem);
    visit(StackPass(problem, tile, most));
    if (most > 1) visit(StackPass(problem, tile, 1));
  }

  // `targets` divides those of a group.
  StackPass(const Problem& problem, Tile tile, int64_t targets);

  // An output's correlation with all target channels as its columns, for mending.
  Correlation of_all_targets() const;

  // Among a group's target channels.
  struct Target {
    int64_t group;
    int64_t column;
  };
  Target target_at(int64_t group_of_set) const {
    return {group_of_set / whole.targets, group_of_set % whole.targets * passes + index};
  }
  Target target_of(const TileBox::Place& filter) const {
    return target_at(is_transposed ? filter.group / sources * whole.targets + filter.major
                                   : filter.group);
  }

  // The spectra that a chunk holds. It reads equally many source slices wherever it lies.
  int64_t held_sources(const StackExtents& chunk) const {
    return smaller(chunk.slices + depth.taps - 1, depth.sources);
  }
  int64_t lefts(const StackExtents& chunk) const {
    return chunk.groups * sources * chunk.stacks * held_sources(chunk);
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
  // slices are cut only to keep to `limit`, and never from the margins that are added to them.
  template <class Bytes>
  StackExtents fit(int64_t wanted, int64_t limit, const Bytes& bytes) const {
    // Keeps the byte counts far from overflow.
    constexpr int64_t kMostPerExtent = 1 << 11;
    constexpr double kMostSpectra = kMaxGridExtent / 8.0;
    StackExtents chunk{even_piece(whole.groups, kMostPerExtent), whole.targets,
                       even_piece(whole.stacks, kMostPerExtent), whole.slices};
    const auto cut = [&](int64_t StackExtents::* extent, int64_t most) {
      for (int64_t parts = 2; chunk.*extent > 1 && bytes(chunk) > most; parts += 1 + parts / 4)
        chunk.*extent = smaller(chunk.*extent, ceil_div(whole.*extent, parts));
    };
    const bool cuts_slices = !depth.folds.exist();
    if (cuts_slices) chunk.slices = even_piece(chunk.slices, kMostPerExtent * kMostPerExtent);
    while (product(chunk.groups, sources, chunk.targets, chunk.stacks, chunk.slices + depth.taps) >
               kMostSpectra &&
           chunk.groups * chunk.stacks > 1) {
      int64_t& most = chunk.groups > 1 ? chunk.groups : chunk.stacks;
      most = ceil_div(most, 2);
    }
    cut(&StackExtents::groups, smaller(wanted, limit));
    cut(&StackExtents::stacks, smaller(wanted, limit));
    if (cuts_slices) cut(&StackExtents::slices, limit);
    return chunk;
  }

  // Takes all passes in turn. `engine` reads this one's sets, and has transform_right(box),
  // transform_left(box), sum(sums) and invert(box). The box of a target's inverse includes the
  // margins of depth.folds.
  template <class Engine>
  void run(const StackExtents& chunk, Engine& engine) {
    do run_pass(chunk, engine);
    while (advance());
  }

 private:
  static int64_t most_targets(const Problem& problem);

  // To the next pass, if there is one.
  bool advance();

  template <class Engine>
  void run_pass(const StackExtents& chunk, Engine& engine) const {
    for (int64_t group = 0; group < whole.groups; group += chunk.groups) {
      const int64_t groups = smaller(chunk.groups, whole.groups - group);
      const int64_t outputs = is_transposed ? sources : whole.targets;
      const int64_t inputs = is_transposed ? whole.targets : sources;
      const TileBox filters{group * outputs, 0, 0, groups * outputs, inputs, depth.taps};
      if (!is_weight) engine.transform_right(filters);
      for (int64_t stack = 0; stack < whole.stacks; stack += chunk.stacks) {
        for (int64_t slice = 0; slice < whole.slices; slice += chunk.slices) {
          run_step({group, stack, slice - depth.folds.before, groups,
                    smaller(chunk.stacks, whole.stacks - stack),
                    smaller(chunk.slices, whole.slices - slice)},
                   held_sources(chunk), engine);
        }
      }
      if (is_weight) engine.invert(filters);
    }
  }

  int64_t spectra(const StackExtents& chunk, bool of_filters) const {
    return chunk.groups * chunk.targets *
           (of_filters ? sources * depth.taps : chunk.stacks * chunk.slices);
  }

  DepthSums sums_of(const TileBox& read, const TileBox& step) const;

  // The groups of `step` are the layer's.
  template <class Engine>
  void run_step(const TileBox& step, int64_t held, Engine& engine) const {
    const auto of_channels = [&](int64_t channels) {
      TileBox box = step;
      box.first_group *= channels;
      box.groups *= channels;
      return box;
    };
    const TileBox targets = of_channels(whole.targets);
    TileBox read = of_channels(sources);
    read.first_minor = clamped(step.first_minor - depth.lead, 0, depth.sources - held);
    read.minors = held;
    if (is_weight) engine.transform_right(targets);
    engine.transform_left(read);
    engine.sum(sums_of(read, step));
    if (!is_weight) engine.invert(targets);
  }
};

}  // namespace convkit
