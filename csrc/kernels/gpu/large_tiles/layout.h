// Tiles that are transformed through the workspace: sizes, workgroup shapes and layout.
#pragma once

#include "core/workspace.h"
#include "gpu/large_tiles/algorithm.h"
#include "spectral/chunks.h"
#include "spectral/line_fft.h"

namespace convkit::gpu {

// A line takes a first pass, whose twiddles are constants and whose values come straight from
// device memory; perhaps middle passes; and an inner pass, whose values meet the other operand in
// registers.
using FirstRadices = std::integer_sequence<int, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24>;
using MiddleRadices = std::integer_sequence<int, 2, 3, 4, 8>;
constexpr int kInnerRadix = 16;

// What fits a thread's registers.
constexpr int kLargestFloatRadix = 24;
constexpr int kLargestDoubleRadix = 12;

// The passes before the inner one. The count is negative if the length cannot be cut.
inline Radices outer_radices(int length, DType real) {
  const int largest_first = real == DType::kFloat64 ? kLargestDoubleRadix : kLargestFloatRadix;
  constexpr int kMostMiddlePasses = 2;
  Radices best{-1};
  apply_values(FirstRadices{}, [&](auto... firsts) {
    for (const int first : {firsts...}) {
      if (first > largest_first || length % (first * kInnerRadix) != 0) continue;
      const Radices middle =
          factorize(MiddleRadices{}, length / (first * kInnerRadix), kMostMiddlePasses);
      if (middle.count < 0 || (best.count >= 0 && middle.count + 1 > best.count)) continue;
      best = {middle.count + 1, {first, middle.radix[0], middle.radix[1]}};
    }
  });
  return best;
}

constexpr int kLargeTileThreads = 256;
constexpr int kLargeTileWorkgroups = 3;  // that share a processor
constexpr int kLongestLine = 1 << 12;    // of complex values

// One spare value after each inner block spreads the blocks over the banks.
CONVKIT_INLINE constexpr int padded_position(int position) {
  return position + position / kInnerRadix;
}

constexpr int line_bytes(int length, DType real) {
  return padded_position(length) * 2 * element_bytes(real);
}

// The columns of a spectrum that the workspace holds between the column pass and the row pass.
// The others are zero, or thrown away. A finished spectrum takes the tile's whole width.
struct HeldColumns {
  Span used;
  int pitch;  // between rows
};

// How a workgroup of the row pass is divided. Rows and terms are powers of two.
struct RowTeams {
  int rows;
  int terms;  // at a time, where both operands are transformed
  int lines;  // in shared memory
};

// How the kernels cut the tiles of one plan.
class LargeShape {
 public:
  Tile tile;
  DType real;
  Extents whole;
  bool right_is_finished;  // before the product, by a launch of its own
  bool left_is_finished;
  int columns;  // of one workgroup; a power of two
  HeldColumns left{};
  HeldColumns right{};
  HeldColumns result{};

  LargeShape(const LargeTiles::Config& config, const Correlation& correlation, DType arithmetic,
             const DeviceLimits& device)
      : tile(config.tile),
        real(arithmetic),
        whole(correlation.extents),
        right_is_finished(!config.pairs_rows),
        left_is_finished(right_is_finished && whole.terms > 1),
        device_(device),
        dtypes_differ_(correlation.left.dtype != correlation.right.dtype) {
    // Neighbouring columns should fill a memory sector. The planner's choice holds for all pieces
    // of a planar copy, as the workspace depends on it.
    columns = config.columns > 0
                  ? config.columns
                  : lines_per_workgroup(tile.width, tile.height / 2,
                                        kSectorBytes / element_bytes(real), kLargeTileThreads,
                                        product(whole.groups, whole.rows,
                                                larger(whole.columns, whole.terms), tile.width));
    const auto held = [&](const TileSet& set, bool is_finished) {
      Span used = config.is_wound() ? Span{0, tile.width} : set.x.used();
      if (&set == &correlation.result && set.x.echoes.exist()) used = {0, set.x.span};
      used.count = round_up(used.count, columns);
      return HeldColumns{used, is_finished ? tile.width : used.count};
    };
    left = held(correlation.left, left_is_finished);
    right = held(correlation.right, right_is_finished);
    result = held(correlation.result, false);
    if (in_place()) left.pitch = result.pitch = larger(left.pitch, result.pitch);
  }

  // Where each result has a left tile of its own, it takes that one's place.
  bool in_place() const { return whole.columns == 1 && whole.terms == 1; }

  // Whether the right operand's launches, which are mostly small, run beside the left columns.
  // Otherwise the columns of both operands share a launch, for which they need one dtype.
  bool right_goes_ahead() const {
    return (right_is_finished && device_.early_launches) || dtypes_differ_;
  }

  int64_t launches(const ChunkCounts& counts) const {
    // Each product has an operand to transform.
    const int64_t column_launches =
        right_goes_ahead() ? counts.right_steps + counts.left_steps : counts.multiply_steps;
    return column_launches + (right_is_finished ? counts.right_steps : 0) +
           (left_is_finished ? counts.left_steps : 0) + counts.multiply_steps + counts.invert_steps;
  }

  // For a launch over `spectra` spectra that transforms one operand, or none.
  RowTeams lone_teams(int64_t spectra) const {
    const int rows = row_lines(tile.height / 2, 1, product(spectra, tile.height / 2));
    return {rows, 1, rows};
  }

  int64_t row_workgroups(int64_t spectra, const RowTeams& teams) const {
    return spectra * (tile.height / 2 / teams.rows);
  }

  bool has_room_for_pairs() const { return fits(2); }

  RowTeams product_teams(int64_t spectra, int64_t terms) const {
    if (right_is_finished) return lone_teams(spectra);
    int lines = row_lines(tile.height, 2, product(spectra, terms, tile.height));
    while (!fits(lines)) lines /= 2;
    const int pairs = lines / 2;
    int at_once = 1;
    while (2 * at_once <= smaller(terms, pairs)) at_once *= 2;
    const int rows = pairs / at_once;
    return {rows, at_once, rows * (2 * at_once + (terms > at_once ? 1 : 0))};
  }

 private:
  // Whether this many lines of pairs leave room for their sums.
  bool fits(int lines) const {
    return (lines + (whole.terms > 1 ? lines / 2 : 0)) * line_bytes(tile.width, real) <=
           device_.shared_bytes;
  }

  int row_lines(int count, int fewest, double all_lines) const {
    constexpr int kFewestInTeam = 8;  // so that a row's accesses are dense
    static_assert(2 * kFewestInTeam % kInnerRadix == 0, "row_pairs.hip steps by whole blocks");
    return lines_per_workgroup(count, tile.width, fewest, kLargeTileThreads / kFewestInTeam,
                               all_lines);
  }

  // How many of a tile's `count` lines a workgroup takes: enough for its threads to have work in
  // the first and the inner pass. It leaves room for the others on its processor, and a small
  // launch gets larger teams to reach all processors, unless that takes it below `fewest`.
  int lines_per_workgroup(int count, int length, int fewest, int most, double all_lines) const {
    const int first_butterflies = length / outer_radices(length, real).radix[0];
    const int inner_blocks = length / kInnerRadix;
    int lines = most;
    const auto bytes = [&] { return lines * line_bytes(length, real); };
    const auto is_crowded = [&] {
      return smaller(first_butterflies, inner_blocks) * lines >= 2 * kLargeTileThreads ||
             (bytes() + kReservedSharedBytes) * kLargeTileWorkgroups >
                 device_.shared_bytes_per_processor ||
             (all_lines < product(lines, device_.processors) &&
              inner_blocks * lines > kLargeTileThreads);
    };
    while (lines > 1 && (count % lines != 0 || bytes() > device_.shared_bytes ||
                         (lines > fewest && is_crowded())))
      lines /= 2;
    return lines;
  }

  const DeviceLimits& device_;
  bool dtypes_differ_;
};

// Byte offsets of a chunk's spectra.
struct LargeLayout {
  int64_t left;
  int64_t right;
  int64_t result;
  int64_t carries;  // negative if there are none
  int64_t flags;    // one for each workgroup of the left columns
  int64_t overflow_flag;
  int64_t bytes;

  LargeLayout(const LargeShape& shape, const Extents& chunk) {
    Sections sections;
    const auto add = [&](int64_t tiles, const HeldColumns& held) {
      return sections.add(chunk.groups * tiles * shape.tile.height * held.pitch *
                          element_bytes(shape.real));
    };
    left = add(chunk.rows * chunk.terms, shape.left);
    right = add(chunk.columns * chunk.terms, shape.right);
    result = shape.in_place() ? left : add(chunk.rows * chunk.columns, shape.result);
    carries =
        needs_carries(shape.whole, chunk) ? add(chunk.rows * chunk.columns, shape.result) : -1;
    const int64_t flag_count =
        chunk.groups * chunk.rows * chunk.terms * (shape.left.used.count / shape.columns);
    flags = sections.add(flag_count * static_cast<int64_t>(sizeof(int)));
    overflow_flag = sections.add(sizeof(int));
    bytes = sections.total();
  }
};

}  // namespace convkit::gpu
